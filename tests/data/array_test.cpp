#include <cmath>
#include <set>

#include <gmock/gmock.h>

#include <lockstep/core/base/random.h>

#include "array_support.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Pointwise;

TEST_F(ArrayTest, EveryTypeAndLayoutReadsEqual) {
  const auto half = [](H5T_order_t order) {
    Hdf5Id type(H5Tcopy(H5T_IEEE_F32LE));
    H5Tset_fields(type, 15, 10, 5, 0, 10);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, 15);
    H5Tset_order(type, order);
    return type;
  };
  const Hdf5Id little = half(H5T_ORDER_LE);
  const Hdf5Id big = half(H5T_ORDER_BE);
  const Shape shape = {5, 2, 4, 3};
  const std::vector<Array> layouts = {
      {}, {.chunk = {2, 2, 4, 3}}, {.chunk = {2, 1, 3, 2}, .configure = gzip}};
  for (const hid_t type : {H5T_STD_I8LE, H5T_STD_U8LE, H5T_STD_I16BE, H5T_STD_U32LE, H5T_STD_U64BE,
                           hid_t{little}, hid_t{big}, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_NATIVE_LDOUBLE}) {
    for (const Array& layout : layouts) {
      std::filesystem::remove("a.h5");
      write_array("a.h5", {"inputs", count_up(120), shape, type, layout.chunk, layout.configure});
      for (const std::string axes : {"nchw", "cnhw", "chwn"}) {
        set_options(R"("scale": 1, "axes": ")" + axes + '"');
        expect_counting(shape, axes.find('n'), 120);
      }
    }
  }
}

TEST_F(ArrayTest, ReadsVirtualDatasetsThatSplitAnyAxis) {
  const Shape shape = {4, 2, 4, 2};
  for (size_t split = 0; split < shape.size(); ++split) {
    Shape half = shape;
    half[split] /= 2;
    const int64_t run = element_count(Shape(half.begin() + std::ptrdiff_t(split), half.end()));
    std::array<Values, 2> parts;
    for (const int64_t value : count_up(64)) parts[value / run % 2].push_back(value);
    const std::array files = {fmt::format("low-{}.h5", split), fmt::format("high-{}.h5", split)};
    write_array(files[0], {"x", parts[0], half, H5T_IEEE_F32LE});
    write_array(files[1], {"x", parts[1], {2, 16}, H5T_STD_I16LE, {1, 5}, gzip});
    const auto join = [&](hid_t creation) {
      const std::vector<hsize_t> sizes(shape.begin(), shape.end());
      const std::vector<hsize_t> count(half.begin(), half.end());
      const std::array<hsize_t, 2> flat = {2, 16};
      const Hdf5Id space(H5Screate_simple(4, sizes.data(), nullptr));
      std::array<hsize_t, 4> start{};
      for (int part = 0; part < 2; ++part, start[split] = count[split]) {
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
        const Hdf5Id own(
            H5Screate_simple(part == 0 ? 4 : 2, part == 0 ? count.data() : flat.data(), nullptr));
        H5Pset_virtual(creation, space, files[part].c_str(), "x", own);
      }
    };
    std::filesystem::remove("a.h5");
    write_array("a.h5", {.name = "inputs", .shape = shape, .configure = join});
    for (const std::string axes : {"nchw", "chnw"}) {
      set_options(R"("axes": ")" + axes + '"');
      expect_counting(shape, axes.find('n'), 64);
    }
  }
}

TEST_F(ArrayTest, OnlyImagesOfBytesAreScaled) {
  write_counting({1, 1, 2}, H5T_STD_U8LE);
  EXPECT_EQ(input(0), (Floats{0, float(1.0 / 255)}));
  write_counting({1, 2}, H5T_STD_U8LE);
  EXPECT_EQ(input(0), (Floats{0, 1}));

  const Hdf5Id boolean(H5Tenum_create(H5T_NATIVE_UINT8));
  const std::array<uint8_t, 2> flags = {0, 1};
  H5Tenum_insert(boolean, "FALSE", &flags[0]);
  H5Tenum_insert(boolean, "TRUE", &flags[1]);
  source_.inputs = "flags";
  write_array("a.h5", {.name = "flags", .shape = {1, 1, 2}, .type = boolean});
  H5Dwrite(edit_array("a.h5", "flags"), boolean, H5S_ALL, H5S_ALL, H5P_DEFAULT, flags.data());
  EXPECT_EQ(input(0), (Floats{0, 1}));
}

