#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include <lockstep/data/files/spool.h>
#include <lockstep/data/prepare/prepare.h>
#include <lockstep/data/prepare/prepared_file.h>

namespace lockstep {

/// What all kinds of `prepare` share: checked paths, the validation split and the outputs.
class PrepareJob {
 public:
  /// The outputs' numbers.
  static constexpr size_t kTrain = 0;
  static constexpr size_t kEval = 1;

  /// The arguments must outlive it.
  PrepareJob(const InputPaths& inputs, const std::filesystem::path& output, const PrepareOptions& options);

  /// An empty spool for each output.
  std::vector<Spool> spools() const;

  /// The output that takes a document, chat or row. Each run of 1 / fraction records gives one to kEval, from
  /// a place that looks random: files are often sorted by class, or repeat with a period.
  size_t output_of(int64_t record) const;

  /// How many tokens at the start of a stream go to kTrain, when it is cut in two.
  int64_t train_share_of(int64_t tokens) const;

  /// Has `fill` write each output, and then publishes all. One that gets no `unit` is refused.
  Prepared write(std::string_view unit,
                 const std::function<PreparedOutput(size_t, PreparedFile&)>& fill) const;

 private:
  const InputPaths& inputs_;
  const PrepareOptions& options_;
  std::vector<std::filesystem::path> outputs_;
};

}  // namespace lockstep
