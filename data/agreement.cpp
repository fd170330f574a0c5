#include <algorithm>

#include <lockstep/core/error.h>
#include <lockstep/data/agreement.h>
#include <lockstep/data/utf8.h>

namespace lockstep {

void check_tokenizers(const std::string& first_path, const std::optional<std::string>& first,
                      const std::string& second_path, const std::optional<std::string>& second) {
  if (!first || !second || *first == *second) return;
  fail(Category::data, "{} was made with the tokenizer {}, but {} with {}\nPrepare both with the same one.",
       second_path, *second, first_path, *first);
}

void check_column_order(const std::string& first_path, const std::vector<std::string>& first,
                        const std::string& second_path, const std::vector<std::string>& second) {
  if (first == second || !std::ranges::is_permutation(first, second)) return;
  const auto [expected, found] = std::ranges::mismatch(first, second);
  fail(Category::data,
       "{} has the column {} where {} has {}\nPut the tables' columns in one order, and prepare them again.",
       second_path, quoted_excerpt(*found), first_path, quoted_excerpt(*expected));
}

void AgreedClasses::adopt(const std::vector<std::string>& names, const std::string& path) {
  if (names.empty() || names == names_) return;
  if (!names_.empty()) {
    fail(Category::data,
         "{} and {} number their classes differently\nPrepare both with the same list in --classes.",
         first_path_, path);
  }
  names_ = names;
  first_path_ = path;
}

}  // namespace lockstep
