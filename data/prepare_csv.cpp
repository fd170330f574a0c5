#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include <lockstep/core/log.h>
#include <lockstep/data/csv_table.h>
#include <lockstep/data/prepare_job.h>
#include <lockstep/data/prepared_format.h>
#include <lockstep/data/utf8.h>

namespace lockstep {
namespace {

// Their names must fit one HDF5 attribute.
constexpr size_t kMaxNamedClasses = 4000;

constexpr ElementType kCsvFloat{ElementType::Kind::floating, 4};
constexpr ElementType kCsvInteger{ElementType::Kind::signed_integer, 8};

/// A column of labels, whose type is known only after the last: int64 for whole numbers and class names, and
/// else float32. Until then each is spooled as a double.
class LabelColumn {
 public:
  LabelColumn(const PrepareJob& job, const CsvOptions& options) : options_(options), spools_(job.spools()) {
    for (const std::string& name : options.classes) {
      if (!classes_.emplace(name, classes_.size()).second)
        fail(Category::config, "--classes has {} twice", quoted_excerpt(name));
    }
    if (classes_.size() > kMaxNamedClasses)
      fail(Category::config, "--classes has more than {} names", kMaxNamedClasses);
  }

  void add(size_t output, const CsvTable& table) {
    const std::string& text = table.label();
    if (text.empty())
      fail(Category::data, "{}: the label is missing\nFill it in, or drop the row.", table.where_label());
    const auto number = options_.classes.empty() ? csv_number(text, options_.decimal_comma) : std::nullopt;
    if (number ? !classes_.empty() : has_numbers_) {
      fail(Category::data,
           "{}: the label {} is {}a number, unlike those before it\nTo take all as names, list them with "
           "--classes.",
           table.where_label(), quoted_excerpt(text), number ? "" : "not ");
    }
    spools_[output].append_value(number ? checked(*number, table) : static_cast<double>(class_of(table)));
  }

  std::string write(size_t output, PreparedFile& file) const {
    const std::vector<std::string> names = class_names();
    std::vector<int64_t> places(names.size());
    for (size_t place = 0; place < names.size(); ++place)
      places[classes_.at(names[place])] = static_cast<int64_t>(place);

    const Spool& spool = spools_[output];
    const ElementType type = are_whole_ ? kCsvInteger : kCsvFloat;
    constexpr int64_t kSpooledBytes = sizeof(double);
    const Shape shape = {spool.size() / kSpooledBytes};
    file.add_array("labels", type, shape, [&](int64_t offset, std::span<std::byte> bytes) {
      std::vector<double> labels(bytes.size() / type.bytes);
      spool.read(offset / type.bytes * kSpooledBytes, std::as_writable_bytes(std::span(labels)));
      for (size_t index = 0; index < labels.size(); ++index) {
        const auto real = static_cast<float>(labels[index]);
        int64_t whole = are_whole_ ? static_cast<int64_t>(labels[index]) : 0;
        if (!names.empty()) whole = places[whole];
        std::memcpy(&bytes[index * type.bytes], are_whole_ ? static_cast<const void*>(&whole) : &real,
                    type.bytes);
      }
    });
    if (!names.empty()) file.set(kClassesAttribute, names);
    return fmt::format("/labels {}{}{}", numpy_name_of(type), to_string(shape), legend_of(names));
  }

 private:
  double checked(double number, const CsvTable& table) {
    if (std::isnan(number) || std::abs(number) > std::numeric_limits<float>::max()) {
      fail(Category::data, "{}: {} is not a finite float32", table.where_label(),
           quoted_excerpt(table.label()));
    }
    has_numbers_ = true;
    are_whole_ = are_whole_ && std::trunc(number) == number && std::abs(number) < 0x1p53;
    return number;
  }

