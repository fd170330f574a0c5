#include <algorithm>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/experiment/experiment.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

class UnreadCheck {
 public:
  UnreadCheck(const Experiment& experiment, const DatasetChoice& choice, std::string path)
      : data_(experiment.config.data),
        choice_(choice),
        path_(std::move(path)),
        task_(experiment.model.traits.task),
        is_task_chosen_(experiment.config.model.is_set_by_user("task")),
        needs_(experiment.needs),
        kind_(experiment.needs.inputs),
        has_loss_(experiment.purpose != Purpose::predict),
        inputs_(are_arrays(kind_) ? data_.array_inputs() : choice.inputs),
        contents_(survey_file(path_, inputs_)) {}

  void run() const {
    for (const FileContents::Neighbour& dataset : contents_.neighbours) {
      const std::string advice = is_accounted_for(dataset.name) ? "" : advice_for(dataset);
      if (advice.empty()) continue;
      fail(Category::data,
           "{} has the dataset /{}, which the task {} would not read\n{}\nTo do without it, set "
           "`data.ignore: {}`.",
           path_, dataset.name, name_of(task_), advice, dataset.name);
    }
    if (task_ != Task::causal_lm || !has_loss_ || is_mask_settled() || choice_.targets) return;
    if (const std::optional<int64_t> padding = apparent_padding_in(path_, inputs_)) {
      fail(
          Category::data,
          "the rows of {} look padded with token {}, which the model would learn to predict\n"
          "Set data.mask to a dataset with 1 for tokens and 0 for padding, or to none if the rows are whole.",
          path_, *padding);
    }
  }

 private:
  bool is_accounted_for(const std::string& name) const {
    const auto is_it = [&](const std::optional<std::string>& given) {
      return given && std::filesystem::path(*given).relative_path() == name;
    };
    const TextOptions& texts = data_.texts;
    return is_it(inputs_) || std::ranges::any_of(data_.ignored, is_it) ||
           std::ranges::any_of(
               std::array{choice_.targets, choice_.mask, texts.attention_mask, texts.token_types, texts.pairs,
                          texts.pair_attention_mask, texts.negatives},
               is_it);
  }

  bool is_mask_settled() const { return choice_.mask || !choice_.prepared_mask || contents_.records_mask; }

  bool has(std::string_view name) const {
    return std::ranges::count(contents_.neighbours, name, &FileContents::Neighbour::name) > 0;
  }

  /// How to have it read, or nothing if it may be left.
  std::string advice_for(const FileContents::Neighbour& dataset) const {
    const std::string name = lower_case(std::filesystem::path(dataset.name).filename().string());
    if (is_one_of(name, {"sample_weight", "sample_weights", "weights"}) && has_loss_)
      return "All samples weigh the same. loss.class_weights weighs classes.";
    if (are_arrays(kind_)) return "";
    if (is_one_of(name, {"labels", "label", "targets", "target", "scores", "score"}) && has_loss_)
      return advice_for_labels(dataset);
    if (name == kPairsDataset && task_ != Task::embedding) {
      return "It would see only the first text of each pair. To give it both in one row, prepare the file "
             "with "
             "--second in place of --pair.";
    }
    if (name == kRejectedDataset && has_loss_ && !needs_.takes_preferences)
      return "It would learn only the chosen answers. To compare them with these, set `loss: {type: dpo}`.";
    if (name == kNegativesDataset && has_loss_ && !needs_.takes_negatives && !data_.texts.negatives)
      return "Only the loss info_nce takes hard negatives.";
    if (!dataset.is_shaped_alike) return "";
    const auto key_for = [&](std::string_view key) {
      return fmt::format("Set `data.{}: {}`.", key, dataset.name);
    };
    const bool marks_padding = is_one_of(name, {"attention_mask", "input_mask"});
    if (task_ == Task::causal_lm) {
      const bool marks_loss =
          is_one_of(name, {"mask", "loss_mask", "label_mask", "completion_mask", "assistant_masks"});
      return has_loss_ && !is_mask_settled() && (marks_loss || (marks_padding && !choice_.targets))
                 ? key_for("mask")
                 : "";
    }
    if ((marks_padding || name == "mask") && !data_.texts.attention_mask && !has("attention_mask"))
      return key_for("attention_mask");
    if (is_one_of(name, {kTokenTypesDataset, "segment_ids"}) && !data_.texts.token_types &&
        !has(kTokenTypesDataset))
      return key_for("token_types");
    return "";
  }

  std::string advice_for_labels(const FileContents::Neighbour& dataset) const {
    if (choice_.targets || choice_.declines_targets) return "";
    if (kind_ == DataNeeds::Inputs::text_pair) {
      return "Every pair would count as a match, whatever its label. Keep only the pairs that match, or "
             "train a "
             "reranker: prepare the file with --second in place of --pair, and set `model.num_labels: 1`.";
    }
    if (task_ != Task::causal_lm && task_ != Task::masked_lm) return "";
    if (dataset.is_shaped_alike) return fmt::format("Set `data.targets: {}`.", dataset.name);
    if (task_ == Task::causal_lm)
      return "This model predicts the next token, and an encoder such as BERT a label.";
    return is_task_chosen_
               ? ""
               : "For a classifier, set model.num_labels. For numbers, set `model.task: regression`.";
  }

  const DataConfig& data_;
  const DatasetChoice& choice_;
  std::string path_;
  Task task_;
  bool is_task_chosen_;
  const DataNeeds& needs_;
  DataNeeds::Inputs kind_;
  bool has_loss_;
  std::string inputs_;
  FileContents contents_;
};

}  // namespace

void refuse_unread_data(const Experiment& experiment, DataSplit split) {
  const DataConfig& data = experiment.config.data;
  const auto check = [&](const DatasetChoice& choice, const std::vector<std::string>& patterns) {
    const std::vector<std::string> paths = expand_patterns(patterns);
    for (size_t i = 0; i < paths.size(); ++i) {
      activity::beat();
      if (i == 0 || data.team.has_task(i, paths.size())) UnreadCheck(experiment, choice, paths[i]).run();
    }
  };
  check(data, data.files(split));
  if (split == DataSplit::eval) return;
  for (const SourceConfig& source : data.mixture) check(source, source.files);
}

}  // namespace lockstep
