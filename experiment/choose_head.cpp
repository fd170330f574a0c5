#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/notes.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/model_record.h>
#include <lockstep/experiment/model_outline.h>
#include <lockstep/experiment/open_data.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

struct Head {
  Task task;
  int64_t outputs;
};

/// The head that the config and its folder give, and what the data may change of it.
class HeadChoice {
 public:
  HeadChoice(const Config& config, DataSplit split)
      : config_(config), files_(config.data.files(split)), labels_(config.data.labels().dataset) {
    keys_.inherit(config.model);
    inherit_from_folder(keys_);
    Blueprint blueprint{.options = {.shape_of_data = std::bind_front(sample_shape, config.data, split)}};
    const ModelTraits model = build_model(keys_, blueprint)->traits();
    head_ = {model.task, model.outputs};
    ModelRecord record = ModelRecord::of(keys_, "");
    record.forget_other_head(model);
    known_ = record.classes.list;
  }

  const Head& given() const { return head_; }

  Head for_training() const {
    if (head_.task == Task::causal_lm || head_.task == Task::autoencoder) return head_;
    if (head_.outputs == 0 && config_.data.ignores_labels()) return head_;
    const std::vector<std::string> names = classes_in_files(files_, labels_).list;
    if (!names.empty()) return for_named_classes(names);
    if (head_.outputs == 1) return for_one_output();
    if (head_.task != Task::classification || known_.empty() || !is_count_open()) return head_;
    // Labels that leave out the upper half of a head's classes are not those classes.
    const double half = static_cast<double>(head_.outputs) / 2;
    const std::optional<LabelRange> range = label_range_in(files_, labels_, half + offset());
    if (!range || !range->is_whole || range->highest - offset() + 1 > half || range->lowest < offset())
      return head_;
    return {head_.task, std::max<int64_t>(static_cast<int64_t>(range->highest - offset()) + 1, 2)};
  }

  // transformers saves a reranker and a regressor alike, so only the labels tell them apart.
  Head for_one_output() const {
    if (head_.outputs != 1 || keys_.has("task") || keys_.has("problem_type") || config_.loss.has("type") ||
        !offers(Task::classification) || !offers(Task::regression))
      return head_;
    const std::optional<LabelRange> range = label_range_in(files_, labels_, 1);
    if (!range) return head_;
    const bool is_cross_encoder =
        keys_.has({"sentence_transformers", "sbert_ce_default_activation_function"});
    if (range->lowest >= 0 && range->highest <= 1 && (range->is_whole || is_cross_encoder))
      return {Task::classification, 1};
    return {range->is_whole ? head_.task : Task::regression, 1};
  }

 private:
  Head for_named_classes(const std::vector<std::string>& names) const {
    if (has_all_names(known_, names)) return head_;
    Head head = head_;
    if (head.task != Task::classification && head.task != Task::multi_label) {
      if (keys_.is_set_by_user("task") || keys_.is_set_by_user("problem_type") ||
          !offers(Task::classification) || (head.task == Task::regression && config_.loss.has("type")))
        return head;
      head.task = Task::classification;
    }
    const bool is_binary = head.outputs == 1 && names.size() <= 2;
    if (is_count_open() && !is_binary) head.outputs = std::max<int64_t>(std::ssize(names), 2);
    return head;
  }

  bool is_count_open() const {
    return !keys_.is_set_by_user("num_labels") && !keys_.is_set_by_user("id2label");
  }
  double offset() const { return static_cast<double>(config_.data.label_offset); }

  bool offers(Task task) const {
    const KeyNote* note = keys_.notes().find("task");
    return note != nullptr && std::ranges::count(note->options, name_of(task)) > 0;
  }

  const Config& config_;
  std::vector<std::string> files_;
  std::string labels_;
  Settings keys_;  // A copy of the section, so that this trial leaves no answer in the resolved config.
  Head head_{};
  std::vector<std::string> known_;
};

std::optional<HeadChoice> try_model(const Config& config, DataSplit split) {
  try {
    return HeadChoice(config, split);
  } catch (const Error&) {
    return std::nullopt;  // the section itself fails likewise, and names its keys in full
  }
}

}  // namespace

void choose_head(const Config& config, DataSplit split) {
  const std::optional<HeadChoice> choice = try_model(config, split);
  if (!choice) return;
  const Head head = split == DataSplit::train ? choice->for_training() : choice->for_one_output();
  if (head.task == choice->given().task && head.outputs == choice->given().outputs) return;
  const nlohmann::json keys{{"task", name_of(head.task)}, {"num_labels", head.outputs}};
  config.model.inherit(Settings::from_json(keys.dump(), "the labels of the data"));
}

}  // namespace lockstep
