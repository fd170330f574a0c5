#pragma once

#include <algorithm>
#include <bit>

#include <lockstep/data/datasets/arrays/array_dataset.h>

#include "support.h"

namespace lockstep {

using Floats = std::vector<float>;

class ArrayTest : public InTemporaryFolder {
 protected:
  using Inputs = DataNeeds::Inputs;
  using Targets = DataNeeds::Targets;

  /// Replaces a.h5 by a file whose inputs count up from 0.
  static void write_counting(const Shape& shape, hid_t type = H5T_STD_I32LE) {
    std::filesystem::remove("a.h5");
    write_array("a.h5", {"inputs", count_up(element_count(shape)), shape, type});
  }

  /// Adds a dataset to a.h5, and takes it for the labels unless it is the inputs.
  void write_reals(const std::string& name, const Shape& shape, const std::vector<double>& values,
                   hid_t type = H5T_IEEE_F64LE) {
    write_array("a.h5", {.name = name, .shape = shape, .type = type});
    ASSERT_GE(
        H5Dwrite(edit_array("a.h5", name), H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()),
        0);
    if (name != "inputs") source_.labels.dataset = name;
  }

  void set_options(const std::string& keys) {
    source_.options =
        ArrayOptions::read(Settings::from_json("{\"data\": {" + keys + "}}", "c").section("data"));
  }

  static Floats floats_of(const Tokens& words) {
    Floats floats(words.size());
    std::ranges::transform(words, floats.begin(), [](int32_t word) { return std::bit_cast<float>(word); });
    return floats;
  }

  static Sample words_of(const Dataset& dataset, int64_t index, std::optional<Draw> draw = {}) {
    Sample sample{Tokens(dataset.format().input_words()), Tokens(dataset.format().target_words())};
    dataset.read_words(index, sample.inputs, sample.targets, draw);
    return sample;
  }

  Floats input(int64_t index) const {
    return floats_of(words_of(*open_arrays(source_, needs_), index).inputs);
  }

  Tokens all_targets() const {
    const auto dataset = open_arrays(source_, needs_);
    Tokens words;
    for (int64_t index = 0; index < dataset->samples(); ++index) {
      std::ranges::copy(words_of(*dataset, index).targets, std::back_inserter(words));
    }
    return words;
  }

  testing::AssertionResult refused(std::initializer_list<std::string> parts,
                                   Category category = Category::data) const {
    return fails(category, parts, [&] { all_targets(); });
  }

  /// Every sample, in a scrambled order and then in order, against inputs that count up modulo `period`.
  void expect_counting(const Shape& shape, size_t sample_axis, int64_t period) const {
    const auto dataset = open_arrays(source_, needs_);
    const int64_t samples = shape[sample_axis];
    const int64_t inner = element_count(Shape(shape.begin() + 1 + std::ptrdiff_t(sample_axis), shape.end()));
    ASSERT_EQ(dataset->samples(), samples);
    for (int64_t turn = 0; turn < 2 * samples; ++turn) {
      const int64_t index = (turn < samples ? turn * 3 : turn) % samples;
      Floats expected(element_count(shape) / samples);
      for (int64_t place = 0; place < std::ssize(expected); ++place) {
        expected[place] = float(((place / inner * samples + index) * inner + place % inner) % period);
      }
      ASSERT_EQ(floats_of(words_of(*dataset, index).inputs), expected) << "sample " << index;
    }
  }

  static std::string warning_of(const Dataset& dataset) {
    testing::internal::CaptureStderr();
    dataset.warn_if_slow_to_shuffle();
    dataset.warn_if_slow_to_shuffle();
    return testing::internal::GetCapturedStderr();
  }

  ArraySource source_{.files = {"a.h5"}};
  DataNeeds needs_{.inputs = Inputs::values, .targets = Targets::none};
};

}  // namespace lockstep
