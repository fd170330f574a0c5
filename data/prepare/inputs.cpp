#include <algorithm>
#include <utility>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/prepare/inputs.h>
#include <lockstep/data/readers/input_folder.h>

namespace lockstep {

PrepareInputs::PrepareInputs(const InputPaths& inputs, const PrepareOptions& options,
                             const std::optional<ArrowForm>& form)
    : paths_(expand_folders(inputs)), options_(options) {
  if (std::ranges::count(paths_, "-") > 1) fail(Category::config, "standard input can be read only once");
  for (const std::filesystem::path& path : paths_) {
    const int64_t before = bytes_before_.back();
    bytes_before_.push_back(before + (path == "-" ? 0 : InputFile(path).size()));
    is_arrow_.push_back(form && path != "-" && ArrowReader::reads(path));
    if (form && is_arrow_.back()) {
      if (!arrow_) arrow_.emplace(*form);
      has_json_ = true;
    } else if (path == "-") {
      check(standard_input_.emplace(
          InputStream::of_standard_input([this, before](int64_t done) { report(before + done); })));
    } else {
      InputStream input(path);
      check(input);
    }
  }
}

void PrepareInputs::check(InputStream& input) {
  if (input.ahead().empty()) fail(Category::data, "{} is empty", input.name());
  has_json_ = has_json_ || input.is_json();
}

std::string PrepareInputs::start_of(size_t input) {
  if (standard_input_ && paths_[input] == "-") return std::string(standard_input_->ahead());
  return std::string(InputStream(paths_[input]).ahead());
}

InputStream PrepareInputs::open(size_t input) {
  const int64_t before = bytes_before_[input];
  if (standard_input_ && paths_[input] == "-") return std::move(*standard_input_);
  if (arrow_ && is_arrow_[input]) {
    const auto size = static_cast<double>(bytes_before_[input + 1] - before);
    return arrow_->open(paths_[input], [this, before, size](double share) {
      report(before + static_cast<int64_t>(share * size));
    });
  }
  return InputStream(paths_[input], [this, before](int64_t done) { report(before + done); });
}

void PrepareInputs::report(int64_t done) const {
  if (options_.on_progress) options_.on_progress(done, standard_input_ ? 0 : bytes_before_.back());
}

}  // namespace lockstep
