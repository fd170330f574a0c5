#include <lockstep/data/weights/weight_folder.h>

#include "support.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using SafetensorsTest = InTemporaryFolder;
using WeightFolderTest = InTemporaryFolder;
using FileTest = InTemporaryFolder;

std::string length_bytes(uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof(length)};
}

std::string file_of(const std::string& header, const std::string& data) {
  return length_bytes(header.size()) + header + data;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return fmt::format(R"("{}":{{"data_offsets":{},"dtype":"{}","shape":{}}})", name, offsets, dtype, shape);
}

std::string scalar_file(const char* name, const std::string& four_bytes) {
  return file_of("{" + entry(name, "F32", "[]", "[0,4]") + "}", four_bytes);
}

std::string text_of(const StoredTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

TEST_F(SafetensorsTest, ListsTensorsOfAnyType) {
  const std::string header =
      fmt::format(R"({{"__metadata__":{{"format":"pt"}},{},{},{},{}}})",
                  entry("weight", "BF16", "[1,2]", "[3,7]"), entry("mask", "BOOL", "[3]", "[0,3]"),
                  entry("none", "I64", "[0,5]", "[3,3]"), entry("new", "F4", "[2]", "[7,8]"));
  write_text("a", file_of(header, "mmmwwwwn"));
  const SafetensorsReader file("a");
  EXPECT_EQ(file.metadata(), (SafetensorsMetadata{{"format", "pt"}}));
  ASSERT_EQ(file.tensors().size(), 4U);
  EXPECT_EQ(file.find("weight")->dtype, DType::bf16);
  EXPECT_EQ(file.find("weight")->shape, (Shape{1, 2}));
  EXPECT_EQ(text_of(*file.find("weight")), "wwww");
  EXPECT_EQ(file.find("mask")->stored_dtype, "BOOL");
  EXPECT_FALSE(file.find("mask")->dtype);
  EXPECT_FALSE(file.find("new")->dtype);
  EXPECT_EQ(file.find("bias"), nullptr);
}

TEST_F(SafetensorsTest, RefusesHeadersThatDoNotFitTheFile) {
  const auto one = [](const char* shape, const char* offsets) {
    return file_of("{" + entry("w", "F32", shape, offsets) + "}", "12345678");
  };
  const std::string overlap =
      "{" + entry("a", "U8", "[5]", "[0,5]") + "," + entry("b", "U8", "[4]", "[4,8]") + "}";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "only 0 bytes"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {length_bytes(~uint64_t{0}) + "{}", "claims 18446744073709551615"},
      {file_of("{}" + std::string(SafetensorsReader::kMaxHeaderBytes, ' '), ""), "over the limit"},
      {file_of("{\"w\":", ""), "not a JSON object"},
      {file_of(std::string(100'000, '[') + std::string(100'000, ']'), ""), "not a JSON object"},
      {file_of(R"({"w":3})", ""), "tensor w needs"},
      {file_of(R"({"__metadata__":{"a":1}})", ""), "__metadata__"},
      {one("[-2]", "[0,8]"), "tensor w needs"},
      {one("[2.0]", "[0,8]"), "tensor w needs"},
      {one("[2]", "[8]"), "tensor w needs"},
      {one("[2]", "[8,0]"), "bytes 8 to 0"},
      {one("[3]", "[0,12]"), "bytes 0 to 12 of the 8"},
      {one("[3]", "[0,8]"), "F32[3] takes 12"},
      {one("[4611686018427387906]", "[0,8]"), "impossible shape"},  // Times 4, this wraps around to 8.
      {one("[1]", "[4,8]"), "tensor w does not start"},
      {one("[1]", "[0,4]"), "last 4 bytes"},
      {file_of(overlap, "12345678"), "tensor b does not start"},
  };
  for (const auto& [content, message] : cases) {
    write_text("bad.safetensors", content);
    EXPECT_TRUE(fails(Category::data, {"bad.safetensors", message}, [] {
      const SafetensorsReader file("bad.safetensors");
    })) << message;
  }
}

TEST_F(SafetensorsTest, WritesTheFormatPieceByPiece) {
  SafetensorsWriter writer("a", {{"z", {DType::f16, {1, 3}}}, {"b", {DType::i32, {}}}}, {{"format", "pt"}});
  writer.append(bytes_of("zzzz"));
  writer.append(bytes_of("zzbbbb"));
  writer.finish();
  std::string header = fmt::format(R"({{"__metadata__":{{"format":"pt"}},{},{}}})",
                                   entry("b", "I32", "[]", "[6,10]"), entry("z", "F16", "[1,3]", "[0,6]"));
  while (header.size() % 8 != 0) header += ' ';
  EXPECT_EQ(read_text("a"), file_of(header, "zzzzzzbbbb"));
}

TEST_F(SafetensorsTest, TheWriterReportsWrongSizesAndFailedWrites) {
  const std::string data(4000, 'x');
  SafetensorsWriter writer("a", {{"w", {DType::f32, {1000}}}});
  EXPECT_TRUE(fails(Category::internal, {"every tensor"}, [&] { writer.finish(); }));
  EXPECT_TRUE(fails(Category::internal, {"no more bytes"}, [&] { writer.append(bytes_of(data + "x")); }));
  EXPECT_TRUE(
      fails(Category::io, {"gone/a", "No such file"}, [] { const SafetensorsWriter lost("gone/a", {}); }));
  const LowerLimit disk(RLIMIT_FSIZE, 1000);
  EXPECT_TRUE(
      fails(Category::io, {"cannot write a: File too large"}, [&] { writer.append(bytes_of(data)); }));
}

TEST_F(WeightFolderTest, JoinsShardsThatMayBeLinks) {
  fs::create_directory("model");
  write_text("blob", scalar_file("z", "zzzz"));
  fs::create_symlink("../blob", "model/1.safetensors");
  write_text("model/2.safetensors", scalar_file("a", "aaaa"));
  write_text("model/model.safetensors.index.json",
             R"({"weight_map":{"z":"1.safetensors","a":"2.safetensors"}})");
  const WeightFolder sharded("model");
  ASSERT_EQ(sharded.tensors().size(), 2U);
  EXPECT_EQ(text_of(*sharded.find("a")), "aaaa");
  EXPECT_EQ(text_of(*sharded.find("z")), "zzzz");

  write_text("model/model.safetensors", scalar_file("only", "oooo"));
  const WeightFolder single("model");
  EXPECT_EQ(text_of(*single.find("only")), "oooo");
  EXPECT_EQ(single.find("a"), nullptr);
}

TEST_F(WeightFolderTest, SaysWhatIsWrongWithAFolder) {
  const auto open = [] { const WeightFolder folder("model"); };
  EXPECT_TRUE(fails(Category::data, {"model folder model", "No such file"}, open));
  fs::create_directory("model");
  EXPECT_TRUE(fails(Category::data, {"no weights", "model.safetensors"}, open));
  write_text("model/pytorch_model.bin", "");
  EXPECT_TRUE(fails(Category::data, {"pytorch_model.bin", "save_pretrained"}, open));

  write_text("outside", scalar_file("w", "wwww"));
  write_text("model/other", scalar_file("v", "vvvv"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\"../outside\"", "inside its own folder"},
      {'"' + fs::absolute("outside").string() + '"', "inside its own folder"},
      {"3", "inside its own folder"},
      {"\"gone\"", "model/gone: No such file"},
      {"\"other\"", "model/other has no tensor w"},
      {"", "not JSON"},
  };
  for (const auto& [shard, message] : cases) {
    write_text("model/model.safetensors.index.json", R"({"weight_map":{"w":)" + shard + "}}");
    EXPECT_TRUE(fails(Category::data, {message}, open)) << shard;
  }
}

TEST_F(FileTest, AnAtomicWriteReplacesAllOrNothing) {
  write_file_atomically("status.json", "first");
  write_file_atomically("status.json", "second");
  {
    const LowerLimit disk(RLIMIT_FSIZE, 1000);
    EXPECT_TRUE(fails(Category::io, {"status.json", "File too large"},
                      [] { write_file_atomically("status.json", std::string(2000, 'x')); }));
  }
  EXPECT_EQ(read_text("status.json"), "second");
  EXPECT_EQ(files_in("."), std::vector<std::string>{"status.json"});
  EXPECT_TRUE(fails(Category::io, {"gone"}, [] { sync_directory("gone"); }));
}

}  // namespace
}  // namespace lockstep
