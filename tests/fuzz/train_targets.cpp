// Checkpoints' manifests and model.cbor, the names of stored rectangles, run configs, and a model folder's
// config.json.

#include <sstream>

#include <xxhash.h>

#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/nn/models/gpt2_config.h>
#include <lockstep/nn/models/llama_config.h>
#include <lockstep/train/checkpoint/manifest.h>

#include "targets.h"

namespace lockstep {
namespace {

// The input is what follows the checksum's line, which no mutation could keep right.
void read_manifest(std::string_view input) {
  const std::optional<Manifest> manifest = Manifest::parse(
      fmt::format("{{\"checksum\": \"{:016x}\",\n{}", XXH3_64bits(input.data(), input.size()), input),
      "step-5");
  if (!manifest) fail(Category::io, "the manifest is damaged");
  manifest->to_json();
}

std::string manifest_seed() {
  const Manifest manifest{
      .train_state = {.step = 5,
                      .position = 150,
                      .update = {.loss_scale = 65536, .updates = 123},
                      .eval_loss = 2.5},
      .identity = {.config = {{"seed", "3"}}, .train_data = {11, 6, {352469155, 0}}, .eval_data = 913638250},
      .shards = {{11080, 0x5f15b943002716c8}},
      .metadata = FileDigest{700, 0x2716c8}};
  const std::string text = manifest.to_json();
  return text.substr(text.find('\n') + 1);
}

void read_model_metadata(std::string_view input) {
  const ModelMetadata metadata = ModelMetadata::parse(input, ModelMetadata::kFileName);
  for (const auto* files : {&metadata.tokenizer.contents, &metadata.side_files}) {
    for (const auto& [name, bytes] : *files)
      expect(name.find('/') == std::string::npos, "an export writes only into its own folder");
  }
  const std::string bytes = metadata.to_bytes();
  expect(ModelMetadata::parse(bytes, ModelMetadata::kFileName).to_bytes() == bytes, "saving loses nothing");
}

std::string model_metadata_seed() {
  return ModelMetadata{.config = R"({"model_type": "llama"})",
                       .generation = "{}",
                       .tuning = "{}",
                       .tokenizer = {{{"tokenizer.json", "{}"}, {"../a", "b"}}, "llama"},
                       .side_files = {{"preprocessor_config.json", "{}"}, {"../a", "b"}},
                       .classes = {"cat", "dog"},
                       .base = "/models/base",
                       .seed = uint64_t{1} << 40,
                       .frozen_fingerprint = "5f15b943",
                       .carried_fingerprint = "2716c8"}
      .to_bytes();
}

void read_block_name(std::string_view input) {
  const std::optional<RectangleName> name = RectangleName::parse(std::string(input));
  if (!name) fail(Category::io, "this is no block's name");
  expect(name->to_string() == input, "a block has one name");
}

// Each line after a form feed is an override.
void read_run_config(std::string_view input) {
  std::istringstream stream{std::string(input)};
  std::string text;
  std::getline(stream, text, '\f');
  std::vector<std::string> overrides;
  for (std::string line; std::getline(stream, line);) overrides.push_back(line);
  to_yaml(read_config(parse_yaml(text, "run.yaml", overrides)).settings);
}

constexpr const char* kEverySection = R"(output: ~/runs/demo
seed: 0x10
device: cpu
precision: bf16
model: {model_type: llama, hidden_size: 384}
data: {train: [a.h5, "b-*.h5"], eval: c.h5, targets: y, targets_shifted: no, seq_len: 256, document_end: 0}
train: {steps: 1e5, batch_size: 32, eval_every: 1_000, recompute: full, time_limit: 3h50m}
optimizer: {type: AdamW, lr: 1e-4, betas: [0.8, 0.95], eps: 1e-6, weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: wsd, warmup_steps: 100, min_lr: 3e-5, cooldown_steps: 50}
parallel: {tensor: 2, pipeline: 2, interleave: 2, zero: 1, sequence: true, bucket_size: 1.5MiB}
finetune: {freeze: [mlp], lora: {r: 8, alpha: 16, targets: q_proj}, quantize: q4_0}
checkpoint: {every: 500, keep: 2}
faults: {timeout: 90, on_nonfinite: stop}
cuda: {graphs: off, reserve: 2GB}
)";

constexpr const char* kAliasesAndMixture = R"(---
common: &common {weight: 1, mask: none}
output: !!str >-
  runs/a
data:
  mixture:
    web: {<<: *common, files: &web 'web.h5'}  # A comment.
    chat:
      <<: [*common]
      files:
        - *web
train: {steps: 10, batch_size: 4}
)";

constexpr const char* kOnlyOverrides =
    "train: {epochs: 1}\foutput='a b'\ndata.train=[a.h5, b.h5]\ntrain={steps: 2, batch_size: 4}\nseed=null\n"
    "model.rope_scaling.factor=2";

void read_config_json(std::string_view input) {
  const Settings model = Settings().section("model");
  model.inherit(Settings::from_json(input, "config.json"));
  using Family = LlamaConfig (*)(const Settings&);
  const auto family = model.choice<Family>("model_type", {{"gpt2", nullptr},
                                                          {"llama", LlamaConfig::llama},
                                                          {"mistral", LlamaConfig::mistral},
                                                          {"qwen2", LlamaConfig::qwen2},
                                                          {"qwen3", LlamaConfig::qwen3}});
  family != nullptr ? family(model).traits() : Gpt2Config(model).traits();
  to_yaml(model);
  model.to_json();
}

constexpr const char* kGpt2Json = R"({"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12,
"n_inner": null, "n_positions": 1024, "vocab_size": 50257, "activation_function": "gelu_new",
"attn_pdrop": 0.1, "initializer_range": 0.02, "task_specific_params": {"text-generation": {"do_sample": true}}})";

constexpr const char* kLlamaJson = R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"],
"hidden_size": 2048, "head_dim": 64, "num_attention_heads": 32, "num_key_value_heads": 8,
"rms_norm_eps": 1e-05, "tie_word_embeddings": true, "rope_theta": 500000.0,
"rope_scaling": {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0,
"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}})";

}  // namespace

std::vector<FuzzTarget> train_targets() {
  return {
      {"manifest", read_manifest, {manifest_seed()}, {R"("version": 2})"}},
      {"model_cbor",
       read_model_metadata,
       {model_metadata_seed()},
       {"\xA0", model_metadata_seed().substr(0, 50)}},
      {"block_name", read_block_name, {"first_moment/model.norm.weight@128,0"}, {"weight/a@01,2"}},
      {"config",
       read_run_config,
       {kEverySection, kAliasesAndMixture, kOnlyOverrides},
       {"a: &a [x, x, x]\nb: &b [*a, *a, *a]\nc: [*b, *b, *b]\n", "trian:\n\tsteps: 1,5\n"}},
      {"config_json", read_config_json, {kGpt2Json, kLlamaJson}, {"[[1e999]]"}},
  };
}

}  // namespace lockstep
