// Safetensors files, shard indexes, the headers of IDX and NPY files, and Megatron's and llm.c's tokens.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include <lockstep/data/readers/array_file.h>
#include <lockstep/data/readers/token_file.h>
#include <lockstep/data/weights/weight_folder.h>

#include "targets.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string little_endian(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

std::string safetensors_file(std::string_view header, std::string_view data) {
  return little_endian(header.size(), 8).append(header).append(data);
}

std::string one_byte_file(std::string_view tensor, std::string_view byte) {
  return safetensors_file(fmt::format(R"({{"{}":{{"dtype":"U8","shape":[],"data_offsets":[0,1]}}}})", tensor),
                          byte);
}

/// A model folder with two shards, and beside it a decoy that an index must not be able to reach.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = fs::temp_directory_path() / "lockstep-fuzz-XXXXXX";
    expect(mkdtemp(pattern.data()) != nullptr, "a temporary folder can be made");
    root_ = pattern;
    fs::create_directories(root_ / "model/sub");
    write("model/1", one_byte_file("a", "i"));
    write("model/sub/2", one_byte_file("b", "i"));
    write("1", one_byte_file("a", "o"));
  }

  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

  const fs::path& root() const { return root_; }

  fs::path write(const char* name, std::string_view content) const {
    fs::path path = root_ / name;
    fs::remove(path);  // File systems flush a file that is overwritten, which takes far longer.
    expect((std::ofstream(path, std::ios::binary) << content).flush().good(), "the input can be written");
    return path;
  }

 private:
  fs::path root_;
};

const ScratchFolder& scratch() {
  static const ScratchFolder kFolder;
  return kFolder;
}

// A header that changes its length would hardly ever get past the first check. So an input that starts with
// a brace is a line of header and then the data, and is given the right length. Any other is the whole file.
void read_safetensors(std::string_view input) {
  const size_t end = input.find('\n');
  const std::string file = input.starts_with('{') && end != std::string_view::npos
                               ? safetensors_file(input.substr(0, end), input.substr(end + 1))
                               : std::string(input);
  const SafetensorsReader reader(scratch().write("file.safetensors", file));
  size_t total = 0;
  for (const StoredTensor& tensor : reader.tensors()) {
    expect(reader.find(tensor.name) == &tensor, "each tensor is found by its name");
    expect(!tensor.dtype || TensorSpec{*tensor.dtype, tensor.shape}.bytes() == tensor.bytes.size(),
           "a tensor has the bytes of its shape");
    total += tensor.bytes.size();
  }
  expect(total < file.size() && file.starts_with(little_endian(file.size() - 8 - total, 8)),
         "the tensors are exactly what follows the header");
}

// A dollar sign stands for the absolute path of the decoy's folder.
void read_shard_index(std::string_view input) {
  std::string index(input);
  if (const size_t at = index.find('$'); at != std::string::npos) index.replace(at, 1, scratch().root());
  const WeightFolder folder(scratch().write("model/model.safetensors.index.json", index).parent_path());
  for (const StoredTensor& tensor : folder.tensors()) {
    expect(tensor.bytes[0] == std::byte{'i'}, "every shard lies inside the index's folder");
  }
}

std::string shard_index(std::string_view first_shard) {
  return fmt::format(R"({{"metadata":{{"total_size":2}},"weight_map":{{"a":"{}","b":"sub/2"}}}})",
                     first_shard);
}

template <ArrayHeader (*parse)(std::string_view, std::string_view)>
void read_array_header(std::string_view input) {
  const ArrayHeader header = parse(input, "array");
  expect(header.header_bytes <= input.size(), "the header lies within the input");
  expect(!header.shape.empty() && std::ranges::min(header.shape) > 0, "the array is not empty");
  expect(header.data_bytes() > 0 && header.data_bytes() < int64_t{1} << 62, "its bytes can be counted");
}

