#include <random>

#include <malloc.h>
#include <nlohmann/json.hpp>

#include <lockstep/data/loader.h>
#include <lockstep/data/prepare/prepare.h>
#include <lockstep/data/readers/array_file.h>

#include "support.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using PrepareTest = InTemporaryFolder;

// Through HDF5 itself, not through our reader.
std::string tokens_in(const std::string& path) {
  const Hdf5Id dataset = open_hdf5_dataset(open_hdf5_file(path), path, "tokens");
  std::string bytes(H5Sget_simple_extent_npoints(Hdf5Id(H5Dget_space(dataset))), '\0');
  EXPECT_GE(H5Dread(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()), 0);
  return bytes;
}

TEST_F(PrepareTest, JoinsTheBytesOfItsInputsAndHoldsOutTheEnd) {
  std::string text(3'000'001, '\0');
  for (size_t index = 0; index < text.size(); ++index) text[index] = static_cast<char>(1 + index % 127);
  write_text("a.txt", text.substr(0, 5));
  write_text("b.txt", text.substr(5));

  EXPECT_EQ(prepare_text({"a.txt", "b.txt"}, "new/folder/all.h5").train.count, 3'000'001);
  EXPECT_TRUE(tokens_in("new/folder/all.h5") == text);
  EXPECT_EQ(files_in("new/folder"), Names{"all.h5"});

  const Prepared counts = prepare_text({"a.txt", "b.txt"}, "train.h5", {"val.h5", 0.25});
  EXPECT_EQ(counts.train.count, 2'250'000);
  EXPECT_EQ(counts.eval.count, 750'001);
  EXPECT_TRUE(tokens_in("train.h5") == text.substr(0, 2'250'000));
  EXPECT_TRUE(tokens_in("val.h5") == text.substr(2'250'000));
}

TEST_F(PrepareTest, SplitsAsDecimalArithmeticDoes) {
  write_text("a.txt", std::string(100, 'a'));
  for (const int percent : {1, 7, 10, 28, 55, 90, 99}) {
    EXPECT_EQ(prepare_text({"a.txt"}, "train.h5", {"val.h5", percent / 100.0}).train.count, 100 - percent);
  }
}

TEST_F(PrepareTest, RefusesBadArgumentsAndWritesNothing) {
  write_text("a.txt", "text");
  write_text("empty.txt", "");
  fs::create_symlink("a.txt", "link");
  const auto preparing = [](const std::vector<fs::path>& inputs, const fs::path& output,
                            const PrepareOptions& options = {}) {
    return [=] { prepare_text(inputs, output, options); };
  };
  EXPECT_TRUE(fails(Category::data, {"empty.txt is empty"}, preparing({"a.txt", "empty.txt"}, "out.h5")));
  EXPECT_TRUE(fails(Category::data, {"gone.txt", "No such file"}, preparing({"gone.txt"}, "out.h5")));
  EXPECT_TRUE(fails(Category::data, {"several kinds"}, preparing({"."}, "out.h5")));
  EXPECT_TRUE(fails(Category::config, {"no input"}, preparing({}, "out.h5")));
  EXPECT_TRUE(fails(Category::config, {"replace the input link"}, preparing({"link"}, "a.txt")));
  EXPECT_TRUE(fails(Category::config, {"replace the input"}, preparing({"a.txt"}, "out.h5", {"./a.txt"})));
  EXPECT_TRUE(fails(Category::config, {"both"}, preparing({"a.txt"}, "out.h5", {"./out.h5"})));
  EXPECT_TRUE(fails(Category::config, {"regular file"}, preparing({"a.txt"}, ".")));
  EXPECT_TRUE(fails(Category::config, {"between 0 and 1"}, preparing({"a.txt"}, "out.h5", {"val.h5", 10})));
  EXPECT_TRUE(fails(Category::data, {"none to train"}, preparing({"a.txt"}, "out.h5", {"val.h5", 0.9})));
  EXPECT_TRUE(fails(Category::io, {"a.txt/out.h5"}, preparing({"a.txt"}, "a.txt/out.h5")));
  EXPECT_EQ(files_in("."), (Names{"a.txt", "empty.txt", "link"}));
  EXPECT_EQ(read_text("a.txt"), "text");
}

TEST_F(PrepareTest, AFailedWriteLeavesTheOldOutput) {
  write_text("small.txt", "old");
  prepare_text({"small.txt"}, "out.h5");
  // HDF5 holds small writes back until the file closes.
  for (const size_t size : {30'000, 300'000}) {
    write_text("large.txt", std::string(size, 'a'));
    const LowerLimit disk(RLIMIT_FSIZE, 20'000);
    EXPECT_TRUE(fails(Category::io, {"cannot write out.h5: File too large"},
                      [] { prepare_text({"large.txt"}, "out.h5"); }));
  }
  EXPECT_EQ(tokens_in("out.h5"), "old");
  EXPECT_EQ(files_in("."), (Names{"large.txt", "out.h5", "small.txt"}));
}

TEST_F(PrepareTest, TheReaderChecksTheVocabularyAndTheFormatVersion) {
  write_text("a.txt", "abc");
  prepare_text({"a.txt"}, "a.h5");
  EXPECT_TRUE(
      reading_fails({.files = {"a.h5"}, .seq_len = 2, .vocabulary = 255}, {"a.h5", "of 256", "is 255"}));
  {
    const Hdf5Id dataset = edit_array("a.h5", "tokens");
    const int version = 2;
    ASSERT_GE(H5Awrite(Hdf5Id(H5Aopen(dataset, "lockstep_format", H5P_DEFAULT)), H5T_NATIVE_INT, &version),
              0);
  }
  EXPECT_TRUE(reading_fails({.files = {"a.h5"}, .seq_len = 2, .vocabulary = 256}, {"a.h5", "version 2"}));
}

// The file was prepared from the text "café\n". Never make it again: it stands for files that users keep.
TEST_F(PrepareTest, VersionOneFilesStayReadable) {
  SequenceSource source{.files = {LOCKSTEP_DATA_FIXTURES "/version-1.h5"}, .seq_len = 5, .vocabulary = 256};
  const Sample sample = read_sample(*open_sequences(source), 0);
  EXPECT_EQ(sample.inputs, (Tokens{'c', 'a', 'f', 0xC3, 0xA9}));
  EXPECT_EQ(sample.targets, (Tokens{'a', 'f', 0xC3, 0xA9, '\n'}));
  source.vocabulary = 200;
  EXPECT_TRUE(reading_fails(source, {"vocabulary of 256"}));
}

TEST(ArrayHeaderTest, ADamagedHeaderIsRefusedOrDescribesAPossibleArray) {
  using namespace std::string_literals;
  const std::string idx = "\0\0\x0D\2\0\0\1\0\0\0\0\3"s;
  const std::string npy = "\x93NUMPY\1\0\x3C\0{'descr': '>f4', 'fortran_order': False, 'shape': (256, 3)}\n"s;
  std::mt19937 random(1);
  for (const auto& [header, parse] : {std::pair(idx, &parse_idx_header), std::pair(npy, &parse_npy_header)}) {
    EXPECT_EQ(parse(header, "a").shape, (Shape{256, 3}));
    EXPECT_EQ(parse(header, "a").data_bytes(), 3072);
    for (int trial = 0; trial < 3000; ++trial) {
      std::string damaged = header;
      damaged[random() % damaged.size()] = static_cast<char>(random());
      damaged.insert(random() % damaged.size(), trial % 3 == 0 ? random() % 20 : 0, '9');
      if (trial % 5 == 0) damaged.resize(random() % damaged.size());
      try {
        const ArrayHeader parsed = parse(damaged, "a");
        EXPECT_LE(parsed.header_bytes, damaged.size());
        EXPECT_GT(parsed.data_bytes(), 0);
      } catch (const Error& error) {
        EXPECT_EQ(error.category, Category::data);
      }
    }
  }
}

class MemoryTest : public InTemporaryFolder {
 protected:
  static constexpr int64_t kSlackKib = 2048;

  void SetUp() override {
    InTemporaryFolder::SetUp();
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "AddressSanitizer holds on to freed memory";
#endif
    if (!fs::exists("/proc/self/clear_refs")) GTEST_SKIP() << "this kernel cannot reset the peak of memory";
  }

  static int64_t peak_kib() {
    const std::string status = read_text("/proc/self/status");
    return std::stoll(status.substr(status.find("VmHWM:") + 6));
  }

  static int64_t kib_taken_by(const std::function<void()>& action) {
    malloc_trim(0);
    write_text("/proc/self/clear_refs", "5");  // Resets the peak to what is resident now.
    const int64_t before = peak_kib();
    action();
    return peak_kib() - before;
  }

  static void read_epoch(const std::string& path, bool shuffle) {
    const auto dataset = open_sequences({.files = {path}, .seq_len = 256, .vocabulary = 256});
    Loader loader(*dataset, {.shuffle = shuffle, .batch_size = 64, .end = dataset->samples()});
    int64_t samples = 0;
    while (samples < dataset->samples()) samples += std::ssize(loader.next().rows);
  }
};

TEST_F(MemoryTest, PreparingAndShufflingTenTimesTheTextTakesNoMore) {
  write_text("a.txt", std::string(4'000'000, 'a'));
  const auto kib_for = [](int copies) {
    return kib_taken_by([=] {
      prepare_text(std::vector<fs::path>(copies, "a.txt"), "a.h5");
      read_epoch("a.h5", true);
    });
  };
  const int64_t small = kib_for(1);
  EXPECT_LE(kib_for(10), small + kSlackKib);
}

TEST_F(MemoryTest, PreparingTenTimesTheRecordsTakesNoMore) {
  std::string records;
  std::string table;
  for (int row = 0; row < 40'000; ++row) {
    records += R"({"text": "A short document, on a line."})";
    table += "1,2,3,4,5,6,7,8\n";
  }
  write_text("a.jsonl", records);
  write_text("a.csv", table);
  const auto kib_for = [](int copies) {
    return kib_taken_by([=] {
      prepare_text(InputPaths(copies, "a.jsonl"), "a.h5", {"val.h5"});
      prepare_csv(InputPaths(copies, "a.csv"), "a.h5", {"val.h5"}, {});
    });
  };
  const int64_t small = kib_for(1);
  EXPECT_LE(kib_for(10), small + kSlackKib);
}

TEST_F(MemoryTest, ReadingTenTimesTheCompressedChunksTakesNoMore) {
  const auto kib_for = [](int64_t tokens) {
    const std::string path = fmt::format("{}.h5", tokens);
    write_array(path, {.values = Values(tokens), .type = H5T_STD_I64LE, .chunk = {4096}, .configure = gzip});
    H5garbage_collect();
    return kib_taken_by([&] { read_epoch(path, false); });
  };
  const int64_t small = kib_for(500'000);
  EXPECT_LE(kib_for(5'000'000), small + kSlackKib);
}

}  // namespace
}  // namespace lockstep
