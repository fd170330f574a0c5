#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/readers/token_file.h>

namespace lockstep {
namespace {

constexpr std::string_view kMegatronSignature{"MMIDIDX\0\0", 9};
constexpr int64_t kMegatronHeaderBytes = 34;
constexpr int64_t kLlmcHeaderBytes = 1024;

template <class T>
std::vector<T> values_at(const NamedBytes& file, int64_t offset, int64_t count) {
  std::vector<T> values(count);
  file.read(offset, std::as_writable_bytes(std::span(values)));
  return values;
}

ElementType megatron_type(uint8_t code, std::string_view name) {
  using enum ElementType::Kind;
  switch (code) {
    case 1:
      return {unsigned_integer, 1};
    case 2:
      return {signed_integer, 1};
    case 3:
      return {signed_integer, 2};
    case 4:
      return {signed_integer, 4};
    case 5:
      return {signed_integer, 8};
    case 8:
      return {unsigned_integer, 2};
    default:
      fail(Category::data, "{} has the type code {}, which is not that of whole numbers", name, code);
  }
}

// The sequences must follow each other, or the file would not be the stream that Megatron reads from it.
int64_t bytes_of_sequences(const NamedBytes& index, int64_t sequences, int64_t token_bytes) {
  constexpr int64_t kBlock = 1 << 16;
  int64_t end = 0;
  for (int64_t first = 0; first < sequences; first += kBlock) {
    const int64_t count = std::min(kBlock, sequences - first);
    const auto lengths = values_at<int32_t>(index, kMegatronHeaderBytes + 4 * first, count);
    const auto offsets = values_at<int64_t>(index, kMegatronHeaderBytes + 4 * sequences + 8 * first, count);
    for (int64_t place = 0; place < count; ++place) {
      if (lengths[place] < 0 || offsets[place] != end ||
          __builtin_add_overflow(offsets[place], lengths[place] * token_bytes, &end)) {
        fail(Category::data,
             "{} is damaged: sequence {} has {} tokens at byte {}, and those before it end at {}", index.name,
             first + place, lengths[place], offsets[place], end);
      }
    }
  }
  return end;
}

}  // namespace

// The signature, a u64 version, a u8 type, and u64 counts of sequences and of document indices. Then come an
// int32 length for each sequence, an int64 offset for each, and the int64 indices.
TokenLayout parse_megatron_index(const NamedBytes& index, std::string_view tokens_name, int64_t tokens_size) {
  if (index.size < kMegatronHeaderBytes ||
      !std::ranges::equal(values_at<char>(index, 0, 9), kMegatronSignature))
    fail(Category::data, "{} is not Megatron's index, which starts with MMIDIDX", index.name);
  if (const uint64_t version = values_at<uint64_t>(index, 9, 1)[0]; version != 1)
    fail(Category::data, "{} has version {}, where 1 was expected", index.name, version);
  const ElementType type = megatron_type(values_at<uint8_t>(index, 17, 1)[0], index.name);
  const auto counts = values_at<uint64_t>(index, 18, 2);
  const auto room = static_cast<uint64_t>(index.size - kMegatronHeaderBytes);
  if (counts[0] > room / 12 || counts[1] > room / 8 || 12 * counts[0] + 8 * counts[1] != room) {
    fail(Category::data,
         "{} has {} bytes, which is not right for {} sequences and {} document indices\nWas it copied or "
         "downloaded in full?",
         index.name, index.size, counts[0], counts[1]);
  }
  const int64_t bytes = bytes_of_sequences(index, static_cast<int64_t>(counts[0]), type.bytes);
  if (bytes != tokens_size) {
    fail(Category::data, "{} has {} bytes, but {} describes {}\nWas it copied or downloaded in full?",
         tokens_name, tokens_size, index.name, bytes);
  }
  if (bytes == 0) fail(Category::data, "{} has no tokens", tokens_name);
  return {type, 0, bytes / type.bytes};
}

// 256 int32, of which the first are a magic number, a version and the count. Llama 3's ids need four bytes.
TokenLayout parse_llmc_header(const NamedBytes& file) {
  const auto header = file.size < kLlmcHeaderBytes ? std::vector<int32_t>(3) : values_at<int32_t>(file, 0, 3);
  const bool is_narrow = header[0] == 20240520;
  if (!is_narrow && header[0] != 20240801) {
    fail(
        Category::data,
        "{} has neither Megatron's .idx beside it, nor llm.c's header\nIf it is compressed, unpack it. If it "
        "holds bare ids, save them as .npy, for `lockstep prepare npy --dataset tokens`.",
        file.name);
  }
  if (const int version = is_narrow ? 1 : 7; header[1] != version)
    fail(Category::data, "{} has llm.c's version {}, where {} was expected", file.name, header[1], version);
  const TokenLayout layout{
      {ElementType::Kind::unsigned_integer, is_narrow ? 2 : 4}, kLlmcHeaderBytes, header[2]};
  if (layout.offset + layout.count * layout.type.bytes != file.size) {
    fail(
        Category::data,
        "{} has {} bytes after its header, which promises {} tokens of {} bytes\nWas it copied or downloaded "
        "in full?",
        file.name, file.size - layout.offset, layout.count, layout.type.bytes);
  }
  if (layout.count == 0) fail(Category::data, "{} has no tokens", file.name);
  return layout;
}

TokenLayout read_token_layout(const std::filesystem::path& path) {
  const InputFile tokens(path);
  const std::filesystem::path index_path = std::filesystem::path(path).replace_extension(".idx");
  if (!exists(index_path))
    return parse_llmc_header({path.native(), tokens.size(), std::bind_front(&InputFile::read, &tokens)});
  const InputFile index(index_path);
  return parse_megatron_index({index_path.native(), index.size(), std::bind_front(&InputFile::read, &index)},
                              path.native(), tokens.size());
}

}  // namespace lockstep
