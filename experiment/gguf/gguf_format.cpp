#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/error.h>
#include <lockstep/experiment/gguf/gguf_format.h>

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kGgufVersion = 3;
constexpr int64_t kGgufAlignment = 32;

template <class T>
void put_gguf(std::string& bytes, const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    put_gguf(bytes, uint64_t{value.size()});
    bytes += value;
  } else {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
}

struct GgmlCodes {
  uint32_t tensor_type;
  int file_type;
};

GgmlCodes ggml_codes_of(const GgufEncoding& encoding) {
  if (encoding.blocks) return *encoding.blocks == Quantization::q8_0 ? GgmlCodes{8, 7} : GgmlCodes{2, 2};
  switch (encoding.dtype) {
    case DType::f32:
      return {0, 0};
    case DType::f16:
      return {1, 1};
    case DType::bf16:
      return {30, 32};
    default:
      refuse_dtype("a GGUF file", encoding.dtype);
  }
}

}  // namespace

void GgufKeys::begin(std::string_view key, Type type) {
  ++count_;
  put_gguf(bytes_, key);
  put_gguf(bytes_, type);
}

void GgufKeys::add_text(std::string_view key, std::string_view text) {
  begin(key, Type::text);
  put_gguf(bytes_, text);
}

void GgufKeys::add_count(std::string_view key, int64_t count) {
  begin(key, Type::u32);
  put_gguf(bytes_, narrow<uint32_t>(count));
}

void GgufKeys::add_real(std::string_view key, double value) {
  begin(key, Type::f32);
  put_gguf(bytes_, static_cast<float>(value));
}

void GgufKeys::add_flag(std::string_view key, bool value) {
  begin(key, Type::flag);
  put_gguf(bytes_, value);
}

template <class T>
void GgufKeys::add_list_of(std::string_view key, Type type, const std::vector<T>& values) {
  begin(key, Type::list);
  put_gguf(bytes_, type);
  put_gguf(bytes_, uint64_t{values.size()});
  for (const T& value : values) put_gguf(bytes_, value);
}

void GgufKeys::add_list(std::string_view key, const std::vector<std::string>& texts) {
  add_list_of(key, Type::text, texts);
}

void GgufKeys::add_list(std::string_view key, const std::vector<int32_t>& values) {
  add_list_of(key, Type::i32, values);
}

void GgufKeys::add_list(std::string_view key, const std::vector<float>& values) {
  add_list_of(key, Type::f32, values);
}

int GgufEncoding::file_type() const {
  return ggml_codes_of(*this).file_type;
}

uint32_t GgufEncoding::tensor_type() const {
  return ggml_codes_of(*this).tensor_type;
}

int64_t GgufEncoding::bytes_for(int64_t elements) const {
  return blocks ? exact_div(elements, int64_t{kBlockWeights}) * block_bytes(*blocks)
                : elements * narrow<int64_t>(size_of(dtype));
}

GgufWriter::GgufWriter(const std::filesystem::path& path, const GgufKeys& keys, std::vector<Entry> entries)
    : file_(path), entries_(std::move(entries)) {
  std::string header = "GGUF";
  put_gguf(header, kGgufVersion);
  put_gguf(header, uint64_t{entries_.size()});
  put_gguf(header, keys.count_);
  header += keys.bytes_;
  int64_t offset = 0;
  for (const Entry& entry : entries_) {
    put_gguf(header, entry.name);
    put_gguf(header, narrow<uint32_t>(entry.shape.size()));
    for (const int64_t size : std::views::reverse(entry.shape)) put_gguf(header, size);
    put_gguf(header, entry.encoding.tensor_type());
    put_gguf(header, offset);
    offset += round_up(entry.encoding.bytes_for(element_count(entry.shape)), kGgufAlignment);
  }
  file_.write(header);
  pad_after(std::ssize(header));
}

void GgufWriter::pad_after(int64_t bytes) {
  file_.write(std::string(round_up(bytes, kGgufAlignment) - bytes, '\0'));
}

void GgufWriter::append(std::span<const float> values) {
  if (values.empty()) return;
  const auto& [name, shape, encoding] = entries_.at(current_);
  // A block's scale is an fp16 too.
  const bool is_narrow = encoding.blocks || encoding.dtype == DType::f16;
  if (is_narrow && !std::ranges::all_of(values, [](float value) { return std::abs(value) < 65520; }))
    fail(Category::numerical, "{} has values beyond the range of fp16\nExport it as bf16 or fp32.", name);
  encoded_.resize(encoding.bytes_for(std::ssize(values)));
  if (encoding.blocks) {
    quantize(*encoding.blocks, values, encoded_.data());
  } else {
    convert(values.data(), DType::f32, encoded_.data(), encoding.dtype, values.size());
  }
  file_.write(encoded_);

  elements_written_ += std::ssize(values);
  if (elements_written_ < element_count(shape)) return;
  expect(elements_written_ == element_count(shape), "the values are of one tensor");
  pad_after(encoding.bytes_for(std::exchange(elements_written_, 0)));
  ++current_;
}

void GgufWriter::finish() {
  expect(current_ == entries_.size(), "every tensor was written");
  file_.finish();
}

}  // namespace lockstep
