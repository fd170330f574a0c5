#include <map>

#include <lockstep/data/format/attributes.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/data/prepare/prediction_file.h>

#include "array_support.h"

namespace lockstep {
namespace {

class LabelsTest : public ArrayTest {
 protected:
  void SetUp() override {
    ArrayTest::SetUp();
    write_counting({3, 2});
    needs_ = {.inputs = Inputs::values, .targets = Targets::label, .outputs = 4};
  }
};

TEST_F(LabelsTest, EveryShapeGivesTheSameClasses) {
  const std::map<Shape, std::vector<double>> forms = {{{3}, {3, 0, 1}},
                                                      {{3, 1}, {3, 0, 1}},
                                                      {{1, 3}, {3, 0, 1}},
                                                      {{3, 4}, {0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0}},
                                                      {{4, 3}, {0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0}}};
  for (const auto& [shape, values] : forms) {
    write_reals("floats " + to_string(shape), shape, values);
    EXPECT_EQ(all_targets(), (Tokens{3, 0, 1}));
    write_reals("bytes " + to_string(shape), shape, values, H5T_STD_U8LE);
    EXPECT_EQ(all_targets(), (Tokens{3, 0, 1}));
  }
  EXPECT_EQ(open_arrays(source_, needs_)->format().targets, (TensorSpec{DType::i32, {}}));
}

TEST_F(LabelsTest, LabelsFromOneNeedTheOffset) {
  write_reals("labels", {1, 3}, {1, -100, 4});
  EXPECT_TRUE(
      refused({"label 4 is", "a.h5, dataset /labels, row 2", "data.label_offset", "model.num_labels"}));
  source_.labels.offset = 1;
  EXPECT_EQ(all_targets(), (Tokens{0, kNoTarget, 3}));
  source_.labels.offset = 2;
  EXPECT_TRUE(refused({"label 1 is", "2 to 5", "row 0"}));
}

TEST_F(LabelsTest, NothingIsReducedSilently) {
  needs_.outputs = 2;
  write_reals("multi", {3, 2}, {1, 0, 1, 1, 0, 1});
  EXPECT_TRUE(refused({"2 ones", "/multi, row 1", "model.task: multi_label"}));
  write_reals("none", {3, 2}, {1, 0, 1, 0, 0, 0});
  EXPECT_TRUE(refused({"0 ones", "row 2"}));
  write_reals("soft", {3, 2}, {1, 0, 0.25, 0.75, 0, 1});
  EXPECT_TRUE(refused({"0.25", "row 1, column 0", "loss.type: kl"}));
  write_reals("real", {3}, {1, 0, 0.5});
  EXPECT_TRUE(refused({"label 0.5", "row 2", "model.task: regression"}));
}

TEST_F(LabelsTest, ShapesAreCheckedWhenOpening) {
  const auto open = [&] { open_arrays(source_, needs_); };
  write_reals("few", {1, 2}, {0, 1});
  EXPECT_TRUE(fails(Category::data, {"/few has shape [1, 2]", "3 samples", "data.axes"}, open));
  set_options(R"("axes": "fn")");
  EXPECT_EQ(all_targets(), (Tokens{0, 1}));
  write_reals("wide", {2, 3}, {1, 0, 0, 0, 1, 0});
  EXPECT_TRUE(fails(Category::data, {"3 targets", "4 outputs", "model.num_labels to 3"}, open));
}

TEST_F(LabelsTest, ValuesAreKeptAndOnlyIntegerClassesAreExpanded) {
  needs_.targets = Targets::values;
  needs_.outputs = 2;
  write_reals("matlab", {2, 3}, {0.5, -100, 2, 3, 4, 5});
  EXPECT_EQ(floats_of(all_targets()), (Floats{0.5, 3, -100, 4, 2, 5}));
  write_reals("floats", {3}, {2, 1, 2});
  EXPECT_TRUE(refused({"one float", "model.num_labels to 1"}));
  write_reals("integers", {3}, {2, 1, 2}, H5T_STD_I64LE);
  EXPECT_TRUE(refused({"label 2", "row 0", "data.label_offset"}));
  source_.labels.offset = 1;
  EXPECT_EQ(floats_of(all_targets()), (Floats{0, 1, 1, 0, 0, 1}));

  needs_.outputs = 1;
  EXPECT_TRUE(refused({"data.label_offset is 1", "values"}, Category::config));
  source_.labels.offset = 0;
  EXPECT_EQ(floats_of(all_targets()), (Floats{2, 1, 2}));
}

TEST_F(LabelsTest, ProbabilitiesLieFromZeroToOne) {
  needs_ = {.inputs = Inputs::values,
            .targets = Targets::values,
            .outputs = 2,
            .values = DataNeeds::Values::probabilities};
  write_reals("signs", {3, 2}, {1, 0, 0, 1, 1, -1});
  EXPECT_TRUE(refused({"a target is -1", "/signs, row 2, column 1"}));
  write_reals("soft", {3, 2}, {0.25, 0.75, 1, 0.5, 0, 1});
  EXPECT_EQ(floats_of(all_targets()), (Floats{0.25, 0.75, 1, 0.5, 0, 1}));
  needs_.values = DataNeeds::Values::distribution;
  EXPECT_TRUE(refused({"add up to 1.5", "/soft, row 1"}));

  needs_ = {.inputs = Inputs::values, .targets = Targets::none, .values = DataNeeds::Values::probabilities};
  EXPECT_TRUE(refused({"an input is 2", "/inputs, row 1", "autoencoder"}));
}

class PredictionFileTest : public ArrayTest {
 protected:
  /// Three samples as `inputs` and `labels`, so that a data set can read them back.
  static void write_three(const std::string& path, const std::vector<std::string>& names) {
    const Floats values = {0.5, 1, 2, 3, 4, 5};
    const Tokens classes = {1, 0, 1};
    PredictionFile file(path, 3);
    file.add("inputs", {DType::f32, {2}});
    file.add("labels", {DType::i32, {}});
    file.write("inputs", 2, std::as_bytes(std::span(values).subspan(4)));
    file.write("labels", 0, std::as_bytes(std::span(classes)));
    file.write("inputs", 0, std::as_bytes(std::span(values).first(4)));
    file.set_class_names("labels", names);
    EXPECT_FALSE(std::filesystem::exists(path));
    file.publish();
  }
};

TEST_F(PredictionFileTest, TakesSamplesInAnyOrder) {
  write_three("a.h5", {"cat", "dog"});
  EXPECT_EQ(files_in("."), std::vector<std::string>{"a.h5"});
  {
    const Hdf5Id dataset = edit_array("a.h5", "inputs");
    Floats values(6);
    ASSERT_GE(H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()), 0);
    EXPECT_EQ(values, (Floats{0.5, 1, 2, 3, 4, 5}));
    EXPECT_EQ(attribute_as_text(dataset, "lockstep_format"), "1");
  }
  needs_ = {.inputs = Inputs::values, .targets = Targets::label, .outputs = 2};
  EXPECT_EQ(all_targets(), (Tokens{1, 0, 1}));
  EXPECT_EQ(classes_in_files({"a.h5"}, "labels").list, (std::vector<std::string>{"cat", "dog"}));
}

TEST_F(PredictionFileTest, EachFilesClassesAreMatchedToTheModelsByName) {
  write_three("a.h5", {"cat", "dog"});
  write_three("b.h5", {"EMU", "cat"});
  source_.files = {"a.h5", "b.h5"};
  needs_ = {.inputs = Inputs::values,
            .targets = Targets::label,
            .outputs = 3,
            .classes = {{"emu", "dog", "cat"}, "m"}};
  EXPECT_EQ(all_targets(), (Tokens{1, 2, 1, 2, 0, 2}));

  needs_ = {
      .inputs = Inputs::values, .targets = Targets::values, .outputs = 1, .classes = {{"dog", "cat"}, "m"}};
  EXPECT_TRUE(refused({R"(b.h5 has the class "EMU", unlike m)", R"("dog", "cat")", "--classes"}));
  source_.files = {"a.h5"};
  EXPECT_EQ(floats_of(all_targets()), (Floats{0, 1, 0}));
}

TEST_F(PredictionFileTest, AppearsWholeOrNotAtAll) {
  EXPECT_TRUE(
      fails(Category::io, {"the folder of /dev/null/a.h5"}, [] { PredictionFile("/dev/null/a.h5", 1); }));
  EXPECT_TRUE(fails(Category::config, {"a folder"}, [] { PredictionFile(".", 1); }));

  const auto write = [](int64_t samples) {
    PredictionFile file("a.h5", 4096);
    file.add("predictions", {DType::f32, {}});
    const Floats values(samples);
    file.write("predictions", 0, std::as_bytes(std::span(values)));
    file.publish();
  };
  write(4096);
  const std::string old = read_text("a.h5");
  EXPECT_TRUE(fails(Category::internal, {"written once"}, [&] { write(4095); }));
  {
    const LowerLimit full_disk(RLIMIT_FSIZE, 8192);
    EXPECT_TRUE(fails(Category::io, {"cannot write a.h5"}, [&] { write(4096); }));
  }
  EXPECT_EQ(files_in("."), std::vector<std::string>{"a.h5"});
  EXPECT_EQ(read_text("a.h5"), old);
}

}  // namespace
}  // namespace lockstep
