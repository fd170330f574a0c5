#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/settings.h>
#include <lockstep/nn/vocabulary.h>

namespace lockstep {

/// Keys of config.json that say nothing about training.
constexpr std::array<std::string_view, 12> kInertModelKeys{
    "_name_or_path", "architectures", "transformers_version", "torch_dtype",          "dtype",    "use_cache",
    "bos_token_id",  "eos_token_id",  "pad_token_id",         "task_specific_params", "id2label", "label2id"};

/// How a family's Hugging Face folders can differ from its modules' paths.
struct FolderConventions {
  std::string architecture;            ///< The class that transformers loads: "LlamaForCausalLM".
  std::string base_prefix;             ///< Folders saved from the model without its head leave this out.
  std::string embedding;               ///< The weight that a tied lm_head.weight repeats.
  std::vector<std::string> ignorable;  ///< Endings of the names of buffers that are not weights.
};

struct ModelTraits {
  int64_t vocabulary = 0;
  int64_t positions = 0;           ///< The longest sequence that the config provides for.
  std::string positions_key;       ///< The key that says so.
  bool learned_positions = false;  ///< If not, a longer sequence can run.
  bool tied = false;
  FolderConventions folders;
};

class LanguageModel {
 public:
  explicit LanguageModel(ModelTraits traits) : traits_(std::move(traits)) {}
  virtual ~LanguageModel() = default;

  const ModelTraits& traits() const { return traits_; }

  /// The sum of the losses of predicting `targets` from `tokens`, both int32 [batch, length].
  Tensor loss(Tensor tokens, Tensor targets) const { return head().loss(hidden(tokens), targets); }

  /// What the head sees of each token.
  virtual Tensor hidden(Tensor tokens) const = 0;
  virtual const LmHead& head() const = 0;

 private:
  ModelTraits traits_;
};

/// Reads config.json's keys and declares that model in `blueprint`, which must outlive it.
std::unique_ptr<LanguageModel> build_model(const Settings& settings, Blueprint& blueprint);

/// What files need to know of a model, whatever the layout.
struct ModelOutline {
  ModelTraits traits;
  std::vector<LogicalTensor> tensors;
};

ModelOutline outline_model(const Settings& settings, const Tuning& tuning);

}  // namespace lockstep
