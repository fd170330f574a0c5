#include <algorithm>
#include <map>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/files/utf8.h>

namespace lockstep {
namespace {

constexpr int64_t kUnplaced = -1;

/// The place of each name in `known`. No two get the same one.
std::vector<int64_t> places_among(const std::vector<std::string>& known,
                                  const std::vector<std::string>& names) {
  std::vector<int64_t> places(names.size(), kUnplaced);
  std::vector<bool> is_taken(known.size());
  for (const bool is_exact : {true, false}) {
    const auto spelling = [&](const std::string& name) { return is_exact ? name : lower_case(name); };
    std::multimap<std::string, int64_t> vacant;
    for (int64_t place = 0; place < std::ssize(known); ++place) {
      if (!is_taken[place]) vacant.emplace(spelling(known[place]), place);
    }
    for (size_t index = 0; index < names.size(); ++index) {
      const auto [found, end] = vacant.equal_range(spelling(names[index]));
      if (places[index] != kUnplaced || found == end) continue;
      places[index] = found->second;
      is_taken[found->second] = true;
      vacant.erase(found);
    }
  }
  return places;
}

std::optional<std::string> first_unknown(const std::vector<std::string>& known,
                                         const std::vector<std::string>& names) {
  const std::vector<int64_t> places = places_among(known, names);
  const auto unknown = std::ranges::find(places, kUnplaced);
  return unknown == places.end() ? std::nullopt : std::optional(names[unknown - places.begin()]);
}

std::string first_names(const std::vector<std::string>& names) {
  return quoted_list(names, 10);
}

}  // namespace

void check_tokenizers(const std::string& first_path, const std::optional<std::string>& first,
                      const std::string& second_path, const std::optional<std::string>& second) {
  if (!first || !second || *first == *second) return;
  fail(Category::data, "{} was made with the tokenizer {}, but {} with {}\nPrepare both with the same one.",
       second_path, *second, first_path, *first);
}

void check_same_tokenizer(const Dataset& first, const Dataset& second) {
  check_tokenizers(first.first_file(), first.tokenizer(), second.first_file(), second.tokenizer());
}

bool has_all_names(const std::vector<std::string>& known, const std::vector<std::string>& names) {
  return !first_unknown(known, names);
}

std::vector<std::string> with_new_names(std::vector<std::string> known,
                                        const std::vector<std::string>& names) {
  expect(known.size() >= names.size(), "there is room for the names");
  const std::vector<int64_t> places = places_among(known, names);
  std::vector<bool> is_taken(known.size());
  for (const int64_t place : places) {
    if (place != kUnplaced) is_taken[place] = true;
  }
  size_t vacant = 0;
  for (size_t index = 0; index < names.size(); ++index) {
    if (places[index] != kUnplaced) continue;
    while (is_taken[vacant]) ++vacant;
    known[vacant++] = names[index];
  }
  return known;
}

bool are_column_numbers(const std::vector<std::string>& names) {
  int64_t last = 0;
  for (const std::string& name : names) {
    const int64_t number = parse_integer(name).value_or(0);
    if (number <= last) return false;
    last = number;
  }
  return true;
}

std::vector<int64_t> match_columns(const std::vector<std::string>& names, const std::string& path,
                                   const DataNeeds::Names& model) {
  if (names == model.list) return {};
  const std::optional<std::string> extra = first_unknown(model.list, names);
  const std::optional<std::string> missing = first_unknown(names, model.list);
  if (!extra && !missing) return places_among(model.list, names);
  if (are_column_numbers(names) || are_column_numbers(model.list)) return {};
  fail(Category::data,
       "{} {} the column {}, unlike {}\nThe model reads {}.\n"
       "Give the table those columns, in any order, and prepare it again. --ignore leaves others out.",
       path, extra ? "has" : "lacks", quoted_excerpt(extra ? *extra : missing.value_or("")), model.source,
       first_names(model.list));
}

std::vector<int64_t> match_classes(const std::vector<std::string>& names, const std::string& path,
                                   const DataNeeds::Names& model) {
  if (model.list.empty() || names == model.list) return {};
  if (const std::optional<std::string> extra = first_unknown(model.list, names)) {
    fail(Category::data,
         "{} has the class {}, unlike {}\nThe model's classes are {}.\n"
         "Correct that label, or train on files that were prepared with every class in --classes.",
         path, quoted_excerpt(*extra), model.source, first_names(model.list));
  }
  return places_among(model.list, names);
}

void check_numbered_classes(const std::string& path, int64_t offset, const DataNeeds::Names& model) {
  for (int64_t place = 0; place < std::ssize(model.list); ++place) {
    if (parse_integer(model.list[place]).value_or(place + offset) == place + offset) continue;
    fail(Category::data,
         "{} has numbers for labels, but {} is the name of class {} in {}\nThe model's classes are {}.\n"
         "Prepare the file with those in --classes.",
         path, quoted_excerpt(model.list[place]), place, model.source, first_names(model.list));
  }
}

}  // namespace lockstep
