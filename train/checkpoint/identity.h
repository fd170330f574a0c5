#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/train/checkpoint/fingerprint.h>

namespace lockstep {

/// What makes a run this run and not another.
struct RunIdentity {
  static RunIdentity of(const Experiment& experiment, const Team& team = {});

  /// With the values that have been resolved by now.
  RunIdentity with_config(const Config& resolved) const;

  /// All of it as lines of text, for ranks to compare.
  std::string describe() const;

  /// Whether it has the section `finetune`.
  bool is_tuned() const;

  /// A resolved config value, as text.
  std::optional<std::string> find(const std::string& key) const;

  std::map<std::string, std::string> config;  ///< Every resolved value by its dotted key.
  DataFingerprint train_data;
  uint32_t eval_data = 0;  ///< A hash that says whether two evaluation losses can be compared.
  std::vector<MixedSource> train_sources;  ///< For messages: checkpoints do not store it.
  ContentHashes contents;                  ///< Only the first rank has them.
};

/// Throws, with the difference, unless `now`, whose config has these keys, can carry on from a checkpoint of
/// `saved`. Returns the changes that are allowed but alter the result.
std::vector<std::string> check_same_run(const RunIdentity& saved, const RunIdentity& now, const KeyNote& keys,
                                        const std::string& checkpoint);

/// The same for a branch, which keeps only what its tensors and its order of samples depend on.
void check_can_branch(const RunIdentity& trunk, const RunIdentity& now, const KeyNote& keys,
                      const std::string& checkpoint);

/// The same for the model alone, to evaluate a checkpoint.
void check_same_model(const RunIdentity& saved, const Config& config, const std::string& checkpoint);

}  // namespace lockstep
