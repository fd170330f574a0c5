#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>

#include <lockstep/data/datasets/row_statistics.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/frozen_models.h>
#include <lockstep/experiment/hugging_face/model_record.h>
#include <lockstep/experiment/model_outline.h>

namespace lockstep {

/// The tokens of a sample, or 0 if it is not made of tokens.
int64_t tokens_in(const SampleFormat& format);

/// A sample's weight in choosing the size of a pass: its tokens, or for numbers the 16 x 16 colour patches
/// that they would fill.
int64_t size_in_tokens(const SampleFormat& format);

/// A config with its model, its loss and its data, all checked against each other: what is trained, on
/// whatever layout. It needs no device, so whatever it refuses is refused before one is opened.
struct Experiment {
  enum class Data {
    open,
    leave_closed,  ///< For a plan, of samples that have the size that the config gives.
    given_later,   ///< Through `set_eval_data`.
  };

  /// `trained` is the record of the run's own model, if it has one by now.
  Experiment(Config given, Purpose purpose, Data data = Data::open, std::optional<ModelRecord> trained = {});
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;

  void set_eval_data(std::shared_ptr<const Dataset> data);

  /// Resolves `precision: auto`. It comes before a program is built.
  void settle_precision(DeviceKind device);

  /// The batch size, or all samples for an evaluation that has none and for predictions that do not depend on
  /// it.
  int64_t samples_in_a_step() const;

  /// Whether a batch must not be cut into micro-batches, since that would change the result.
  bool needs_one_pass() const;

  RowEnd row_end() const { return purpose == Purpose::predict ? RowEnd::last_token : RowEnd::last_target; }

  /// Whether such rows are laid end to end, and not padded.
  bool packs(const RowStatistics& rows) const;

  /// `model.tokenizer`, or else `model.from`.
  std::optional<std::filesystem::path> tokenizer_folder() const;

  /// What the config tells layers, on one rank.
  LayerOptions layer_options() const;

  /// "LlamaForCausalLM, 8030.26M parameters, bf16"
  std::string description() const;

  Config config;
  Purpose purpose;
  bool adds_tokens = false;
  std::optional<std::filesystem::path> model_folder;  ///< `model.from`
  ModelRecord record;  ///< For training, as it will be once this data has been learnt.
  DataNeeds needs;
  bool has_perplexity = false;
  std::optional<Coupling> coupling;
  std::vector<FrozenModelFolder> frozen_models;  ///< The loss's.
  ModelOutline model;
  std::optional<int32_t> document_end;       ///< The token at which attention stops, if it does.
  std::optional<SampleFormat> train_format;  ///< If there is training.
  std::optional<SampleFormat> eval_format;
  std::shared_ptr<const Dataset> train_data;  ///< Null unless the purpose is to train.
  std::shared_ptr<const Dataset> eval_data;
  std::vector<MixedSource> eval_sources;  ///< Its ranges of samples, if `data.eval` names them.
  RowStatistics train_rows;
  RowStatistics eval_rows;
  std::optional<std::string> needs_padding;  ///< Why rows that would be packed cannot be.
  int64_t steps = 0;                         ///< The run's length.
  /// In the order of samples, if `epochs` ends the run.
  int64_t end_position = std::numeric_limits<int64_t>::max();
  bool decay_steps_is_given = false;

 private:
  DataSplit main_split() const { return purpose == Purpose::train ? DataSplit::train : DataSplit::eval; }
  std::optional<std::filesystem::path> complete_model_keys(Data data, bool has_begun);
  ModelOutline read_model(Data data);
  void settle_names();
  void open_files();
  RowStatistics look_at(const Dataset& data, bool training);
  void check_format(const SampleFormat& format) const;
  void settle_length();
};

/// Refuses data that `prepare` made with another tokenizer than the model's. It is for one rank.
void check_tokenizers(const Experiment& experiment);

/// Refuses files that hold labels, masks, pairs or weights which the experiment would not read, unless its
/// config says to leave them. The ranks share the files out.
void refuse_unread_data(const Experiment& experiment, DataSplit split);

}  // namespace lockstep
