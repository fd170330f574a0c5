#include <array>
#include <cmath>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/error.h>
#include <lockstep/experiment/hugging_face/stored_weights.h>

namespace lockstep {
namespace {

constexpr int64_t kMxBlock = 32;
constexpr int64_t kFp8Block = 128;

/// A sign, two bits of exponent and one of mantissa.
constexpr std::array<float, 16> kFp4Values{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

/// E4M3, which has no infinities.
const std::array<float, 256> kFp8Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3;
    const auto mantissa = static_cast<float>((code & 7) + (exponent > 0 ? 8 : 0));
    values[code] = code == 127 ? NAN : std::ldexp(mantissa, std::max(exponent, 1) - 10);
    values[code + 128] = -values[code];
  }
  return values;
}();

// Blocks run along the inputs, which are the logical tensor's rows. A byte has its first number in its low
// half.
void read_mxfp4(const StoredMatrix& stored, const LogicalTensor& tensor, const Rectangle& part,
                float* values) {
  const int64_t inputs = tensor.height();
  for (int64_t first = part.rows.first / kMxBlock * kMxBlock; first < part.rows.end(); first += kMxBlock) {
    const Range rows = intersect({first, kMxBlock}, part.rows);
    int64_t at = (first / inputs * tensor.columns() + part.columns.first) * inputs + first % inputs;
    for (int64_t column = 0; column < part.columns.count; ++column, at += inputs) {
      const float scale = std::ldexp(1.0F, std::to_integer<int>(stored.scales->bytes[at / kMxBlock]) - 127);
      const std::byte* codes = &stored.numbers->bytes[at / 2];
      float* value = values + ((rows.first - part.rows.first) * part.columns.count + column);
      for (int64_t i = rows.first - first; i < rows.end() - first; ++i, value += part.columns.count)
        *value = scale * kFp4Values[std::to_integer<size_t>(codes[i >> 1]) >> ((i & 1) * 4) & 15];
    }
  }
}

void read_fp8_row(const StoredMatrix& stored, int64_t row, Range columns, float* values) {
  const StoredTensor& scales = *stored.scales;
  float scale = 0;
  for (int64_t column = columns.first; column < columns.end(); ++column) {
    if (column == columns.first || column % kFp8Block == 0) {
      const int64_t block = row / kFp8Block * scales.shape[1] + column / kFp8Block;
      convert(&scales.bytes[block * size_of(*scales.dtype)], *scales.dtype, &scale, DType::f32, 1);
    }
    *values++ =
        scale *
        kFp8Values[std::to_integer<size_t>(stored.numbers->bytes[row * stored.numbers->shape[1] + column])];
  }
}

bool has_floats(const StoredTensor& stored) {
  return stored.dtype && is_floating(*stored.dtype);
}

}  // namespace

std::string stored_name(std::string name, const FolderConventions& conventions) {
  for (const auto& [ours, theirs] : conventions.renamed) {
    if (const size_t at = name.find(ours); at != std::string::npos) name.replace(at, ours.size(), theirs);
  }
  return name;
}

bool is_carried(const std::string& name, const FolderConventions& conventions) {
  return std::ranges::any_of(conventions.carried, [&](const std::string& start) {
    return name.starts_with(start) || name.starts_with(conventions.base_prefix + start);
  });
}

std::vector<LogicalTensor> experts_apart(const LogicalTensor& tensor) {
  const bool is_gated = tensor.name.ends_with(".gate_up_proj");
  if (!tensor.is_stack || tensor.is_transposed || !(is_gated || tensor.name.ends_with(".down_proj")))
    return {};
  const std::string experts = tensor.name.substr(0, tensor.name.rfind('.'));
  const std::vector layers = is_gated ? std::vector{"gate_proj", "up_proj"} : std::vector{"down_proj"};
  std::vector<LogicalTensor> matrices;
  for (int64_t expert = 0; expert < tensor.shape[0]; ++expert) {
    for (const char* layer : layers)
      matrices.push_back({fmt::format("{}.{}.{}.weight", experts, expert, layer),
                          {tensor.height() / std::ssize(layers), tensor.columns()}});
  }
  return matrices;
}

std::optional<StoredMatrix> StoredMatrix::find(const WeightFolder& folder, const std::string& name) {
  if (const StoredTensor* numbers = folder.find(name))
    return StoredMatrix{numbers,
                        numbers->stored_dtype == "F8_E4M3" ? folder.find(name + "_scale_inv") : nullptr};
  const StoredMatrix blocks{folder.find(name + "_blocks"), folder.find(name + "_scales")};
  return blocks.numbers != nullptr && blocks.is_mxfp4() ? std::optional(blocks) : std::nullopt;
}

std::string StoredMatrix::mismatch(const LogicalTensor& tensor) const {
  const auto other_shape = [](const StoredTensor& stored, const Shape& wanted) {
    return stored.shape == wanted ? ""
                                  : fmt::format("{} has the shape {}, but the model's config gives {}",
                                                stored.name, to_string(stored.shape), to_string(wanted));
  };
  Shape of_numbers = tensor.shape;
  Shape of_scales{ceil_div(tensor.rows(), kFp8Block), ceil_div(tensor.columns(), kFp8Block)};
  if (is_mxfp4()) {
    if (!tensor.is_stack || !tensor.is_transposed || tensor.height() % kMxBlock != 0 ||
        scales->stored_dtype != "U8")
      return numbers->name + " is not a layer of gpt-oss's experts in MXFP4";
    of_numbers = of_scales = {tensor.shape[0], tensor.columns(), tensor.height() / kMxBlock};
    of_numbers.push_back(kMxBlock / 2);
  }
  if (std::string problem = other_shape(*numbers, of_numbers); !problem.empty()) return problem;
  const StoredTensor& floats = scales != nullptr && tensor.shape.size() == 2 ? *scales : *numbers;
  if (!is_mxfp4() && !has_floats(floats))
    return fmt::format("{} is stored as {}, but F32, BF16 or F16 was expected", floats.name,
                       floats.stored_dtype);
  return scales != nullptr ? other_shape(*scales, of_scales) : "";
}

void StoredMatrix::read(const LogicalTensor& tensor, const Rectangle& rectangle, float* values) const {
  if (is_mxfp4()) return read_mxfp4(*this, tensor, rectangle, values);
  const size_t size = scales != nullptr ? 1 : size_of(*numbers->dtype);
  const size_t row_bytes = tensor.columns() * size;
  const auto [rows, columns] = rectangle;
  for (int64_t row = rows.first; row < rows.end(); ++row, values += columns.count) {
    if (scales != nullptr) {
      read_fp8_row(*this, row, columns, values);
    } else {
      convert(&numbers->bytes[row * row_bytes + columns.first * size], *numbers->dtype, values, DType::f32,
              columns.count);
    }
  }
  MappedFile::release(numbers->bytes.subspan(rows.first * row_bytes, rows.count * row_bytes));
}

}  // namespace lockstep
