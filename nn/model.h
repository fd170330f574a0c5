#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/nn/layers/vocabulary.h>
#include <lockstep/nn/losses/loss.h>

namespace lockstep {

/// What a model predicts. It decides what is read from the files, and the loss if the config names none.
enum class Task {
  causal_lm,       ///< Logits [rows, length, vocabulary] of each next token; cross-entropy.
  masked_lm,       ///< The same of each masked token.
  classification,  ///< Logits [rows, outputs] of one class; cross-entropy.
  multi_label,     ///< A logit for each of `outputs` labels; binary cross-entropy.
  regression,      ///< Values [rows, outputs]; mean squared error.
  autoencoder,     ///< Its own inputs; mean squared error.
  embedding,       ///< A vector for each row of `Batch::inputs`; InfoNCE on pairs of texts.
};

/// What a model reads.
enum class Inputs {
  values,  ///< Numbers [rows, ...], shaped as the file has them.
  images,  ///< Numbers [rows, height, width, channels].
  tokens,  ///< int32 [rows, length]. For any task but `causal_lm`, a shorter text is padded with -1.
};

/// How a family's Hugging Face folders differ from a plain list of its parameters.
struct FolderConventions {
  std::string architecture;  ///< The class that transformers loads, such as "LlamaForCausalLM".
  std::string base_prefix;   ///< Of names in a model with a head, which a folder may have or lack: "model.".
  /// Tensors that a folder may hold as copies of a parameter, or in its place, each with that parameter.
  std::map<std::string, std::string> copies;
  std::vector<std::string> ignorable;  ///< Endings of the names of tensors that are not weights.
  /// Beginnings of the names in the family's heads. If the model has such a tensor and the folder has not, or
  /// not in that shape, it starts fresh. If only the folder has it, it is ignored.
  std::vector<std::string> heads;
  std::map<std::string, std::string> files;  ///< Further files of an export, by path, with their contents.
  /// The classes whose folders hold this model, or the layers below its head. If there are any, a folder is
  /// refused for another class, and for a key that the model has not read.
  std::vector<std::string> classes;
  /// Pieces of names, each with what folders have in its place. They are replaced in order.
  std::vector<std::pair<std::string, std::string>> renamed;
  bool exports_each_expert = false;  ///< As a tensor of its own. Either form is read.
  /// Beginnings of the names of tensors that the model does not use, and an export copies from the base.
  std::vector<std::string> carried;
  std::vector<std::string> refused_adapters;  ///< Patterns of the layers on which PEFT takes none.
  bool is_multimodal = false;  ///< The model's keys are in `text_config`, and its export needs the base.
  std::vector<std::string> null_keys;     ///< An export has them as null if they are not given.
  std::vector<std::string> dropped_keys;  ///< An export lacks them.
};

struct ModelTraits {
  Task task = Task::classification;
  Inputs inputs = Inputs::values;
  int64_t outputs = 0;   ///< Of a classifier or a regressor.
  int64_t channels = 0;  ///< Of an image, if only one number will do.

  // For tokens:
  int64_t vocabulary = 0;
  int64_t token_types = 0;
  int64_t positions = 0;                ///< The longest sequence that the config provides for; 0 for any.
  std::string positions_key;            ///< The key that says so.
  bool learned_positions = false;       ///< If not, a longer sequence can run.
  std::optional<int64_t> short_length;  ///< A longer sequence takes SelfAttention's `long_rope_frequencies`.
  std::optional<int32_t>
      unplaced_token;  ///< In a text it has the position -1, and takes none from later tokens.

  FolderConventions folders;
};

class Model {
 public:
  explicit Model(ModelTraits traits) : traits_(std::move(traits)) {}
  virtual ~Model() = default;

  const ModelTraits& traits() const { return traits_; }

  /// Records the forward pass. It must not read the targets, which `lockstep predict` does not have.
  virtual Tensor predict(const Batch& batch) const = 0;

  /// Applies the config's loss to the predictions. A model with further terms overrides it.
  virtual Losses losses(const Batch& batch, const Loss& loss) const;

 private:
  ModelTraits traits_;
};

/// A model that ends in an LmHead. Lockstep fuses that with the loss, so further terms come from
/// Scope::add_loss. `lockstep generate` runs a causal one, and refuses it unless only Lockstep's layers mix
/// its tokens.
class LanguageModel : public Model {
 public:
  using Model::Model;

  /// What the head sees of each token.
  virtual Tensor hidden(const Batch& batch) const = 0;
  virtual const LmHead& head() const = 0;

  /// See Loss::Takes.
  Tensor log_probabilities(const Batch& batch) const {
    return head().log_probabilities(hidden(batch), batch.targets);
  }

  Tensor predict(const Batch& batch) const final { return head()(hidden(batch)); }
  Losses losses(const Batch& batch, const Loss& loss) const final { return Model::losses(batch, loss); }
};

/// A second model for a loss to consult: a teacher, or a reference. It runs as in evaluation, on the last
/// stage of a pipeline, and is neither trained nor exported. Its weights stay out of checkpoints.
class FrozenModel {
 public:
  /// Declares the model of a Hugging Face folder, under a loss's scope. It must read what the trained one
  /// does.
  FrozenModel(const Scope& scope, const std::string& folder);

  /// No gradient flows through these.
  Tensor predict(const Batch& batch) const;
  Tensor log_probabilities(const Batch& batch) const;

  // These two are no part of the API.
  FrozenModel(const Scope& scope, const std::string& folder, bool takes_trained_vocabulary);
  const Model* model() const { return model_.get(); }

 private:
  Tensor run(const std::function<Tensor()>& forward) const;

  Scope scope_;
  std::shared_ptr<const Model> model_;
};

/// Reads the config's section `model`, which is also the exported config.json, and declares the model.
using ModelBuilder = std::function<std::unique_ptr<Model>(const Settings& settings, const Scope& root)>;

/// Makes it `model.model_type: <name>`. Here as for losses and optimizers, a program's own entry takes the
/// place of a built-in one with that name.
void register_model(std::string name, ModelBuilder build);

template <std::derived_from<Model> SomeModel>
void register_model(std::string name) {
  register_model(std::move(name), [](const Settings& settings, const Scope& root) {
    return std::make_unique<SomeModel>(settings, root);
  });
}

// For builders:

/// The key `task`. By default it is what a folder's config.json implies, or else the first that is offered.
Task read_task(const Settings& settings, const std::vector<Task>& offered);

/// The key `num_labels`. By default it is the size of `id2label`, or else 2, or 1 for regression.
int64_t read_label_count(const Settings& settings, Task task);

/// The key `input_shape`: the shape of one sample. By default it is that of the data.
Shape read_input_shape(const Settings& settings, const Scope& root, Inputs inputs);

}  // namespace lockstep
