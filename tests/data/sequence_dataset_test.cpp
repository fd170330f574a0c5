#include <array>
#include <cstdlib>

#include "support.h"

namespace lockstep {
namespace {

class SequenceDatasetTest : public InTemporaryFolder {
 protected:
  SequenceSource source_{.files = {"a.h5"}, .seq_len = 3, .vocabulary = 100};
};

TEST_F(SequenceDatasetTest, StreamSamplesShareOneTokenAndDropTheTail) {
  write_array("a.h5", {.values = count_up(9)});
  const auto dataset = open_sequences(source_);
  EXPECT_EQ(dataset->description(), "2 samples of 3 tokens in a.h5");
  EXPECT_EQ(read_sample(*dataset, 0).targets, (Tokens{1, 2, 3}));
  EXPECT_EQ(read_sample(*dataset, 1).inputs, (Tokens{3, 4, 5}));
  EXPECT_EQ(read_sample(*dataset, 1).targets, (Tokens{4, 5, 6}));
}

TEST_F(SequenceDatasetTest, EachRowIsASample) {
  write_array("a.h5", {.name = "train/ids", .values = count_up(10), .shape = {2, 5}});
  source_.inputs = "train/ids";
  EXPECT_TRUE(
      reading_fails(source_, {"data.seq_len is 3", "/train/ids", "rows of 5", "to 4"}, Category::config));
  source_.seq_len.reset();
  const auto dataset = open_sequences(source_);
  EXPECT_EQ(dataset->samples(), 2);
  EXPECT_EQ(read_sample(*dataset, 1).inputs, (Tokens{5, 6, 7, 8}));
  EXPECT_EQ(read_sample(*dataset, 1).targets, (Tokens{6, 7, 8, 9}));
}

TEST_F(SequenceDatasetTest, TargetsAndMaskAreAlignedWithTheInputs) {
  for (const Shape& shape : {Shape{5}, Shape{1, 5}}) {
    std::filesystem::remove("a.h5");
    write_array("a.h5", {.values = {10, 11, 12, 13, 14}, .shape = shape});
    write_array("a.h5", {.name = "labels", .values = {20, 21, -100, 23, 24}, .shape = shape});
    write_array("a.h5", {.name = "mask", .values = {0, 1, 1, 0, 1}, .shape = shape});
    const auto targets_with = [](const std::string& targets, const std::string& mask) {
      const auto dataset = open_sequences(
          {.files = {"a.h5"}, .targets = targets, .mask = mask, .seq_len = 4, .vocabulary = 30});
      EXPECT_EQ(read_sample(*dataset, 0).inputs, (Tokens{10, 11, 12, 13}));
      return read_sample(*dataset, 0).targets;
    };
    EXPECT_EQ(targets_with("labels", ""), (Tokens{21, -100, 23, 24}));
    EXPECT_EQ(targets_with("", "mask"), (Tokens{11, 12, -100, 14}));
    EXPECT_EQ(targets_with("labels", "mask"), (Tokens{21, -100, -100, 24}));
  }
}

TEST_F(SequenceDatasetTest, ShiftedTargetsLetTheModelReadEveryToken) {
  source_ = {.files = {"a.h5"},
             .targets = "y",
             .mask = "mask",
             .seq_len = 3,
             .vocabulary = 30,
             .targets_shifted = true};
  for (const Shape& shape : {Shape{6}, Shape{2, 3}}) {
    std::filesystem::remove("a.h5");
    write_array("a.h5", {.values = count_up(6, 10), .shape = shape});
    write_array("a.h5", {.name = "y", .values = {11, 12, 13, 14, -100, 16}, .shape = shape});
    write_array("a.h5", {.name = "mask", .values = {0, 1, 1, 1, 1, 1}, .shape = shape});
    const auto dataset = open_sequences(source_);
    ASSERT_EQ(dataset->samples(), 2);
    EXPECT_EQ(read_sample(*dataset, 0).targets, (Tokens{-100, 12, 13}));
    EXPECT_EQ(read_sample(*dataset, 1).inputs, (Tokens{13, 14, 15}));
    EXPECT_EQ(read_sample(*dataset, 1).targets, (Tokens{14, -100, 16}));
  }
}

TEST_F(SequenceDatasetTest, TargetsThatLieTheOtherWayAreRefused) {
  write_array("a.h5", {.values = count_up(40)});
  write_array("a.h5", {.name = "next", .values = count_up(40, 1)});
  source_.targets = "next";
  EXPECT_TRUE(reading_fails(source_, {"/next", "already shifted", "data.targets_shifted"}));
  source_.targets_shifted = false;
  EXPECT_EQ(read_sample(*open_sequences(source_), 0).targets, (Tokens{2, 3, 4}));
  source_.targets_shifted = true;
  source_.targets = "tokens";
  EXPECT_TRUE(reading_fails(source_, {"data.targets_shifted is true", "copy its input"}));
}

TEST_F(SequenceDatasetTest, VaryingRowsArePaddedAndCutOnlyOnRequest) {
  write_rows("a.h5", "tokens", {{}, {7}, {1, 2, 3, 4, 0}, {1, 2, 3, 4, 5, 6, 7, 8}});
  write_rows("a.h5", "mask", {{}, {1}, {0, 0, 1, 1, 1}, {1, 0, 1, 1, 1, 1, 1, 1}});
  write_rows("a.h5", "short", {{}, {1}, {1, 1, 1, 1}, {}});
  write_array("a.h5", {.name = "flat", .values = {1, 1, 1, 1}});
  source_ = {.files = {"a.h5"}, .mask = "mask", .vocabulary = 9};
  EXPECT_TRUE(reading_fails(source_, {"data.seq_len is needed", "varying"}, Category::config));
  source_.seq_len = 6;
  EXPECT_TRUE(reading_fails(source_, {"row 3 of a.h5", "8 tokens", "data.truncate", "data.seq_len of 7"}));

  source_.truncate = true;
  const auto dataset = open_sequences(source_);
  const std::vector<Sample> expected = {{{0, 0, 0, 0, 0, 0}, Tokens(6, -100)},
                                        {{7, 0, 0, 0, 0, 0}, Tokens(6, -100)},
                                        {{1, 2, 3, 4, 0, 0}, {-100, 3, 4, 0, -100, -100}},
                                        {{1, 2, 3, 4, 5, 6}, {-100, 3, 4, 5, 6, 7}}};
  ASSERT_EQ(dataset->samples(), 4);
  for (int64_t row = 0; row < 4; ++row) {
    EXPECT_EQ(read_sample(*dataset, row).inputs, expected[row].inputs) << row;
    EXPECT_EQ(read_sample(*dataset, row).targets, expected[row].targets) << row;
  }

  source_.mask = "short";
  EXPECT_TRUE(reading_fails(source_, {"row 2 of a.h5, dataset /short has 4", "inputs' 5"}));
  source_.mask = "flat";
  EXPECT_TRUE(reading_fails(source_, {"/flat", "shape [4] of varying rows was expected"}));
  source_.mask = "mask";
  source_.vocabulary = 7;
  EXPECT_TRUE(reading_fails(source_, {"token 7", "/tokens, row 1, column 0"}));
}

TEST_F(SequenceDatasetTest, EqualRowsCanBeTruncatedToo) {
  write_array("a.h5", {.values = count_up(12), .shape = {2, 6}, .chunk = {1, 4}});
  source_.truncate = true;
  EXPECT_EQ(read_sample(*open_sequences(source_), 1).targets, (Tokens{7, 8, 9}));
}

TEST_F(SequenceDatasetTest, ReportsWhatPreparedFilesRecord) {
  for (const std::string path : {"a.h5", "b.h5", "c.h5"}) write_array(path, {.values = count_up(4)});
  const auto record = [](const std::string& path, int64_t end_of_text) {
    const Hdf5Id dataset = edit_array(path, "tokens");
    const auto set = [&](const char* name, hid_t type, const void* value) {
      H5Awrite(
          Hdf5Id(H5Acreate2(dataset, name, type, Hdf5Id(H5Screate(H5S_SCALAR)), H5P_DEFAULT, H5P_DEFAULT)),
          type, value);
    };
    const int64_t format = 1;
    const Hdf5Id text(H5Tcopy(H5T_C_S1));
    H5Tset_size(text, 8);
    set("lockstep_format", H5T_NATIVE_INT64, &format);
    set("end_of_text", H5T_NATIVE_INT64, &end_of_text);
    set("tokenizer", text, std::array<char, 8>{"words"}.data());
  };
  record("b.h5", 3);
  record("c.h5", 2);
  const auto plain = open_sequences(source_);
  EXPECT_FALSE(plain->tokenizer() || plain->end_of_text());
  EXPECT_EQ(plain->first_file(), "a.h5");
  source_.files.emplace_back("b.h5");
  const auto prepared = open_sequences(source_);
  EXPECT_EQ(prepared->tokenizer(), "words");
  EXPECT_EQ(prepared->end_of_text(), 3);
  EXPECT_EQ(prepared->first_file(), "b.h5");
  source_.files.emplace_back("c.h5");
  EXPECT_FALSE(open_sequences(source_)->end_of_text());
}

TEST_F(SequenceDatasetTest, GlobsGoInNaturalOrderAndSamplesNeverSpanFiles) {
  write_array("part-10.h5", {.values = count_up(6, 50)});
  write_array("part-2.h5", {.values = count_up(8, 20)});
  write_array("part-003.h5", {.values = count_up(4, 30)});
  write_array("part-4.h5", {.values = count_up(3, 40)});
  write_array("part-5.h5", {});
  write_array("z[1].h5", {.values = count_up(4, 90)});
  source_.files = {"z[1].h5", "part-*.h5"};
  const auto dataset = open_sequences(source_);
  Tokens firsts;
  for (int64_t index = 0; index < dataset->samples(); ++index)
    firsts.push_back(read_sample(*dataset, index).inputs[0]);
  EXPECT_EQ(firsts, (Tokens{90, 20, 23, 30, 50}));
}

TEST_F(SequenceDatasetTest, ReadsMoreFilesThanItMayKeepOpen) {
  constexpr int kFiles = 1200;
  for (int file = 0; file < kFiles; ++file) {
    write_array(fmt::format("{}.h5", file), {.values = count_up(4, file),
                                             .chunk = file % 3 ? Shape{} : Shape{2},
                                             .configure = file % 6 ? nullptr : gzip});
  }
  const auto read_with_limits = [](rlim_t soft, rlim_t hard) {
    const rlimit descriptors{soft, hard};
    bool right = setrlimit(RLIMIT_NOFILE, &descriptors) == 0;
    const auto dataset = open_sequences({.files = {"*.h5"}, .seq_len = 3, .vocabulary = 2000});
    for (int visit = 0; visit < 2 * kFiles; ++visit) {
      const int file = visit * 7 % kFiles;
      right = right && read_sample(*dataset, file).inputs == Tokens{file, file + 1, file + 2};
    }
    fmt::print(stderr, "{} hundred open", files_in("/proc/self/fd").size() / 100);
    std::_Exit(right && dataset->samples() == kFiles ? 0 : 1);
  };
  // In a child process, since a hard limit cannot be raised again.
  EXPECT_EXIT(read_with_limits(100, 100), testing::ExitedWithCode(0), "^0 hundred open");
  EXPECT_EXIT(read_with_limits(100, 1000), testing::ExitedWithCode(0), "^2 hundred open");
}

TEST_F(SequenceDatasetTest, RefusesFilesThatAreNotThere) {
  EXPECT_TRUE(reading_fails(source_, {"a.h5", "No such file"}));
  write_text("a.h5", "To be, or not to be");
  EXPECT_TRUE(reading_fails(source_, {"a.h5 is not an HDF5 file", "lockstep prepare"}));
  source_.files = {"."};
  EXPECT_TRUE(reading_fails(source_, {"is a folder"}));
  source_.files = {"shards/*.h5"};
  EXPECT_TRUE(reading_fails(source_, {"no file matches shards/*.h5"}));
  source_.files = {};
  EXPECT_TRUE(reading_fails(source_, {"at least one file"}, Category::config));
}

TEST_F(SequenceDatasetTest, ChecksEveryFileWhenItOpens) {
  write_array("a.h5", {.values = count_up(4)});
  write_array("b.h5", {.name = "ids", .values = count_up(4)});
  write_array("b.h5", {.name = "group/more", .values = count_up(4)});
  source_.files = {"a.h5", "b.h5"};
  EXPECT_TRUE(fails(Category::data, {"b.h5 has no dataset /tokens", "holds /group/more, /ids."},
                    [&] { open_sequences(source_); }));
}

TEST_F(SequenceDatasetTest, RefusesWrongShapes) {
  write_array("a.h5", {.values = count_up(8)});
  write_array("a.h5", {.name = "cube", .values = count_up(8), .shape = {2, 2, 2}});
  write_array("a.h5", {.name = "column", .values = count_up(8), .shape = {8, 1}});
  const auto with = [&](std::string SequenceSource::* key, const char* name) {
    SequenceSource source = source_;
    source.*key = name;
    return source;
  };
  EXPECT_TRUE(reading_fails(with(&SequenceSource::inputs, "cube"), {"a.h5, dataset /cube", "[2, 2, 2]"}));
  EXPECT_TRUE(reading_fails(with(&SequenceSource::inputs, "column"), {"/column", "at least 2 tokens"}));
  EXPECT_TRUE(reading_fails(with(&SequenceSource::mask, "column"), {"/column", "[8, 1]", "shape [8]"}));
  EXPECT_TRUE(reading_fails(with(&SequenceSource::targets, "cube"), {"/cube", "shape [8]"}));

  write_array("four.h5", {.values = count_up(4), .shape = {1, 4}});
  write_array("five.h5", {.values = count_up(5), .shape = {1, 5}});
  EXPECT_TRUE(
      reading_fails({.files = {"four.h5", "five.h5"}, .vocabulary = 9}, {"five.h5", "rows of 5", "four.h5"}));
}

TEST_F(SequenceDatasetTest, AStreamNeedsALengthThatGivesASample) {
  write_array("a.h5", {.values = count_up(3)});
  EXPECT_TRUE(reading_fails(source_, {"no sample", "takes 4 tokens", "a.h5", "[3]"}));
  source_.seq_len = 0;
  EXPECT_TRUE(reading_fails(source_, {"data.seq_len is 0"}, Category::config));
  source_.seq_len.reset();
  EXPECT_TRUE(reading_fails(source_, {"data.seq_len is needed", "a.h5"}, Category::config));
}

TEST_F(SequenceDatasetTest, NamesThePlaceOfABadValue) {
  write_array("a.h5", {.values = {0, 1, 2, 3, 4, 5, 100}});
  EXPECT_TRUE(reading_fails(
      source_, {"token 100 is outside the vocabulary of 100", "a.h5, dataset /tokens, index 6"}));

  write_array("b.h5", {.values = count_up(8), .shape = {2, 4}});
  write_array("b.h5", {.name = "odd", .values = {1, 1, 1, 1, 1, 1, -1, 1}, .shape = {2, 4}});
  const std::string place = "b.h5, dataset /odd, row 1, column 2";
  EXPECT_TRUE(reading_fails({.files = {"b.h5"}, .inputs = "odd", .vocabulary = 8}, {"token -1", place}));
  EXPECT_TRUE(reading_fails({.files = {"b.h5"}, .targets = "odd", .vocabulary = 8}, {"target -1", place}));
  EXPECT_TRUE(
      reading_fails({.files = {"b.h5"}, .mask = "odd", .vocabulary = 8}, {"holds -1", "0 or 1", place}));
}

TEST_F(SequenceDatasetTest, NoticesAFileThatChangesWhileInUse) {
  write_array("a.h5", {.values = count_up(100)});
  const auto opened = open_sequences(source_);
  const auto reading = open_sequences(source_);
  read_sample(*reading, 0);
  std::filesystem::resize_file("a.h5", 100);
  EXPECT_TRUE(fails(Category::data, {"a.h5 changed while in use"}, [&] { read_sample(*opened, 0); }));
  EXPECT_TRUE(fails(Category::data, {"a.h5", "cut short"}, [&] { read_sample(*reading, 1); }));
}

}  // namespace
}  // namespace lockstep
