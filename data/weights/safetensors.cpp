#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <utility>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/data/weights/safetensors.h>

// A file is the length of its header as 8 bytes, the header in JSON, and the tensors' bytes with no gaps.

namespace lockstep {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are used as they lie");

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kMetadataKey = "__metadata__";

struct StoredDType {
  std::string_view name;
  uint64_t bytes;
  std::optional<DType> dtype;
};

constexpr std::array<StoredDType, 15> kStoredDTypes = {{
    {"F32", 4, DType::f32},
    {"BF16", 2, DType::bf16},
    {"F16", 2, DType::f16},
    {"I32", 4, DType::i32},
    {"F64", 8},
    {"I64", 8},
    {"U64", 8},
    {"U32", 4},
    {"I16", 2},
    {"U16", 2},
    {"I8", 1},
    {"U8", 1},
    {"BOOL", 1},
    {"F8_E4M3", 1},
    {"F8_E5M2", 1},
}};

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view problem) {
  fail(Category::data, "{} is not a valid safetensors file: {}\nWas it copied or downloaded in full?",
       path.string(), problem);
}

std::string_view header_of(const MappedFile& file, const std::filesystem::path& path) {
  const std::string_view text = file.text();
  if (text.starts_with("version https://git-lfs")) {
    fail(Category::data, "{} is a Git LFS pointer, not the weights\nRun `git lfs pull` in its folder.",
         path.string());
  }
  if (text.size() < kLengthBytes) refuse(path, fmt::format("it has only {} bytes", text.size()));
  uint64_t length = 0;
  std::memcpy(&length, text.data(), kLengthBytes);
  if (length > text.size() - kLengthBytes) {
    refuse(path, fmt::format("it has {} bytes, but its header claims {}", text.size(), length));
  }
  if (length > SafetensorsReader::kMaxHeaderBytes) {
    refuse(path, fmt::format("its header of {} bytes is over the limit of {}", length,
                             SafetensorsReader::kMaxHeaderBytes));
  }
  return text.substr(kLengthBytes, length);
}

std::optional<Shape> sizes_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || !std::in_range<int64_t>(size.get<uint64_t>())) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

// Sizes of 0 count as 1 here, so that no order of multiplying the shape can overflow later.
bool is_countable(const Shape& shape) {
  int64_t bytes = sizeof(int64_t);
  return std::ranges::none_of(
      shape, [&](int64_t size) { return __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes); });
}

StoredTensor parse_tensor(const std::string& name, const Json& entry, std::span<const std::byte> data,
                          const std::filesystem::path& path) {
  const auto dtype = entry.find("dtype");
  const std::optional<Shape> shape = sizes_at(entry, "shape");
  const std::optional<Shape> offsets = sizes_at(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2) {
    refuse(path, fmt::format("tensor {} needs a dtype, a shape and two data_offsets", name));
  }
  const int64_t begin = offsets->front();
  const int64_t end = offsets->back();
  if (begin > end || end > std::ssize(data)) {
    refuse(path, fmt::format("tensor {} claims bytes {} to {} of the {} after the header", name, begin, end,
                             data.size()));
  }
  if (!is_countable(*shape)) {
    refuse(path, fmt::format("tensor {} has the impossible shape {}", name, to_string(*shape)));
  }
  StoredTensor tensor{.name = name,
                      .stored_dtype = dtype->get<std::string>(),
                      .shape = *shape,
                      .bytes = data.subspan(begin, end - begin)};

  // The format keeps gaining types. A tensor of an unknown one is listed, and cannot be computed with.
  const auto* known = std::ranges::find(kStoredDTypes, tensor.stored_dtype, &StoredDType::name);
  if (known == kStoredDTypes.end()) return tensor;
  const uint64_t needed = element_count(tensor.shape) * known->bytes;
  if (needed != tensor.bytes.size()) {
    refuse(path, fmt::format("tensor {} has {} bytes, where {}{} takes {}", name, tensor.bytes.size(),
                             known->name, to_string(tensor.shape), needed));
  }
  tensor.dtype = known->dtype;
  return tensor;
}

SafetensorsMetadata parse_metadata(const Json& entry, const std::filesystem::path& path) {
  if (entry.is_null()) return {};
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), std::mem_fn(&Json::is_string))) {
    refuse(path, "its __metadata__ must map names to strings");
  }
  return entry.get<SafetensorsMetadata>();
}

void check_coverage(const std::vector<StoredTensor>& tensors, std::span<const std::byte> data,
                    const std::filesystem::path& path) {
  std::vector<const StoredTensor*> by_place;
  for (const StoredTensor& tensor : tensors) {
    if (!tensor.bytes.empty()) by_place.push_back(&tensor);
  }
  std::ranges::sort(by_place, {}, [](const StoredTensor* tensor) { return tensor->bytes.data(); });
  for (const StoredTensor* tensor : by_place) {
    if (tensor->bytes.data() != data.data()) {
      refuse(path, fmt::format("tensor {} does not start where the one before it ends", tensor->name));
    }
    data = data.subspan(tensor->bytes.size());
  }
  if (!data.empty()) refuse(path, fmt::format("its last {} bytes belong to no tensor", data.size()));
}

}  // namespace

const StoredTensor* find_tensor(std::span<const StoredTensor> sorted, std::string_view name) {
  const auto found = std::ranges::lower_bound(sorted, name, std::less<>(), &StoredTensor::name);
  return found != sorted.end() && found->name == name ? &*found : nullptr;
}

SafetensorsReader::SafetensorsReader(std::filesystem::path path) : path_(std::move(path)), file_(path_) {
  const std::string_view text = header_of(file_, path_);
  const std::span data = file_.bytes().subspan(kLengthBytes + text.size());
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse(path_, "its header is not a JSON object");
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadataKey) {
      metadata_ = parse_metadata(entry, path_);
    } else {
      tensors_.push_back(parse_tensor(name, entry, data, path_));
    }
  }
  check_coverage(tensors_, data, path_);
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                                     const SafetensorsMetadata& metadata)
    : file_(path) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  for (const auto& [name, spec] : entries) {
    expect(name != kMetadataKey && !header.contains(name), "each tensor has a name of its own");
    const auto* stored = std::ranges::find(kStoredDTypes, spec.dtype, &StoredDType::dtype);
    if (stored == kStoredDTypes.end()) refuse_dtype("a safetensors file", spec.dtype);
    header[name] = {{"dtype", stored->name},
                    {"shape", spec.shape},
                    {"data_offsets", {bytes_left_, bytes_left_ + spec.bytes()}}};
    bytes_left_ += spec.bytes();
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), kLengthBytes), ' ');  // Aligns the tensors.
  const uint64_t length = text.size();
  expect(length <= SafetensorsReader::kMaxHeaderBytes, "the header is short enough to be read back");
  file_.write(std::as_bytes(std::span(&length, 1)));
  file_.write(text);
}

void SafetensorsWriter::append(std::span<const std::byte> bytes) {
  expect(bytes.size() <= bytes_left_, "no more bytes are given than the tensors hold");
  file_.write(bytes);
  bytes_left_ -= bytes.size();
}

void SafetensorsWriter::finish() {
  expect(bytes_left_ == 0, "every tensor's bytes were given");
  file_.finish();
}

}  // namespace lockstep
