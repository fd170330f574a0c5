#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/datasets/file_dataset.h>
#include <lockstep/data/datasets/labels.h>
#include <lockstep/data/datasets/sample_array.h>
#include <lockstep/data/format/attributes.h>
#include <lockstep/data/format/prepared_format.h>

namespace lockstep {

struct Labels::Column {
  Column(hid_t file, const std::string& path, const LabelOptions& options, const DataNeeds& needs,
         OpenFiles& files)
      : array(file, path, options.dataset, files),
        offset(options.offset),
        needs{.inputs = needs.inputs,
              .targets = needs.targets,
              .outputs = needs.outputs,
              .values = needs.values} {
    const Hdf5Id dataset = open_hdf5_dataset(file, path, options.dataset);
    const std::vector<std::string> names = prepared_names(dataset, kClassesAttribute);
    places = match_classes(names, path, needs.classes);
    if (names.empty() && width() == 1 && H5Aexists(dataset, kFormatAttribute) > 0)
      check_numbered_classes(path, offset, needs.classes);
  }

  int64_t width() const { return element_count(array.sample_shape()); }
  bool wants_class() const { return needs.targets == DataNeeds::Targets::label; }

  void find_samples(int64_t samples);
  void check_width() const;
  void read_row(int64_t sample);
  void check_values(int64_t sample) const;
  int32_t class_of_label(int64_t sample) const;
  int32_t class_of_one_hot(int64_t sample) const;

