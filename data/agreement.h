#pragma once

#include <optional>
#include <string>
#include <vector>

// What files that are used together must agree on, where they record it.
namespace lockstep {

void check_tokenizers(const std::string& first_path, const std::optional<std::string>& first,
                      const std::string& second_path, const std::optional<std::string>& second);

/// Refuses the same names in another order. Other names may be the same columns, spelled differently.
void check_column_order(const std::string& first_path, const std::vector<std::string>& first,
                        const std::string& second_path, const std::vector<std::string>& second);

class AgreedClasses {
 public:
  /// A file that records no names agrees with any.
  void adopt(const std::vector<std::string>& names, const std::string& path);

  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
  std::string first_path_;
};

}  // namespace lockstep
