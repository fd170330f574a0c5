#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/memory_planner.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/core/verify/memory.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/tools/generate/decoder.h>
#include <lockstep/train/routes/route_check.h>
#include <lockstep/train/weights.h>

namespace lockstep {

Decoder::Decoder(const Settings& model, const BlockSource& weights, const Options& options,
                 const World& world, const Backend& backend)
    : options_(options),
      blueprint_{.options = {.precision = options.precision,
                             .tuning = {.freeze = {"*"}, .quantization = options.quantization}}},
      built_(build_model(model, blueprint_)),
      model_(dynamic_cast<const LanguageModel*>(built_.get())) {
  if (model_ == nullptr) model.refuse("model_type", "only a LanguageModel can generate");
  for (const ParameterSpec& spec : blueprint_.parameters)
    weights_.emplace_back(spec, options.precision, states_);
  Device& device = *backend.device;
  const bool is_gpu = device.target().kind == DeviceKind::cuda;
  add_pass(options.slots, device.target());
  const int64_t prompt_tokens =
      std::min<int64_t>(is_gpu ? 512 : 64, int64_t{options.slots} * options.capacity);
  if (prompt_tokens > options.slots) add_pass(prompt_tokens, device.target());
  program_.states = states_.states();
  plan_memory(program_);
  for (int section = 0; section < std::ssize(passes_); ++section) verify_memory(program_, {{section}});

  if (const size_t available = backend.available_bytes(); program_.arena_bytes > available) {
    fail(Category::memory,
         "the model and its cache need {}, and {} has {}\nLower --batch-size or --max-tokens, or use "
         "--quantize or --precision bf16.",
         format_size(program_.arena_bytes), is_gpu ? "the GPU" : "the host", format_size(available));
  }
  check_routes(program_, world, backend);
  executor_.emplace(program_, device, nullptr, /*capture=*/true);
  fill_constants(*executor_, constants_);
  for (const FrozenWeight& weight : weights_) fill_weight(*executor_, weight, weights);
  host_input_ = device.allocate_staging(passes_.back().input.spec.bytes());
  host_logits_ = device.allocate_staging(logits_->spec.bytes());
}

void Decoder::add_pass(int64_t tokens, const Target& target) {
  const StateRef input = states_.add("tokens", {DType::i32, {3 * tokens + options_.slots}});
  Graph graph;
  const auto field = [&](int64_t index) { return Tensor(graph, input.part(index * tokens, {1, tokens})); };
  Recording& recording = blueprint_.recording;
  recording = {.graph = &graph,
               .positions = field(2),
               .cache = Recording::Cache{field(1), options_.slots, options_.capacity},
               .states = &states_,
               .constants = &constants_};
  for (const FrozenWeight& weight : weights_) recording.parameters.emplace_back(graph, weight.state);

  const Tensor hidden = model_->hidden({.inputs = field(0)});
  const Tensor last = embed(hidden.part(0, {tokens, hidden.spec().columns()}),
                            {graph, input.part(3 * tokens, {options_.slots})}, {0, narrow<int32_t>(tokens)});
  const Tensor logits = model_->head().own_logits(last);
  if (!logits_) logits_ = states_.add("logits", logits.spec());
  copy_into({graph, *logits_}, logits);
  graph = fuse_residual_norms(std::move(graph));
  program_.sections.push_back(lower(graph, fmt::format("a pass of {} tokens", tokens), target));
  passes_.push_back({static_cast<size_t>(tokens), input});
}

void Decoder::run(std::span<const Token> tokens) {
  expect(tokens.size() <= most_tokens(), "the tokens fit one pass");
  const int section = tokens.size() <= passes_[0].tokens ? 0 : 1;
  const auto& [size, input] = passes_[section];
  auto* words = reinterpret_cast<int32_t*>(host_input_.get());
  std::fill_n(words + 3 * size, options_.slots, 0);
  for (size_t i = 0; i < size; ++i) {
    const Token token = i < tokens.size() ? tokens[i] : Token();
    words[i] = token.id;
    words[size + i] = token.slot;
    words[2 * size + i] = token.position;
    if (token.slot >= 0) words[3 * size + token.slot] = static_cast<int32_t>(i);
  }
  Device& device = executor_->device();
  device.copy(executor_->address_of(input), words, input.spec.bytes());
  executor_->run({section});
  device.copy(host_logits_.get(), executor_->address_of(*logits_), logits_->spec.bytes());
  executor_->drain();
}

std::span<const float> Decoder::logits(int slot) const {
  return {reinterpret_cast<const float*>(host_logits_.get()) + slot * logits_->spec.columns(),
          static_cast<size_t>(model_->traits().vocabulary)};
}

}  // namespace lockstep
