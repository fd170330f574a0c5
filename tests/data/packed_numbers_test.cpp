#include "array_support.h"

namespace lockstep {
namespace {

class PackedNumbersTest : public ArrayTest {
 protected:
  static void set(const char* name, const std::vector<double>& numbers,
                  const std::string& dataset = "inputs") {
    const Hdf5Id array = edit_array("a.h5", dataset);
    const hsize_t count = numbers.size();
    const Hdf5Id space(H5Screate_simple(1, &count, nullptr));
    const Hdf5Id attribute(H5Acreate2(array, name, H5T_IEEE_F64LE, space, H5P_DEFAULT, H5P_DEFAULT));
    ASSERT_GE(H5Awrite(attribute, H5T_NATIVE_DOUBLE, numbers.data()), 0);
  }

  static void set_text(const char* name, const std::string& text) {
    const Hdf5Id array = edit_array("a.h5", "inputs");
    const Hdf5Id type(H5Tcopy(H5T_C_S1));
    H5Tset_size(type, text.size());
    const Hdf5Id attribute(
        H5Acreate2(array, name, type, Hdf5Id(H5Screate(H5S_SCALAR)), H5P_DEFAULT, H5P_DEFAULT));
    ASSERT_GE(H5Awrite(attribute, type, text.data()), 0);
  }
};

TEST_F(PackedNumbersTest, InputsAndTargetsAreUnpacked) {
  write_counting({2, 2, 1}, H5T_STD_U8LE);
  set("scale_factor", {0.5});
  set("add_offset", {270});
  EXPECT_EQ(input(1), (Floats{271, 271.5}));  // and not divided by 255, as plain bytes would be
  set_options(R"("axes": "hnw")");
  EXPECT_EQ(input(1), (Floats{270.5, 271.5}));
  set_options(R"("unpack": false, "scale": 1)");
  EXPECT_EQ(input(1), (Floats{2, 3}));

  set_options("");
  write_reals("labels", {2}, {-4, 8}, H5T_STD_I16LE);
  set("scale_factor", {0.25}, "labels");
  needs_ = {.inputs = Inputs::values, .targets = Targets::values, .outputs = 1};
  EXPECT_EQ(floats_of(all_targets()), (Floats{-1, 2}));
}

TEST_F(PackedNumbersTest, SignedStorageCanHoldUnsignedNumbers) {
  write_reals("inputs", {1, 2}, {-1, 5}, H5T_STD_I8LE);
  set_text("_Unsigned", "true");
  EXPECT_EQ(input(0), (Floats{255, 5}));
}

TEST_F(PackedNumbersTest, MissingValuesAreRefused) {
  const std::vector<std::pair<const char*, std::vector<double>>> marks = {
      {"_FillValue", {3}}, {"missing_value", {-9, 3}}, {"valid_max", {2}}, {"valid_range", {0, 2}}};
  for (const auto& [name, numbers] : marks) {
    write_counting({2, 2}, H5T_STD_I16LE);
    set("scale_factor", {2});
    set(name, numbers);
    EXPECT_EQ(input(0), (Floats{0, 2})) << name;
    EXPECT_TRUE(refused({"is missing", "a.h5, dataset /inputs, row 1, column 1"})) << name;
  }
}

TEST_F(PackedNumbersTest, AMarkOfAnotherPrecisionCounts) {
  write_reals("inputs", {2, 1}, {1, 1e20}, H5T_IEEE_F32LE);
  set("missing_value", {1e20});
  EXPECT_TRUE(refused({"is missing", "row 1"}));
}

TEST_F(PackedNumbersTest, NetcdfsDefaultFillIsMissingAndOtherFillValuesAreNot) {
  const auto fill = [](hid_t creation) {
    const int value = -32767;
    H5Pset_fill_value(creation, H5T_NATIVE_INT, &value);
  };
  write_array(
      "a.h5",
      {.name = "inputs", .values = {1, -32767}, .shape = {2, 1}, .type = H5T_STD_I16LE, .configure = fill});
  EXPECT_EQ(input(1), Floats{-32767});
  set("DIMENSION_LIST", {0, 0});
  EXPECT_TRUE(refused({"is missing", "row 1"}));
}

TEST_F(PackedNumbersTest, WhatCannotBeHonouredIsRefused) {
  write_counting({2, 2});
  set("scale_factor", {2});
  EXPECT_TRUE(
      reading_fails({.files = {"a.h5"}, .inputs = "inputs", .vocabulary = 9}, {"scale_factor", "tokens"}));
  set_text("add_offset", "3");
  EXPECT_TRUE(refused({"add_offset of a.h5, dataset /inputs must be one number"}));
}

}  // namespace
}  // namespace lockstep