  size_t class_of(const CsvTable& table) {
    const std::string& name = table.label();
    if (const auto known = classes_.find(name); known != classes_.end()) return known->second;
    const auto refuse = [&](std::string_view problem) {
      fail(Category::data, "{}: the label {} {}", table.where_label(), quoted_excerpt(name), problem);
    };
    if (!options_.classes.empty()) refuse("is not one of --classes");
    if (csv_number(name, !options_.decimal_comma))
      refuse("has another decimal mark than expected\nSee --decimal-comma.");
    if (name == "NA" || name == "N/A" || name == "#N/A" || name == "null" || name == "NULL" || name == "?") {
      refuse("looks missing\nIf it is a class, list the classes with --classes.");
    }
    if (classes_.size() == kMaxNamedClasses)
      refuse(fmt::format("comes after {} other classes\nNumber them instead.", kMaxNamedClasses));
    const auto [spelling, is_first] = spellings_.emplace(folded(name), name);
    if (!is_first) {
      warn(fmt::format("{}: the labels {} and {} become different classes", table.where_label(),
                       quoted_excerpt(spelling->second), quoted_excerpt(name)));
    }
    return classes_.emplace(name, classes_.size()).first->second;
  }

  // What the variants of a mistyped name share.
  static std::string folded(std::string_view name) {
    std::string letters;
    for (const unsigned char letter : name) {
      if (letter != ' ' && letter != '.' && letter != '_') letters += static_cast<char>(std::tolower(letter));
    }
    return letters;
  }

  std::vector<std::string> class_names() const {
    if (!options_.classes.empty()) return options_.classes;
    std::vector<std::string> sorted;
    sorted.reserve(classes_.size());
    for (const auto& [name, arrival] : classes_) sorted.push_back(name);
    return sorted;
  }

  static std::string legend_of(const std::vector<std::string>& names) {
    constexpr size_t kShown = 10;
    if (names.empty()) return "";
    std::string legend = fmt::format(" of {} classes:", names.size());
    for (size_t place = 0; place < std::min(names.size(), kShown); ++place) {
      legend += fmt::format("{} {} {}", place > 0 ? "," : "", place, quoted_excerpt(names[place]));
    }
    return names.size() > kShown ? legend + ", ..." : legend;
  }

  const CsvOptions& options_;
  std::vector<Spool> spools_;
  std::map<std::string, size_t> classes_;         // numbered as they arrive
  std::map<std::string, std::string> spellings_;  // the first of each folded name
  bool has_numbers_ = false;
  bool are_whole_ = true;
};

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
  const PrepareJob job(inputs, output, options);
  const std::string name =
      options.datasets.empty() ? "inputs" : std::filesystem::path(options.datasets.front()).relative_path();
  if (options.datasets.size() > 1 || (name == "labels" && !csv.label.empty())) {
    fail(Category::config, "for a table, --dataset takes one name, which is not that of its labels");
  }
  std::vector<Spool> features = job.spools();
  LabelColumn labels(job, csv);
  std::vector<std::string> columns;
  int64_t rows = 0;
  for (size_t index = 0; index < inputs.size(); ++index) {
    InputStream input = job.open(index);
    CsvTable table(input, csv);
    if (index == 0) columns = table.feature_names();
    check_same_features(table.feature_names(), input.name(), columns, inputs.front());
    while (table.next()) {
      const size_t part = job.output_of(rows++);
      features[part].append(std::as_bytes(std::span(table.features())));
      if (!csv.label.empty()) labels.add(part, table);
    }
  }
  return job.write("rows", [&](size_t part, PreparedFile& file) {
    const Shape shape = {features[part].size() / kCsvFloat.bytes / std::ssize(columns), std::ssize(columns)};
    file.add_array(name, kCsvFloat, shape, features[part].from(0));
    std::string summary = fmt::format("/{} float32{}", name, to_string(shape));
    if (!csv.label.empty()) summary += ", " + labels.write(part, file);
    return PreparedOutput{shape.front(), summary};
  });
}

}  // namespace lockstep
