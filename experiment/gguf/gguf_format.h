#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/files/file.h>
#include <lockstep/kernels/ops/matmul/quantized.h>

// Version 3 of GGUF: a header of keys and of the tensors' shapes, and then the tensors' bytes.
namespace lockstep {

/// The keys of a header. Each is added once.
class GgufKeys {
 public:
  void add_text(std::string_view key, std::string_view text);
  void add_count(std::string_view key, int64_t count);
  void add_real(std::string_view key, double value);
  void add_flag(std::string_view key, bool value);
  void add_list(std::string_view key, const std::vector<std::string>& texts);
  void add_list(std::string_view key, const std::vector<int32_t>& values);
  void add_list(std::string_view key, const std::vector<float>& values);

 private:
  friend class GgufWriter;
  enum class Type : uint32_t { u32 = 4, i32 = 5, f32 = 6, flag = 7, text = 8, list = 9 };

  void begin(std::string_view key, Type type);
  template <class T>
  void add_list_of(std::string_view key, Type type, const std::vector<T>& values);

  uint64_t count_ = 0;
  std::string bytes_;
};

/// How a tensor's values are stored.
struct GgufEncoding {
  /// The value of `general.file_type` for a file that mostly has such tensors.
  int file_type() const;
  uint32_t tensor_type() const;
  int64_t bytes_for(int64_t elements) const;

  DType dtype = DType::f32;
  std::optional<Quantization> blocks;  ///< If present, `dtype` does not count.
};

/// Writes the header, and then takes the values of each tensor in turn.
class GgufWriter {
 public:
  struct Entry {
    std::string name;
    Shape shape;  ///< The last axis varies fastest.
    GgufEncoding encoding;
  };

  GgufWriter(const std::filesystem::path& path, const GgufKeys& keys, std::vector<Entry> entries);

  /// Whole rows of one tensor. Refuses values that its type cannot hold.
  void append(std::span<const float> values);

  void finish();

 private:
  void pad_after(int64_t bytes);

  OutputFile file_;
  std::vector<Entry> entries_;
  size_t current_ = 0;
  int64_t elements_written_ = 0;  // of the current tensor
  std::vector<std::byte> encoded_;
};

}  // namespace lockstep