TEST_F(ArrayTest, AxesDecideTheOrder) {
  write_counting({2, 2, 2, 3});
  EXPECT_EQ(input(0), (Floats{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  set_options(R"("axes": "NHWC")");
  EXPECT_EQ(array_facts(source_, needs_).shape, (Shape{3, 2, 2}));
  EXPECT_EQ(input(0), (Floats{0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}));

  needs_.inputs = Inputs::image;
  set_options(R"("axes": "ncwh")");
  EXPECT_EQ(array_facts(source_, needs_).shape, (Shape{3, 2, 2}));
  EXPECT_EQ(input(1), (Floats{12, 18, 15, 21, 13, 19, 16, 22, 14, 20, 17, 23}));
  set_options(R"("axes": "nhw")");
  EXPECT_TRUE(refused({"data.axes is 'nhw'", "[2, 2, 2, 3]"}, Category::config));
}

TEST_F(ArrayTest, ChannelsAreGuessedOnlyIfTheShapeTells) {
  needs_.inputs = Inputs::image;
  const auto shape_for = [&](const Shape& stored, int64_t channels) {
    write_counting(stored);
    needs_.channels = channels;
    return array_facts(source_, needs_).shape;
  };
  EXPECT_EQ(shape_for({2, 5, 6}, 0), (Shape{5, 6, 1}));
  EXPECT_EQ(shape_for({2, 3, 5, 6}, 0), (Shape{5, 6, 3}));
  EXPECT_EQ(shape_for({2, 5, 6, 3}, 0), (Shape{5, 6, 3}));
  EXPECT_EQ(shape_for({2, 7, 5, 4}, 7), (Shape{5, 4, 7}));
  EXPECT_TRUE(fails(Category::config, {"data.axes"}, [&] { shape_for({2, 3, 4, 4}, 0); }));
  EXPECT_TRUE(fails(Category::data, {"1 channel,", "takes 3"}, [&] { shape_for({2, 5, 6}, 3); }));
  EXPECT_TRUE(fails(Category::data, {"[2, 30]", "takes images"}, [&] { shape_for({2, 30}, 0); }));
}

TEST_F(ArrayTest, EvaluationCropsTheCentreAndNormalisesEachChannel) {
  write_counting({1, 2, 5, 5});
  set_options(R"("crop": [2, 4], "pad": 1, "flip": true, "scale": 2, "mean": [20, 70], "std": 4)");
  EXPECT_EQ(array_facts(source_, needs_).shape, (Shape{2, 2, 4}));
  // The offsets 1.5 and 0.5 round to 2 and 0, so the channels start at 10 and 35.
  EXPECT_EQ(input(0), (Floats{0, 0.5, 1, 1.5, 2.5, 3, 3.5, 4, 0, 0.5, 1, 1.5, 2.5, 3, 3.5, 4}));

  write_counting({2, 1, 2});
  set_options(R"("crop": [1, 5], "pad": 2, "mean": 1)");
  EXPECT_EQ(input(1), (Floats{-1, 1, 2, -1, -1}));
}

TEST_F(ArrayTest, TrainingCropsAndFlipsFollowFromTheDraw) {
  write_counting({2, 3, 4});
  set_options(R"("crop": 3, "pad": 1, "flip": true, "mean": 1)");
  const auto dataset = open_arrays(source_, needs_);
  std::set<Floats> seen;
  for (uint32_t position = 0; position < 200; ++position) {
    const Words4 bits = philox(7 ^ 0x4155474D454E5421, {{position, 1, 0, 0}});
    const int top = int(bits.word[0] / 0x1p32 * 3) - 1;
    const int left = int(bits.word[1] / 0x1p32 * 4) - 1;
    Floats expected(9);
    for (int place = 0; place < 9; ++place) {
      const int y = top + place / 3;
      const int x = left + (bits.word[2] >= 0x80000000 ? 2 - place % 3 : place % 3);
      expected[place] = float((y < 0 || y > 2 || x < 0 || x > 3 ? 0 : 12 + 4 * y + x) - 1);
    }
    ASSERT_EQ(floats_of(words_of(*dataset, 1, Draw{7, (int64_t{1} << 32) + position}).inputs), expected);
    seen.insert(expected);
  }
  EXPECT_EQ(seen.size(), 3U * 4 * 2);
}

TEST_F(ArrayTest, RefusesOptionsThatDoNotFit) {
  const auto objects = [&](const std::string& keys, std::initializer_list<std::string> parts) {
    return fails(Category::config, parts, [&] {
      set_options(keys);
      array_facts(source_, needs_);
    });
  };
  write_counting({2, 3});
  EXPECT_TRUE(objects(R"("flip": true)", {"data.flip", "a table"}));
  EXPECT_TRUE(objects(R"("pad": 1)", {"data.pad", "a table"}));
  EXPECT_TRUE(objects(R"("std": [1, 2])", {"data.std", "each column", "has 3"}));
  EXPECT_TRUE(objects(R"("axes": "nn")", {"data.axes", "nhwc"}));
  EXPECT_TRUE(objects(R"("crop": [1, 2, 3])", {"data.crop", "[height, width]"}));
  EXPECT_TRUE(objects(R"("standardize": true, "mean": 0)", {"data.mean", "data.standardize"}));
  write_counting({2, 3, 9});
  EXPECT_TRUE(objects(R"("crop": 6, "pad": 1)", {"data.crop", "3 x 9"}));
}

TEST_F(ArrayTest, StandardizesColumnsAndChannels) {
  write_reals("inputs", {2, 3}, {1, 0.1, 1e12, 5, 0.1, 1e12 + 1});
  set_options(R"("standardize": true)");
  source_.options = with_statistics(source_, needs_);
  EXPECT_EQ(source_.options.mean, (std::vector<double>{3, 0.1, 1e12 + 0.5}));
  EXPECT_EQ(source_.options.std, (std::vector<double>{2, 1, 0.5}));
  EXPECT_EQ(input(1), (Floats{1, 0, 1}));

  // Each channel holds 10 values, evenly spaced by 2.
  write_counting({2, 5, 1, 2}, H5T_STD_U8LE);
  set_options(R"("standardize": true, "crop": 1)");
  const ArrayOptions options = with_statistics(source_, needs_);
  EXPECT_THAT(options.mean, Pointwise(testing::DoubleEq(), {9.0 / 255, 10.0 / 255}));
  EXPECT_THAT(options.std, Pointwise(testing::DoubleEq(), std::vector(2, std::sqrt(33.0) / 255)));
}

TEST_F(ArrayTest, NumbersSamplesThroughFilesThatAgree) {
  write_array("part-10.h5", {"inputs", count_up(2, 4), {1, 1, 2}});
  write_array("part-2.h5", {"inputs", count_up(4), {2, 1, 2}});
  write_array("part-1.h5", {.name = "inputs", .shape = {0}});
  source_.files = {"part-*.h5"};
  expect_counting({3, 1, 2}, 0, 6);
  EXPECT_EQ(open_arrays(source_, needs_)->description(), "3 samples of shape [1, 2] in 2 files");

  source_.files = {"part-2.h5", "a.h5"};
  write_counting({1, 2, 1});
  EXPECT_TRUE(refused({"a.h5, dataset /inputs", "[2, 1]", "part-2.h5", "[1, 2]"}));
  write_counting({1, 1, 2}, H5T_STD_U8LE);
  EXPECT_TRUE(refused({"uint8", "data.scale"}));
  source_.files = {"part-1.h5"};
  EXPECT_TRUE(refused({"no sample", "part-1.h5"}));
  source_.inputs = "images";
  EXPECT_TRUE(refused({"no dataset /images", "holds /inputs"}));
}

TEST_F(ArrayTest, ValuesThatAreNotFiniteNameTheirRow) {
  write_reals("inputs", {2, 2}, {0, 1, std::nan(""), 3});
  EXPECT_TRUE(refused({"nan", "a.h5, dataset /inputs, row 1, column 0"}));
  set_options(R"("axes": "fn")");
  EXPECT_TRUE(refused({"nan", "row 0, column 1"}));

  write_counting({1, 2});
  write_reals("y", {2}, {0, 1e39});
  needs_ = {.inputs = Inputs::values, .targets = Targets::values, .outputs = 1};
  EXPECT_TRUE(refused({"1e+39", "a.h5, dataset /y, row 1"}));
}

TEST_F(ArrayTest, ALargeArrayWithSamplesLastIsReadAheadAndWarns) {
  // 32 copies have more than can stay in memory, so the last ones are read from the file.
  const Shape shape = {200, 1400};
  write_counting(shape);
  set_options(R"("axes": "fn")");
  EXPECT_EQ(warning_of(*open_arrays(source_, needs_)), "");
  source_.files.assign(32, "a.h5");
  const auto dataset = open_arrays(source_, needs_);
  const std::string warning = warning_of(*dataset);
  EXPECT_THAT(warning, HasSubstr("a.h5, dataset /inputs will be slow"));
  EXPECT_THAT(warning, HasSubstr("numpy.moveaxis(old[name][...], 1, 0)"));
  EXPECT_EQ(warning.find('\n'), warning.size() - 1);
  for (const int64_t index : {1399, 3, 4, 1027, 1028, 1399, 1400, 1401, 1030, 2799, 5}) {
    Floats expected(200);
    for (int64_t column = 0; column < 200; ++column) expected[column] = float(column * 1400 + index % 1400);
    ASSERT_EQ(floats_of(words_of(*dataset, int64_t{30} * 1400 + index).inputs), expected) << index;
  }
}

TEST_F(ArrayTest, WarnsOfImagesSpreadOverLargeCompressedChunks) {
  write_array("a.h5", {"inputs", Values(1 << 18), {256, 32, 32}, H5T_STD_I32LE, {64, 4, 4}, gzip});
  source_.files.assign(40, "a.h5");
  EXPECT_THAT(warning_of(*open_arrays(source_, needs_)), HasSubstr("4096 bytes decompresses 256 KiB"));
}

}  // namespace
}  // namespace lockstep
