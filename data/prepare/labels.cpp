#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include <lockstep/data/files/utf8.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/labels.h>
#include <lockstep/data/readers/csv_fields.h>
#include <lockstep/data/readers/line_reader.h>

namespace lockstep {
namespace {

// Their names must fit one HDF5 attribute.
constexpr size_t kMaxNamedClasses = 4000;

constexpr ElementType kRealLabel{ElementType::Kind::floating, 4};
constexpr ElementType kWholeLabel{ElementType::Kind::signed_integer, 8};

// What the variants of a mistyped name share.
std::string folded_label(std::string_view name) {
  std::string letters = folded(name);
  std::erase_if(letters, [](char letter) {
    return std::string_view(" ._'\"\r\n").find(letter) != std::string_view::npos;
  });
  return letters;
}

// As R, pandas, databases and spreadsheets write it.
bool looks_missing(std::string_view name) {
  constexpr std::array<std::string_view, 12> kGaps{"NA",  "N/A", "n/a",  "<NA>",  "null",    "NULL",
                                                   "\\N", "?",   "#N/A", "#REF!", "#VALUE!", "#DIV/0!"};
  return std::ranges::count(kGaps, name) > 0;
}

std::string legend_of(const std::vector<std::string>& names) {
  constexpr size_t kShown = 10;
  if (names.empty()) return "";
  std::string legend = fmt::format(" of {} classes:", names.size());
  for (size_t place = 0; place < std::min(names.size(), kShown); ++place) {
    legend += fmt::format("{} {} {}", place > 0 ? "," : "", place, quoted_excerpt(names[place]));
  }
  return names.size() > kShown ? legend + ", ..." : legend;
}

}  // namespace

LabelColumn::LabelColumn(const PrepareJob& job, const CsvOptions& options)
    : options_(options), spools_(job.spools()) {
  for (const std::string& name : options.classes) {
    if (!classes_.emplace(composed(unpadded(name)), classes_.size()).second)
      fail(Category::config, "--classes has {} twice", quoted_excerpt(name));
  }
  if (classes_.size() > kMaxNamedClasses)
    fail(Category::config, "--classes has more than {} names", kMaxNamedClasses);
}

void LabelColumn::add(size_t output, const std::string& field, const Place& where) {
  if (valid_utf8_bytes(field) < field.size()) refuse_encoding(field, where());
  const std::string text = composed(unpadded(field));
  if (text.empty()) fail(Category::data, "{}: the label is missing\nFill it in, or drop the row.", where());
  const auto number = options_.classes.empty() ? csv_number(text, options_.decimal_comma) : std::nullopt;
  if (number ? !classes_.empty() : has_numbers_) {
    fail(Category::data,
         "{}: the label {} is {}a number, unlike those before it\nTo take all as names, list them with "
         "--classes.",
         where(), quoted_excerpt(text), number ? "" : "not ");
  }
  spools_[output].append_value(number ? checked(*number, text, where)
                                      : static_cast<double>(class_of(text, where)));
}

std::string LabelColumn::write(size_t output, PreparedFile& file) const {
  const std::vector<std::string> names = class_names();
  std::vector<int64_t> places(names.size());
  for (size_t place = 0; place < names.size(); ++place)
    places[classes_.at(names[place])] = static_cast<int64_t>(place);

  const Spool& spool = spools_[output];
  const ElementType type = are_whole_ ? kWholeLabel : kRealLabel;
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

double LabelColumn::checked(double number, const std::string& text, const Place& where) {
  if (std::isnan(number) || std::abs(number) > std::numeric_limits<float>::max()) {
    fail(Category::data, "{}: {} is not a finite float32", where(), quoted_excerpt(text));
  }
  has_numbers_ = true;
  are_whole_ = are_whole_ && std::trunc(number) == number && std::abs(number) < 0x1p53;
  return number;
}

size_t LabelColumn::class_of(const std::string& name, const Place& where) {
  if (const auto known = classes_.find(name); known != classes_.end()) return known->second;
  const auto refuse = [&](std::string_view problem) {
    fail(Category::data, "{}: the label {} {}", where(), quoted_excerpt(name), problem);
  };
  if (!options_.classes.empty()) refuse("is not one of --classes");
  if (csv_number(name, !options_.decimal_comma))
    refuse("has another decimal mark than expected\nSee --decimal-comma.");
  if (looks_missing(name)) refuse("looks missing\nIf it is a class, list the classes with --classes.");
  if (classes_.size() == kMaxNamedClasses)
    refuse(fmt::format("comes after {} other classes\nNumber them instead.", kMaxNamedClasses));
  const auto [spelling, is_first] = spellings_.emplace(folded_label(name), name);
  if (!is_first) {
    refuse(
        fmt::format("looks like another spelling of {}\nSpell them alike. If they are two classes, list the "
                    "classes with --classes.",
                    quoted_excerpt(spelling->second)));
  }
  return classes_.emplace(name, classes_.size()).first->second;
}

std::vector<std::string> LabelColumn::class_names() const {
  std::vector<std::string> names(classes_.size());
  for (size_t sorted = 0; const auto& [name, arrival] : classes_)
    names[options_.classes.empty() ? sorted++ : arrival] = name;
  return names;
}

}  // namespace lockstep
