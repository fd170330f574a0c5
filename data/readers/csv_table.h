#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/readers/csv_reader.h>

namespace lockstep {

/// Reads a CSV file as rows of features, each with the text of its label.
class CsvTable {
 public:
  /// `options` must outlive it.
  CsvTable(InputStream& input, const CsvOptions& options);

  /// Whether there was one more row.
  bool next();

  const std::vector<float>& features() const { return features_; }
  const std::string& label() const { return fields_[label_column_.value()]; }

  /// "table.csv, line 7, column "species"".
  std::string where_label() const { return where(label_column_.value()); }

  /// The features' names, or without a header their columns' numbers.
  std::vector<std::string> feature_names() const;

 private:
  size_t column_called(const std::string& name) const;
  void choose_columns();
  float feature_in(size_t column) const;
  std::string where(size_t column) const;

  const CsvOptions& options_;
  CsvReader reader_;
  std::vector<std::string> names_;
  std::vector<std::string> fields_;
  bool row_is_waiting_ = false;
  std::optional<size_t> label_column_;
  std::vector<size_t> feature_columns_;
  std::vector<size_t> blank_columns_;
  std::vector<float> features_;
};

}  // namespace lockstep
