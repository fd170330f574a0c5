#include <lockstep/core/error.h>
#include <lockstep/data/agreement.h>

namespace lockstep {

void check_tokenizers(const std::string& first_path, const std::optional<std::string>& first,
                      const std::string& second_path, const std::optional<std::string>& second) {
  if (!first || !second || *first == *second) return;
  fail(Category::data, "{} was made with the tokenizer {}, but {} with {}\nPrepare both with the same one.",
       second_path, *second, first_path, *first);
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
