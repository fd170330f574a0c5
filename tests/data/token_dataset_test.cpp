#include "support.h"

namespace lockstep {
namespace {

class TokenDatasetTest : public InTemporaryFolder {
 protected:
  DataSource source_{.files = {"a.h5"}, .seq_len = 3, .vocabulary = 100};
};

TEST_F(TokenDatasetTest, StreamSamplesShareOneTokenAndDropTheTail) {
  write_array("a.h5", {.values = count_up(9)});
  const TokenDataset dataset(source_);
  EXPECT_EQ(dataset.description(), "2 samples of 3 tokens in a.h5");
  EXPECT_EQ(read_sample(dataset, 0).targets, (Tokens{1, 2, 3}));
  EXPECT_EQ(read_sample(dataset, 1).inputs, (Tokens{3, 4, 5}));
  EXPECT_EQ(read_sample(dataset, 1).targets, (Tokens{4, 5, 6}));
}

TEST_F(TokenDatasetTest, EachRowIsASample) {
  write_array("a.h5", {.name = "train/ids", .values = count_up(10), .shape = {2, 5}});
  source_.inputs = "train/ids";
  EXPECT_TRUE(
      reading_fails(source_, {"data.seq_len is 3", "/train/ids", "rows of 5", "to 4"}, Category::config));
  source_.seq_len.reset();
  const TokenDataset dataset(source_);
  EXPECT_EQ(dataset.samples(), 2);
  EXPECT_EQ(read_sample(dataset, 1).inputs, (Tokens{5, 6, 7, 8}));
  EXPECT_EQ(read_sample(dataset, 1).targets, (Tokens{6, 7, 8, 9}));
}

TEST_F(TokenDatasetTest, TargetsAndMaskAreAlignedWithTheInputs) {
  for (const Shape& shape : {Shape{5}, Shape{1, 5}}) {
    std::filesystem::remove("a.h5");
    write_array("a.h5", {.values = {10, 11, 12, 13, 14}, .shape = shape});
    write_array("a.h5", {.name = "labels", .values = {20, 21, -100, 23, 24}, .shape = shape});
    write_array("a.h5", {.name = "mask", .values = {0, 1, 1, 0, 1}, .shape = shape});
    const auto targets_with = [](const std::string& targets, const std::string& mask) {
      const TokenDataset dataset(
          {.files = {"a.h5"}, .targets = targets, .mask = mask, .seq_len = 4, .vocabulary = 30});
      EXPECT_EQ(read_sample(dataset, 0).inputs, (Tokens{10, 11, 12, 13}));
      return read_sample(dataset, 0).targets;
    };
    EXPECT_EQ(targets_with("labels", ""), (Tokens{21, -100, 23, 24}));
    EXPECT_EQ(targets_with("", "mask"), (Tokens{11, 12, -100, 14}));
    EXPECT_EQ(targets_with("labels", "mask"), (Tokens{21, -100, -100, 24}));
  }
}

TEST_F(TokenDatasetTest, GlobsGoInNaturalOrderAndSamplesNeverSpanFiles) {
  write_array("part-10.h5", {.values = count_up(6, 50)});
  write_array("part-2.h5", {.values = count_up(8, 20)});
  write_array("part-003.h5", {.values = count_up(4, 30)});
  write_array("part-4.h5", {.values = count_up(3, 40)});
  write_array("part-5.h5", {});
  write_array("z[1].h5", {.values = count_up(4, 90)});
  source_.files = {"z[1].h5", "part-*.h5"};
  const TokenDataset dataset(source_);
  Tokens firsts;
  for (int64_t index = 0; index < dataset.samples(); ++index)
    firsts.push_back(read_sample(dataset, index).inputs[0]);
  EXPECT_EQ(firsts, (Tokens{90, 20, 23, 30, 50}));
}

TEST_F(TokenDatasetTest, ReadsMoreFilesThanItMayKeepOpen) {
  constexpr int kFiles = 1200;
  for (int file = 0; file < kFiles; ++file) {
    write_array(fmt::format("{}.h5", file),
                {.values = count_up(4, file), .chunk = file % 3 ? Shape{} : Shape{2}});
  }
  const LowerLimit descriptors(RLIMIT_NOFILE, 100);
  const TokenDataset dataset({.files = {"*.h5"}, .seq_len = 3, .vocabulary = 2000});
  ASSERT_EQ(dataset.samples(), kFiles);
  for (int visit = 0; visit < 2 * kFiles; ++visit) {
    const int file = visit * 7 % kFiles;
    ASSERT_EQ(read_sample(dataset, file).inputs, (Tokens{file, file + 1, file + 2}));
  }
}

TEST_F(TokenDatasetTest, RefusesFilesThatAreNotThere) {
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

TEST_F(TokenDatasetTest, ChecksEveryFileWhenItOpens) {
  write_array("a.h5", {.values = count_up(4)});
  write_array("b.h5", {.name = "ids", .values = count_up(4)});
  write_array("b.h5", {.name = "group/more", .values = count_up(4)});
  source_.files = {"a.h5", "b.h5"};
  EXPECT_TRUE(fails(Category::data, {"b.h5 has no dataset /tokens", "holds /group/more, /ids."},
                    [&] { const TokenDataset dataset(source_); }));
}

TEST_F(TokenDatasetTest, RefusesWrongShapes) {
  write_array("a.h5", {.values = count_up(8)});
  write_array("a.h5", {.name = "cube", .values = count_up(8), .shape = {2, 2, 2}});
  write_array("a.h5", {.name = "column", .values = count_up(8), .shape = {8, 1}});
  const auto with = [&](std::string DataSource::* key, const char* name) {
    DataSource source = source_;
    source.*key = name;
    return source;
  };
  EXPECT_TRUE(reading_fails(with(&DataSource::inputs, "cube"), {"a.h5, dataset /cube", "[2, 2, 2]"}));
  EXPECT_TRUE(reading_fails(with(&DataSource::inputs, "column"), {"/column", "at least 2 tokens"}));
  EXPECT_TRUE(reading_fails(with(&DataSource::mask, "column"), {"/column", "[8, 1]", "shape [8]"}));
  EXPECT_TRUE(reading_fails(with(&DataSource::targets, "cube"), {"/cube", "shape [8]"}));

  write_array("four.h5", {.values = count_up(4), .shape = {1, 4}});
  write_array("five.h5", {.values = count_up(5), .shape = {1, 5}});
  EXPECT_TRUE(
      reading_fails({.files = {"four.h5", "five.h5"}, .vocabulary = 9}, {"five.h5", "rows of 5", "four.h5"}));
}

TEST_F(TokenDatasetTest, AStreamNeedsALengthThatGivesASample) {
  write_array("a.h5", {.values = count_up(3)});
  EXPECT_TRUE(reading_fails(source_, {"no sample", "takes 4 tokens", "a.h5", "[3]"}));
  source_.seq_len = 0;
  EXPECT_TRUE(reading_fails(source_, {"data.seq_len is 0"}, Category::config));
  source_.seq_len.reset();
  EXPECT_TRUE(reading_fails(source_, {"data.seq_len is needed", "a.h5"}, Category::config));
}

TEST_F(TokenDatasetTest, NamesThePlaceOfABadValue) {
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

TEST_F(TokenDatasetTest, NoticesAFileThatChangesWhileInUse) {
  write_array("a.h5", {.values = count_up(100)});
  const TokenDataset opened(source_);
  const TokenDataset reading(source_);
  read_sample(reading, 0);
  std::filesystem::resize_file("a.h5", 100);
  EXPECT_TRUE(fails(Category::data, {"a.h5 changed while in use"}, [&] { read_sample(opened, 0); }));
  EXPECT_TRUE(fails(Category::data, {"a.h5", "cut short"}, [&] { read_sample(reading, 1); }));
}

}  // namespace
}  // namespace lockstep
