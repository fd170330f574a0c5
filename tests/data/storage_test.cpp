#include <array>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <lockstep/data/hdf5/lzf_filter.h>
#include <lockstep/data/loader.h>

#include "support.h"

namespace lockstep {
namespace {

class StorageTest : public InTemporaryFolder {
 protected:
  /// The file must read as the tokens 0 to 119, whether as a stream or as rows of 6.
  static void expect_counts_up(const std::string& path, bool rows = false) {
    SCOPED_TRACE(path);
    const auto dataset = open_sequences({.files = {path}, .seq_len = 5, .vocabulary = 120});
    ASSERT_EQ(dataset->samples(), rows ? 20 : 23);
    for (int32_t index = 0; index < dataset->samples(); ++index) {
      const int32_t first = index * (rows ? 6 : 5);
      ASSERT_EQ(read_sample(*dataset, index).inputs,
                (Tokens{first, first + 1, first + 2, first + 3, first + 4}));
      ASSERT_EQ(read_sample(*dataset, index).targets.back(), first + 5);
    }
  }

  static void overwrite(const std::string& name, hid_t type, const void* values) {
    ASSERT_GE(H5Dwrite(edit_array("a.h5", name), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), 0);
  }

  SequenceSource source_{.files = {"a.h5"}, .seq_len = 3, .vocabulary = 120};
};

TEST_F(StorageTest, EveryTypeAndLayoutReadsEqual) {
  const Hdf5Id twelve_bits(H5Tcopy(H5T_STD_U16BE));
  H5Tset_precision(twelve_bits, 12);
  H5Tset_offset(twelve_bits, 3);
  const std::array types = {H5T_STD_I8LE,       H5T_STD_U8BE,   H5T_STD_I16BE,  H5T_STD_U16LE,
                            H5T_STD_I32LE,      H5T_STD_U32BE,  H5T_STD_I64BE,  H5T_STD_U64LE,
                            hid_t{twelve_bits}, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_NATIVE_LDOUBLE};
  const auto compact = [](hid_t creation) { H5Pset_layout(creation, H5D_COMPACT); };
  const std::vector<Array> layouts = {{},
                                      {.configure = compact},
                                      {.chunk = {7}},
                                      {.chunk = {7}, .configure = gzip},
                                      {.shape = {20, 6}},
                                      {.shape = {20, 6}, .chunk = {3, 6}},
                                      {.shape = {20, 6}, .chunk = {3, 4}, .configure = gzip}};
  for (size_t type = 0; type < types.size(); ++type) {
    for (size_t layout = 0; layout < layouts.size(); ++layout) {
      Array array = layouts[layout];
      array.values = count_up(120);
      array.type = types[type];
      const std::string path = fmt::format("type-{}-layout-{}.h5", type, layout);
      write_array(path, array);
      expect_counts_up(path, !array.shape.empty());
    }
  }
}

// h5py wrote the first 3001 terms of this sequence as uint16, with chunks=(1024,) and compression="lzf".
TEST_F(StorageTest, ReadsLzfAsH5pyWritesIt) {
  const auto dataset =
      open_sequences({.files = {LOCKSTEP_DATA_FIXTURES "/lzf.h5"}, .seq_len = 3000, .vocabulary = 256});
  Tokens expected;
  for (int32_t i = 0; i < 3000; ++i) expected.push_back(i * i % 101 % (1 + i / 200));
  EXPECT_EQ(read_sample(*dataset, 0).inputs, expected);
}

TEST(LzfTest, RefusesItemsThatReachOutsideEitherBuffer) {
  using Bytes = std::vector<uint8_t>;
  Bytes output(4);
  ASSERT_TRUE(
      decompress_lzf(Bytes{0, 9, 1 << 5, 0}, output));  // One literal, then three bytes from one back.
  EXPECT_EQ(output, (Bytes{9, 9, 9, 9}));
  const std::vector<Bytes> damaged = {
      {0, 9},           {3, 9}, {4, 9, 9, 9, 9, 9}, {0, 9, 1 << 5}, {0, 9, 1 << 5, 1}, {0, 9, 2 << 5, 0},
      {0, 9, 7 << 5, 0}};
  for (const Bytes& input : damaged) EXPECT_FALSE(decompress_lzf(input, output));
}

TEST_F(StorageTest, FindsDataBehindAUserBlockOrAnExternalLink) {
  const Hdf5Id creation(H5Pcreate(H5P_FILE_CREATE));
  H5Pset_userblock(creation, 512);
  H5Fclose(H5Fcreate("a.h5", H5F_ACC_EXCL, creation, H5P_DEFAULT));
  write_array("a.h5", {.values = count_up(120)});
  expect_counts_up("a.h5");

  H5Lcreate_external("a.h5", "tokens", Hdf5Id(H5Fcreate("link.h5", H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT)),
                     "tokens", H5P_DEFAULT, H5P_DEFAULT);
  expect_counts_up("link.h5");

  std::filesystem::remove("a.h5");
  source_.files = {"link.h5"};
  EXPECT_TRUE(reading_fails(source_, {"/tokens of link.h5, a link to tokens in a.h5"}));
}

TEST_F(StorageTest, FindsPlainChunksWhereverTheyWereWritten) {
  const Hdf5Id creation(H5Pcreate(H5P_FILE_CREATE));
  H5Pset_userblock(creation, 512);
  H5Fclose(H5Fcreate("block.h5", H5F_ACC_EXCL, creation, H5P_DEFAULT));
  for (const std::string path : {"a.h5", "block.h5"}) {
    write_array(path, {.shape = {120}, .type = H5T_NATIVE_INT64, .chunk = {7}});
    for (int64_t turn = 0; turn < 18; ++turn) {
      const int64_t first = turn * 5 % 18 * 7;
      const hsize_t corner = first;
      ASSERT_GE(
          H5Dwrite_chunk(edit_array(path, "tokens"), H5P_DEFAULT, 0, &corner, 56, count_up(7, first).data()),
          0);
    }
    expect_counts_up(path);
  }
}

// Token i is element i / 3 of source i % 3, or of every other row of it. The sources differ in type.
TEST_F(StorageTest, FollowsInterleavedVirtualSources) {
  std::array<Values, 3> thirds;
  for (int64_t token = 0; token < 120; ++token) thirds[token % 3].push_back(token);
  Values spaced(80, 119);
  for (int64_t index = 0; index < 40; ++index) spaced[index / 4 * 8 + index % 4] = thirds[2][index];
  write_array("0.h5", {.values = thirds[0], .type = H5T_STD_I64BE});
  write_array("1.h5", {.values = thirds[1], .shape = {8, 5}, .chunk = {3, 2}, .configure = gzip});
  write_array("2.h5", {.values = spaced, .shape = {20, 4}, .type = H5T_IEEE_F32LE});

  const auto interleave = [](hid_t creation) {
    using Pair = std::array<hsize_t, 2>;
    const Hdf5Id here(H5Screate_simple(1, Pair{120}.data(), nullptr));
    const Hdf5Id whole(H5Screate_simple(1, Pair{40}.data(), nullptr));
    const Hdf5Id even_rows(H5Screate_simple(2, Pair{20, 4}.data(), nullptr));
    H5Sselect_hyperslab(even_rows, H5S_SELECT_SET, Pair{}.data(), Pair{2, 1}.data(), Pair{10, 4}.data(),
                        nullptr);
    for (const hsize_t source : {2, 0, 1}) {
      H5Sselect_hyperslab(here, H5S_SELECT_SET, &source, Pair{3}.data(), Pair{40}.data(), nullptr);
      H5Pset_virtual(creation, here, fmt::format("{}.h5", source).c_str(), "tokens",
                     source == 2 ? even_rows : whole);
    }
  };
  write_array("a.h5", {.shape = {120}, .type = H5T_STD_U8LE, .configure = interleave});
  expect_counts_up("a.h5");
}

TEST_F(StorageTest, TakesNoFileLock) {
  write_array("a.h5", {.values = count_up(120), .chunk = {7}});
  const int descriptor = open("a.h5", O_RDONLY);
  ASSERT_EQ(flock(descriptor, LOCK_EX | LOCK_NB), 0);
  expect_counts_up("a.h5");
  H5Lcreate_external("a.h5", "tokens", Hdf5Id(H5Fcreate("link.h5", H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT)),
                     "tokens", H5P_DEFAULT, H5P_DEFAULT);
  expect_counts_up("link.h5");
  close(descriptor);
}

TEST_F(StorageTest, MasksCanBeBooleansOrFloats) {
  const std::array<int8_t, 4> flags = {1, 0, 1, 0};
  const Hdf5Id boolean(H5Tenum_create(H5T_NATIVE_INT8));
  H5Tenum_insert(boolean, "FALSE", &flags[1]);
  H5Tenum_insert(boolean, "TRUE", &flags[0]);
  write_array("a.h5", {.values = count_up(4)});
  write_array("a.h5", {.name = "bool", .shape = {4}, .type = boolean});
  write_array("a.h5", {.name = "packed", .shape = {4}, .type = boolean, .chunk = {2}, .configure = gzip});
  overwrite("bool", boolean, flags.data());
  overwrite("packed", boolean, flags.data());
  write_array("a.h5", {.name = "float", .values = {1, 0, 1, 0}, .type = H5T_IEEE_F32BE});
  write_array("a.h5", {.name = "double", .values = {1, 0, 1, 0}, .type = H5T_IEEE_F64LE});
  for (const char* mask : {"bool", "packed", "float", "double"}) {
    source_.mask = mask;
    EXPECT_EQ(read_sample(*open_sequences(source_), 0).targets, (Tokens{-100, 2, -100})) << mask;
  }
  overwrite("double", H5T_NATIVE_DOUBLE, std::array{1.0, 1.0, 0.5, 1.0}.data());
  EXPECT_TRUE(reading_fails(source_, {"found 0.5", "a.h5, dataset /double, index 2"}));
}

TEST_F(StorageTest, NeverClipsOrWraps) {
  write_array("a.h5", {.values = {1, 2, (int64_t{1} << 32) + 3, 4}, .type = H5T_STD_U64LE});
  EXPECT_TRUE(reading_fails(source_, {"token 4294967299", "index 2"}));
  overwrite("tokens", H5T_NATIVE_UINT64, std::array<uint64_t, 4>{1, ~uint64_t{0}, 3, 4}.data());
  EXPECT_TRUE(reading_fails(source_, {"18446744073709551615", "index 1"}));

  write_array("b.h5", {.values = {0, 32768, 65535, 1}, .type = H5T_STD_U16BE});
  const auto dataset = open_sequences({.files = {"b.h5"}, .seq_len = 3, .vocabulary = 65536});
  EXPECT_EQ(read_sample(*dataset, 0).inputs, (Tokens{0, 32768, 65535}));
}

TEST_F(StorageTest, RefusesTokensThatAreNotWholeNumbers) {
  write_array("a.h5", {.values = count_up(4), .type = H5T_IEEE_F32LE});
  overwrite("tokens", H5T_NATIVE_DOUBLE, std::array{0.0, 1.0, 2.5, 3.0}.data());
  EXPECT_TRUE(reading_fails(source_, {"found 2.5", "a.h5, dataset /tokens, index 2"}));
  source_.vocabulary = (1 << 24) + 2;
  EXPECT_TRUE(reading_fails(source_, {"a.h5, dataset /tokens", "round whole numbers above 16777216"}));
  write_array("a.h5", {.name = "text", .shape = {4}, .type = H5T_C_S1});
  source_.inputs = "text";
  EXPECT_TRUE(reading_fails(source_, {"a.h5, dataset /text", "strings"}));
}

TEST_F(StorageTest, RefusesStorageThatWasNeverWritten) {
  write_array("a.h5", {.shape = {12}});
  EXPECT_TRUE(reading_fails(source_, {"a.h5, dataset /tokens", "never written"}));

  write_array("a.h5", {.name = "partial", .shape = {12}, .chunk = {4}});
  const hsize_t start = 4;
  ASSERT_GE(H5Dwrite_chunk(edit_array("a.h5", "partial"), H5P_DEFAULT, 0, &start, 16, Tokens(4).data()), 0);
  source_.inputs = "partial";
  EXPECT_TRUE(reading_fails(source_, {"/partial", "only 1 of its 3 chunks"}));

  const auto from_elsewhere = [](hid_t creation) {
    const hsize_t size = 12;
    const Hdf5Id space(H5Screate_simple(1, &size, nullptr));
    H5Pset_virtual(creation, space, "gone.h5", "tokens", space);
  };
  write_array("a.h5", {.name = "view", .shape = {12}, .configure = from_elsewhere});
  source_.inputs = "view";
  EXPECT_TRUE(reading_fails(source_, {"/view", "virtual", "gone.h5 is missing"}));
}

TEST_F(StorageTest, RefusesAMissingFilterWhenItOpens) {
  const auto unknown = [](hid_t creation) { H5Pset_filter(creation, 300, H5Z_FLAG_OPTIONAL, 0, nullptr); };
  write_array("a.h5", {.values = count_up(8), .chunk = {4}, .configure = unknown});
  EXPECT_TRUE(reading_fails(source_, {"a.h5, dataset /tokens", "filter 300", "HDF5_PLUGIN_PATH"}));
}

TEST_F(StorageTest, ReportsDamageWithoutPrinting) {
  write_array("a.h5", {.values = count_up(12), .chunk = {4}, .configure = gzip});
  const hsize_t start = 8;
  ASSERT_GE(H5Dwrite_chunk(edit_array("a.h5", "tokens"), H5P_DEFAULT, 0, &start, 8, "not gzip"), 0);
  testing::internal::CaptureStderr();
  EXPECT_TRUE(fails(Category::data, {"a.h5, dataset /tokens, index 6", "damaged"}, [&] {
    const auto dataset = open_sequences(source_);
    Loader(*dataset, {.shuffle = false, .start = 2}).next();
  }));
  std::filesystem::resize_file("a.h5", std::filesystem::file_size("a.h5") - 1);
  EXPECT_TRUE(reading_fails(source_, {"cannot open a.h5", "truncated"}));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(StorageTest, WarnsOnceWhenLargeCompressedChunksAreShuffled) {
  const auto warnings = [&](int copies, bool shuffle) {
    source_.files.assign(copies, "a.h5");
    const auto dataset = open_sequences(source_);
    testing::internal::CaptureStderr();
    for (int loader = 0; loader < 2; ++loader) Loader(*dataset, {.shuffle = shuffle}).next();
    return testing::internal::GetCapturedStderr();
  };
  write_array("a.h5", {.values = Values(1 << 18), .chunk = {1 << 16}, .configure = gzip});
  EXPECT_EQ(warnings(2, true), "");  // 2 MiB stay decompressed in the cache.
  EXPECT_EQ(warnings(40, false), "");
  const std::string warning = warnings(40, true);
  EXPECT_NE(warning.find("a.h5, dataset /tokens will be slow"), std::string::npos) << warning;
  EXPECT_NE(warning.find("h5repack"), std::string::npos);
  EXPECT_EQ(warning.find('\n'), warning.size() - 1);
}

}  // namespace
}  // namespace lockstep