  SampleArray array;
  int64_t offset;
  DataNeeds needs;              // Less the names, which each of many files would copy.
  std::vector<int64_t> places;  // The model's number for each named class, if they differ.
  std::vector<double> row;      // The one that was read last.
};

// MATLAB writes a column as 1 x N, and N rows of K as K x N.
void Labels::Column::find_samples(int64_t samples) {
  const Shape& shape = array.layout().shape;
  if (shape.front() == samples) return;
  if (shape.size() == 2 && shape.back() == samples) return array.set_sample_axis(1);
  const bool has_axes = needs.inputs == DataNeeds::Inputs::image || needs.inputs == DataNeeds::Inputs::values;
  fail(Category::data, "{} has shape {}, but the inputs have {}{}", array.where(), to_string(shape),
       count_of_samples(samples),
       has_axes ? "\nIf the inputs' samples lie along another axis, say so with data.axes, such as whn or fn."
                : "");
}

void Labels::Column::check_width() const {
  const bool holds_classes = width() == 1 && (wants_class() || needs.outputs > 1);
  if (holds_classes && !wants_class() && (array.layout().number.is_floating() || array.is_packed())) {
    fail(Category::data,
         "{} has one float for each sample, but the model has {} outputs\n"
         "Set model.num_labels to 1. If these are classes, store them as integers.",
         array.where(), needs.outputs);
  }
  if (!holds_classes && width() != needs.outputs) {
    fail(Category::data,
         "{} has shape {}, with {} targets for each sample, but the model has {} outputs\n"
         "Set model.num_labels to {}, or name another dataset with data.targets.",
         array.where(), to_string(array.layout().shape), width(), needs.outputs, width());
  }
  if (!holds_classes && !wants_class() && offset != 0) {
    fail(Category::config, "data.label_offset is {}, but the targets in {} are values, not classes", offset,
         array.where());
  }
}

void Labels::Column::read_row(int64_t sample) {
  array.read(sample, row);
  const double label = row.front();
  if (places.empty() || row.size() > 1 || label == kNoTarget) return;
  if (label < 0 || label >= static_cast<double>(places.size()) || std::trunc(label) != label)
    fail(Category::data, "label {} is none of the file's {} classes\nin {}", label, places.size(),
         array.where(sample));
  row.front() = static_cast<double>(places[static_cast<size_t>(label)]);
}

// Outside these bounds the losses have no minimum, or not the one that is meant.
void Labels::Column::check_values(int64_t sample) const {
  constexpr double kRounding = 0.05;
  if (needs.values == DataNeeds::Values::any) return;
  const auto wrong = std::ranges::find_if(row, [](double value) { return value < 0 || value > 1; });
  if (wrong != row.end()) {
    fail(Category::data,
         "a target is {}, but the loss takes probabilities, from 0 to 1\nin {}\n"
         "Store no as 0 and yes as 1. To predict numbers, set `model.task: regression` and `loss.type: mse`.",
         *wrong, array.where(sample, wrong - row.begin()));
  }
  const double total = std::accumulate(row.begin(), row.end(), 0.0);
  if (needs.values == DataNeeds::Values::distribution && std::abs(total - 1) > kRounding) {
    fail(Category::data,
         "the targets add up to {:g}, but the loss takes a distribution\nin {}\nDivide each row by its sum.",
         total, array.where(sample));
  }
}

int32_t Labels::Column::class_of_label(int64_t sample) const {
  const double label = row.front();
  if (std::trunc(label) != label) {
    fail(Category::data,
         "label {} is not a whole number\nin {}\nTo predict numbers, set `model.task: regression`.", label,
         array.where(sample));
  }
  if (label == kNoTarget && wants_class()) return kNoTarget;
  const auto first = static_cast<double>(offset);
  const auto classes = static_cast<double>(needs.outputs);
  if (label >= first && label - first < classes) return static_cast<int32_t>(label - first);
  fail(Category::data,
       "label {} is outside the model's {} classes, {} to {}\nin {}\n"
       "Set data.label_offset to the label of the first class, such as 1 for labels 1 to {}, and "
       "model.num_labels to the number of classes.{}",
       label, needs.outputs, offset, first + classes - 1, array.where(sample), needs.outputs,
       label < 0 && wants_class() ? " Only -100 means no target." : "");
}

int32_t Labels::Column::class_of_one_hot(int64_t sample) const {
  const auto soft = std::ranges::find_if(row, [](double value) { return value != 0 && value != 1; });
  if (soft != row.end()) {
    fail(Category::data,
         "a one-hot label holds {}, where 0 or 1 was expected\nin {}\n"
         "For probabilities of classes, set `loss.type: kl`. To predict numbers, set `model.task: "
         "regression`.",
         *soft, array.where(sample, soft - row.begin()));
  }
  if (const auto ones = std::ranges::count(row, 1); ones != 1) {
    fail(Category::data,
         "a one-hot label has {} ones, where exactly one was expected\nin {}\n"
         "If a sample can have any number of classes, set `model.task: multi_label`.",
         ones, array.where(sample));
  }
  return static_cast<int32_t>(std::ranges::find(row, 1) - row.begin());
}

Labels::Labels(const std::string& path, const LabelOptions& options, int64_t samples, const DataNeeds& needs,
               OpenFiles& files) {
  const auto lock = lock_hdf5();
  column_ = std::make_unique<Column>(open_hdf5_file(files.at(path).path()), path, options, needs, files);
  expect(needs.outputs > 0 && (column_->wants_class() || needs.targets == DataNeeds::Targets::values),
         "the model takes a class or some values");
  column_->find_samples(samples);
  column_->check_width();
}

Labels::Labels(Labels&&) noexcept = default;
Labels::~Labels() = default;

void Labels::read(int64_t sample, std::span<int32_t> target) {
  Column& column = *column_;
  expect(std::ssize(target) == (column.wants_class() ? 1 : column.needs.outputs),
         "the buffer holds one target");
  column.read_row(sample);
  const auto word_of = [](double value) { return std::bit_cast<int32_t>(static_cast<float>(value)); };
  if (column.wants_class()) {
    target[0] = column.row.size() == 1 ? column.class_of_label(sample) : column.class_of_one_hot(sample);
  } else if (column.row.size() == target.size()) {
    column.check_values(sample);
    std::ranges::transform(column.row, target.begin(), word_of);
  } else {
    std::ranges::fill(target, word_of(0));
    target[column.class_of_label(sample)] = word_of(1);
  }
}

SampleArray& Labels::array() const {
  return column_->array;
}

}  // namespace lockstep
