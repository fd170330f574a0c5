#include <algorithm>
#include <array>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/schema/documents.h>

namespace lockstep {
namespace {

struct Starter {
  std::string_view family;
  std::string_view prepare;  ///< The command that makes its data.
  std::string_view keys;
};

constexpr std::array kStarters{
    Starter{"llama", "lockstep prepare text book.txt -o train.h5 --eval-output val.h5", R"(
model: {model_type: llama, vocab_size: 256, max_position_embeddings: 128, hidden_size: 128, intermediate_size: 352,
        num_hidden_layers: 4, num_attention_heads: 4}
data: {train: train.h5, eval: val.h5, seq_len: 128}
train: {steps: 1000, batch_size: 16, eval_every: 250}
optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 50, min_lr: 3e-4})"},
    Starter{"bert",
            "lockstep prepare sentences reviews.csv -o train.h5 --eval-output val.h5 --tokenizer bytes "
            "--label label",
            R"(
model: {model_type: bert, task: classification, num_labels: 2, vocab_size: 256, max_position_embeddings: 128,
        hidden_size: 128, intermediate_size: 512, num_hidden_layers: 2, num_attention_heads: 4}
data: {train: train.h5, eval: val.h5, seq_len: 128, truncate: true}
train: {epochs: 3, batch_size: 32, eval_every: 250}
optimizer: {type: adamw, lr: 5e-4, weight_decay: 0.01, clip_norm: 1.0}
schedule: {type: linear, warmup_steps: 50})"},
    Starter{"mlp", "lockstep prepare csv table.csv -o train.h5 --eval-output val.h5 --label label", R"(
model: {model_type: mlp, task: classification, num_labels: 10, hidden_sizes: [256, 128]}
data: {train: train.h5, eval: val.h5, standardize: true}
train: {epochs: 10, batch_size: 128, eval_every: 500}
optimizer: {type: adamw, lr: 2e-3, weight_decay: 0.01}
schedule: {type: one_cycle})"},
    Starter{"convnet", "lockstep prepare npy images.npy labels.npy -o train.h5 --eval-output val.h5", R"(
model: {model_type: convnet, task: classification, num_labels: 10, channels: [32, 64], hidden_sizes: [128]}
data: {train: train.h5, eval: val.h5, standardize: true, flip: true}
train: {epochs: 8, batch_size: 128, eval_every: 500}
optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.05}
schedule: {type: one_cycle})"},
};

constexpr std::string_view kStarterKeys = R"(
output: runs/{}
seed: 1
device: auto
precision: auto{}
parallel: {{tensor: 1, zero: 0}}
checkpoint: {{every: 500, keep: 3}})";

std::string commented(const Setting& value, const KeyNote& section, std::string_view indent) {
  const KeyNote* note = section.find(value.key);
  expect(note != nullptr, "a starter has known keys");
  std::string comment = note->key.meaning;
  if (note->options.size() > 1) {
    for (const std::string& option : note->options)
      comment += (option == note->options[0] ? ". One of " : ", ") + option;
  }
  return fmt::format("{:<32}# {}\n", fmt::format("{}{}: {} ", indent, value.key, to_yaml(value)), comment);
}

KeyNote keys_for(const Setting& section, const KeySurvey& survey) {
  KeyNote keys = *survey.config.find(section.key);
  if (const KeySurvey::Choice* choice = survey.choice_in(section.key)) {
    for (const KeySurvey::Variant& variant : choice->variants) {
      if (variant.own.name() == section.find(choice->selector)->text) keys.merge(variant.own);
    }
  }
  return keys;
}

}  // namespace

std::vector<std::string> starter_families() {
  std::vector<std::string> families(kStarters.size());
  std::ranges::transform(kStarters, families.begin(), &Starter::family);
  return families;
}

std::string starter_config(const KeySurvey& survey, std::string_view family, std::string_view schema_file) {
  const Starter& starter = *std::ranges::find(kStarters, family, &Starter::family);
  std::string text = fmt::format(
      "# yaml-language-server: $schema={}\n#\n# Make the data with\n#   {}\n"
      "# and give this file to `lockstep train`. `lockstep schema --markdown` lists all keys.\n",
      schema_file, starter.prepare);
  for (const Setting& entry : parse_yaml_tree(fmt::format(kStarterKeys, family, starter.keys), {}).children) {
    if (entry.kind != Setting::Kind::mapping) {
      text += commented(entry, survey.config, "");
      continue;
    }
    text += fmt::format("\n{}:\n", entry.key);
    const KeyNote keys = keys_for(entry, survey);
    for (const Setting& value : entry.children) text += commented(value, keys, "  ");
  }
  return text;
}

}  // namespace lockstep
