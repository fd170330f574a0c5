#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <lockstep/data/prepare/job.h>

namespace lockstep {

/// A column of labels, whose type is known only after the last: int64 for whole numbers and class names, and
/// else float32. Until then each is spooled as a double.
class LabelColumn {
 public:
  /// Says where a label was read, for a message.
  using Place = std::function<std::string()>;

  /// `options` must outlive it.
  LabelColumn(const PrepareJob& job, const CsvOptions& options);

  void add(size_t output, const std::string& field, const Place& where);

  /// Writes /labels, and returns its summary.
  std::string write(size_t output, PreparedFile& file) const;

 private:
  double checked(double number, const std::string& text, const Place& where);
  size_t class_of(const std::string& name, const Place& where);
  std::vector<std::string> class_names() const;

  const CsvOptions& options_;
  std::vector<Spool> spools_;
  std::map<std::string, size_t> classes_;         // numbered as they arrive
  std::map<std::string, std::string> spellings_;  // the first of each folded name
  bool has_numbers_ = false;
  bool are_whole_ = true;
};

}  // namespace lockstep
