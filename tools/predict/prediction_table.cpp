#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/error.h>
#include <lockstep/data/readers/csv_fields.h>
#include <lockstep/tools/predict/classes.h>
#include <lockstep/tools/predict/prediction_table.h>

namespace lockstep {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

// A spreadsheet runs a cell that begins like a formula, even in quotes, unless an apostrophe comes first.
std::string text_cell(std::string_view text) {
  const std::string_view start = unpadded(text).substr(0, 1);
  const bool is_number = std::isfinite(csv_number(text, /*decimal_comma=*/false).value_or(NAN));
  const bool is_formula = !is_number && (start.find_first_of("=+-@\r\n") == 0 || text.starts_with('\t'));
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

bool is_prediction_table(const std::filesystem::path& path) {
  constexpr size_t kLongestHeader = size_t{1} << 26;
  const MappedFile file(path);
  std::string_view text = file.text().substr(0, kLongestHeader);
  if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
  CsvRow columns;
  return text.starts_with("sample,predicted_") &&
         !split_quoted(std::string(text), ',', columns, [] { return false; }) &&
         std::all_of(columns.begin() + 1, columns.end(), [](const std::string& column) {
           return column.starts_with("predicted_") || column.starts_with("probability");
         });
}

std::filesystem::path with_its_folder(const std::filesystem::path& path) {
  make_folder_of(path);
  return path;
}

}  // namespace

OutputKind PredictionTable::kind() {
  return {"a table that lockstep predict wrote", is_prediction_table};
}

PredictionTable::PredictionTable(const std::filesystem::path& path, Task task, std::vector<std::string> names)
    : task_(task), names_(std::move(names)), staged_(with_its_folder(path)), spool_(path) {}

void PredictionTable::add(int64_t first_sample, std::span<const float> values) {
  stretches_.push_back({first_sample, spool_.size(), std::ssize(values)});
  spool_.append(std::as_bytes(values));
}

std::string PredictionTable::name_of(size_t output) const {
  return output < names_.size() ? names_[output] : std::to_string(output);
}

std::string PredictionTable::header(int64_t width) const {
  std::string line = "sample";
  if (task_ == Task::classification || task_ == Task::multi_label) {
    line += task_ == Task::classification ? ",predicted_class,probability" : ",predicted_labels";
    for (int64_t i = 0; i < std::max<int64_t>(width, task_ == Task::classification ? 2 : 1); ++i)
      line += ',' + text_cell("probability_" + name_of(i));
  } else if (width == 1) {
    line += ",predicted_value";
  } else {
    for (int64_t i = 0; i < width; ++i) line += fmt::format(",predicted_value_{}", i);
  }
  // Excel takes a file without the mark for the local code page.
  const bool is_ascii = std::ranges::all_of(line, [](unsigned char letter) { return letter < 0x80; });
  return fmt::format("{}{}\n", is_ascii ? "" : kUtf8Mark, line);
}

std::string PredictionTable::cells_for(std::span<const float> outputs) const {
  if (task_ == Task::classification) {
    const int32_t chosen = likeliest_class(outputs);
    const std::vector<double> probabilities = class_probabilities(outputs);
    return fmt::format("{},{:.7g},{:.7g}", text_cell(name_of(chosen)), probabilities[chosen],
                       fmt::join(probabilities, ","));
  }
  if (task_ != Task::multi_label) return fmt::format("{}", fmt::join(outputs, ","));
  std::vector<std::string> labels;
  std::vector<double> probabilities;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (likeliest_class(outputs.subspan(i, 1)) == 1) labels.push_back(name_of(i));
    probabilities.push_back(class_probabilities(outputs.subspan(i, 1))[1]);
  }
  return fmt::format("{},{:.7g}", text_cell(fmt::format("{}", fmt::join(labels, "|"))),
                     fmt::join(probabilities, ","));
}

void PredictionTable::publish(int64_t width) {
  constexpr size_t kBytesAtATime = size_t{1} << 20;
  std::ranges::sort(stretches_, {}, &Stretch::first_sample);
  OutputFile file(staged_.path());
  std::string text = header(width);
  std::vector<float> values;
  int64_t sample = 0;
  for (const Stretch& stretch : stretches_) {
    if (stretch.values == 0) continue;
    expect(stretch.first_sample == sample, "each sample was added once");
    values.resize(stretch.values);
    spool_.read(stretch.offset, std::as_writable_bytes(std::span(values)));
    for (std::span<const float> rest = values; !rest.empty(); rest = rest.subspan(width)) {
      text += fmt::format("{},{}\n", sample++, cells_for(rest.first(width)));
      if (text.size() >= kBytesAtATime) file.write(std::exchange(text, {}));
    }
    activity::beat();
  }
  file.write(text);
  file.finish();
  staged_.publish();
}

}  // namespace lockstep