std::string npy_header(char version, std::string_view dictionary) {
  return "\x93NUMPY"s + version + '\0' + little_endian(dictionary.size(), version == 1 ? 2 : 4) +
         std::string(dictionary);
}

NamedBytes in_memory(std::string_view file) {
  return {"file", std::ssize(file), [file](int64_t offset, std::span<std::byte> bytes) {
            expect(offset >= 0 && offset + std::ssize(bytes) <= std::ssize(file), "reads stay in the file");
            std::memcpy(bytes.data(), file.data() + offset, bytes.size());
          }};
}

void check_token_layout(const TokenLayout& layout, int64_t file_size) {
  expect(layout.type.kind != ElementType::Kind::floating, "ids are whole numbers");
  expect(layout.count > 0 && layout.offset + layout.count * layout.type.bytes == file_size,
         "the tokens fill the rest of the file");
}

// The index describes a .bin of 40 bytes.
void read_megatron_index(std::string_view input) {
  check_token_layout(parse_megatron_index(in_memory(input), "tokens.bin", 40), 40);
}

/// Of two sequences, each of which is a document.
std::string megatron_index(char type, uint64_t length, uint64_t second_offset) {
  std::string index = "MMIDIDX\0\0"s + little_endian(1, 8) + type + little_endian(2, 8) +
                      little_endian(3, 8) + little_endian(length, 4) + little_endian(length, 4);
  for (const uint64_t value : std::initializer_list<uint64_t>{0, second_offset, 0, 1, 2})
    index += little_endian(value, 8);
  return index;
}

void read_llmc_file(std::string_view input) {
  check_token_layout(parse_llmc_header(in_memory(input)), std::ssize(input));
}

std::string llmc_file(uint64_t magic, uint64_t version, uint64_t count) {
  return little_endian(magic, 4) + little_endian(version, 4) + little_endian(count, 4) +
         std::string(1012, '\0') + "12345678";
}

}  // namespace

std::vector<FuzzTarget> data_targets() {
  return {
      {"safetensors",
       read_safetensors,
       {one_byte_file("a", "i"),
        R"({"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[1,2],"data_offsets":[4,8]},)"
        R"("b":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
        R"("c":{"dtype":"F4","shape":[0,1000000000000000000],"data_offsets":[8,8]}})"
        "\n12345678"},
       {"version https://git-lfs.github.com/spec/v1\n"}},
      {"shard_index",
       read_shard_index,
       {shard_index("1"), shard_index(R"(.\/\u0031)")},
       {shard_index("../1"), shard_index("sub/../../1"), shard_index("$/1"), shard_index(R"(..\u0000/1)")}},
      {"idx",
       read_array_header<parse_idx_header>,
       {"\0\0\x08\x03\0\0\xea\x60\0\0\0\x1c\0\0\0\x1c"s, "\0\0\x0e\x01\0\0\0\x02"s},
       {"\0\0\x0c\x02\xff\xff\xff\xff\xff\xff\xff\xff"s}},
      {"npy",
       read_array_header<parse_npy_header>,
       {npy_header(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (60000, 28, 28), }      \n"),
        npy_header(2, "{'shape': (3L,), 'fortran_order': True, 'descr': '>i8'}      \n")},
       {npy_header(3, "{'descr': [('x', '|O')], 'fortran_order': False, 'shape': (), }\n")}},
      {"megatron",
       read_megatron_index,
       {megatron_index(8, 10, 20), megatron_index(4, 5, 20)},
       {megatron_index(7, 5, 20), megatron_index(8, 10, 0), megatron_index(8, 11, 22),
        megatron_index(8, 10, 20).substr(0, 60)}},
      {"llmc",
       read_llmc_file,
       {llmc_file(20240520, 1, 4), llmc_file(20240801, 7, 2)},
       {llmc_file(20240520, 1, 5), llmc_file(20240520, 2, 4), llmc_file(20240522, 1, 4)}},
  };
}

}  // namespace lockstep
