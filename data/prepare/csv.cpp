#include <algorithm>

#include <lockstep/data/files/utf8.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/inputs.h>
#include <lockstep/data/prepare/labels.h>
#include <lockstep/data/readers/csv_table.h>

namespace lockstep {
namespace {

constexpr ElementType kCsvFloat{ElementType::Kind::floating, 4};

void check_same_features(const std::vector<std::string>& names, const std::string& input,
                         const std::vector<std::string>& expected, const std::string& first_input) {
  const auto [name, other] = std::ranges::mismatch(names, expected);
  if (name == names.end() && other == expected.end()) return;
  fail(Category::data, "{} has {} where {} has {}", input,
       name == names.end() ? "no more columns" : "the column " + quoted_excerpt(*name), first_input,
       other == expected.end() ? "no more" : quoted_excerpt(*other));
}

}  // namespace

Prepared prepare_csv(const InputPaths& inputs, const std::filesystem::path& output,
                     const PrepareOptions& options, const CsvOptions& csv) {
  PrepareInputs sources(inputs, options, ArrowForm{.is_csv = true});
  const PrepareJob job(sources.paths(), output, options);
  const std::string name =
      options.datasets.empty() ? "inputs" : std::filesystem::path(options.datasets.front()).relative_path();
  if (options.datasets.size() > 1 || (name == "labels" && !csv.label.empty())) {
    fail(Category::config, "for a table, --dataset takes one name, which is not that of its labels");
  }
  std::vector<Spool> features = job.spools();
  LabelColumn labels(job, csv);
  std::vector<std::string> columns;
  int64_t rows = 0;
  for (size_t index = 0; index < sources.size(); ++index) {
    InputStream input = sources.open(index);
    const CsvOptions form = sources.is_arrow(index) ? ArrowReader::csv_form(csv) : csv;
    CsvTable table(input, form);
    if (index == 0) columns = table.feature_names();
    check_same_features(table.feature_names(), input.name(), columns, sources.paths().front());
    while (table.next()) {
      const size_t part = job.output_of(rows++);
      features[part].append(std::as_bytes(std::span(table.features())));
      if (!csv.label.empty()) labels.add(part, table.label(), [&] { return table.where_label(); });
    }
  }
  return job.write("rows", [&](size_t part, PreparedFile& file) {
    const Shape shape = {features[part].size() / kCsvFloat.bytes / std::ssize(columns), std::ssize(columns)};
    file.add_array(name, kCsvFloat, shape, features[part].from(0));
    if (columns.size() <= kMostRecordedNames) file.set(kColumnsAttribute, columns);
    std::string summary = fmt::format("/{} float32{}", name, to_string(shape));
    if (!csv.label.empty()) summary += ", " + labels.write(part, file);
    return PreparedOutput{shape.front(), summary};
  });
}

}  // namespace lockstep
