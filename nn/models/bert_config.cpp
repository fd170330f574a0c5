#include "bert_config.h"

#include <fmt/format.h>

#include "common_keys.h"

namespace lockstep {
namespace {

// With these, sentence-transformers pools and normalises as Lockstep does.
std::map<std::string, std::string> sentence_transformer_files(const BertConfig& c) {
  using enum TextPoolingKind;
  const char* normalise = R"(,
  {"idx": 2, "name": "2", "path": "2_Normalize", "type": "sentence_transformers.models.Normalize"})";
  return {{"modules.json", fmt::format(R"([
  {{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}},
  {{"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}}{}
]
)",
                                       c.normalises ? normalise : "")},
          {"1_Pooling/config.json",
           fmt::format(R"({{
  "word_embedding_dimension": {},
  "pooling_mode_mean_tokens": {},
  "pooling_mode_cls_token": {},
  "pooling_mode_max_tokens": {}
}}
)",
                       c.width, c.pooling == mean, c.pooling == first, c.pooling == max)}};
}

}  // namespace

BertConfig::BertConfig(const Settings& settings, BertFamily relative)
    : family(std::move(relative)),
      task(read_task(settings, {Task::masked_lm, Task::classification, Task::multi_label, Task::regression,
                                Task::embedding})) {
  if (task == Task::embedding) {
    pooling = settings.choice<TextPoolingKind>(
        about("pooling", "For embeddings: how a text's tokens become one vector"),
        {{"mean", TextPoolingKind::mean}, {"cls", TextPoolingKind::first}, {"max", TextPoolingKind::max}},
        pooling);
    normalises = settings.get_unrecorded<bool>(
        about("normalize", "For embeddings: whether that vector is scaled to length 1"), true);
    kept_width = settings.find<int64_t>(
        about("truncate_dim", "For embeddings: how many of its elements are then kept", "all"), kWidth);
  } else if (task != Task::masked_lm) {
    labels = read_label_count(settings, task);
  }
  vocabulary = settings.get<int64_t>(kVocabularyKey, family.vocabulary, kTableRows);
  positions = settings.get<int64_t>(kPositionsKey, 512, kTableRows);
  if (family.is_roberta) {
    // Resuming and adapters take this key to leave the function alone, so it cannot vary.
    if (settings.get<int64_t>("pad_token_id", 1) != 1)
      settings.refuse("pad_token_id", "RoBERTa's positions count from it, and only 1 is supported");
    first_position = 2;
    positions -= first_position;
    if (positions < 1) settings.refuse("max_position_embeddings", "RoBERTa does not use the first two");
    states_its_length = !settings.has("default_max_length");
  }
  token_types = settings.get<int64_t>(about("type_vocab_size", "The number of token types"), 2, kTableRows);
  width = settings.get<int64_t>(kWidthKey, 768, kWidth);
  layers = settings.get<int64_t>(kLayersKey, 12, kLayerCount);
  heads = static_cast<int>(settings.get<int64_t>(kHeadsKey, 12, kHeadCount));
  inner_width = settings.get<int64_t>(kInnerWidthKey, 3072, kWidth);
  activation = read_activation(settings, "hidden_act", ActivationKind::gelu_erf);
  hidden_dropout = settings.get<double>(
      about("hidden_dropout_prob", "Dropout after the embeddings and each sublayer"), 0.1, kProbability);
  attention_dropout = settings.get<double>(
      about("attention_probs_dropout_prob", "Dropout of the attention weights"), 0.1, kProbability);
  classifier_dropout =
      settings
          .find<double>(about("classifier_dropout", "Dropout before a classifier", "`hidden_dropout_prob`"),
                        kProbability)
          .value_or(hidden_dropout);
  norm_epsilon =
      settings.get<double>(about("layer_norm_eps", "Is added to the variance in each norm"), 1e-12, above(0));
  deviation = static_cast<float>(settings.get<double>(kDeviationKey, 0.02, at_least(0)));
  tied = settings.get<bool>(kTiedKey, true);

  if (settings.find<std::string>("position_embedding_type").value_or("absolute") != "absolute")
    settings.refuse("position_embedding_type", "only absolute positions are supported");
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    if (settings.find<bool>(key).value_or(false)) settings.refuse(key, "BERT runs only as an encoder");
  }
  settings.accept({"gradient_checkpointing", "num_labels", "pooling"});
  settings.check_unknown_outside_json();  // before a misspelt key's default is blamed for what follows
  check_heads(settings, "num_attention_heads", heads, "hidden_size", width);
}

ModelTraits BertConfig::traits() const {
  FolderConventions folders{
      .architecture = family.class_prefix + "ForSequenceClassification",
      .base_prefix = family.base + ".",
      .ignorable = {"embeddings.position_ids"},
      .heads = {family.is_roberta ? "lm_head." : "cls.", "classifier.", "pooler.", "qa_outputs."}};
  for (const char* head : {"ForMaskedLM", "ForSequenceClassification", "Model", "ForPreTraining"})
    folders.classes.push_back(family.class_prefix + head);
  if (task == Task::masked_lm) {
    folders.architecture = family.class_prefix + "ForMaskedLM";
    folders.copies[family.lm_head + ".decoder.bias"] = family.lm_head + ".bias";
    if (tied)
      folders.copies[family.lm_head + ".decoder.weight"] = family.base + ".embeddings.word_embeddings.weight";
  } else if (task == Task::embedding) {
    folders.architecture = family.class_prefix + "Model";
    folders.files = sentence_transformer_files(*this);
    if (states_its_length)
      folders.files["sentence_bert_config.json"] = fmt::format("{{\"max_seq_length\": {}}}\n", positions);
  }
  return {.task = task,
          .inputs = Inputs::tokens,
          .outputs = labels,
          .vocabulary = vocabulary,
          .token_types = token_types,
          .positions = positions,
          .positions_key = family.is_roberta ? "max_position_embeddings - 2" : "max_position_embeddings",
          .learned_positions = true,
          .unplaced_token = family.is_roberta ? std::optional(1) : std::nullopt,
          .folders = folders};
}

}  // namespace lockstep
