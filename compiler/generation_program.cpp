#include <lockstep/compiler/generation_program.h>
#include <lockstep/compiler/passes.h>
#include <lockstep/compiler/pipeline_split.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/verify/memory.h>
#include <lockstep/distributed/placement/propagation.h>
#include <lockstep/experiment/model_outline.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/trial.h>

namespace lockstep {
namespace {

LayerOptions generating_layers(const GenerationProgram::Options& options) {
  return {.precision = options.precision,
          .tuning = {.freeze = {"*"}, .quantization = options.quantization, .quantizes_tables = true}};
}

const LanguageModel& language_model(const Model& model, const Settings& settings) {
  const auto* found = dynamic_cast<const LanguageModel*>(&model);
  if (found == nullptr) settings.refuse("model_type", "only a LanguageModel can generate");
  return *found;
}

GenerationProgram::Pass declare_pass(StateTable& states, int64_t tokens, int slots) {
  return {static_cast<size_t>(tokens),
          states.add("tokens", {DType::i32, {GenerationProgram::Pass::kFields * tokens + slots}})};
}

Tensor record_hidden(const LanguageModel& model, Recording& recording, const GenerationProgram::Pass& pass,
                     const GenerationProgram::Options& options) {
  const auto field = [&, tokens = narrow<int64_t>(pass.tokens)](int64_t index) {
    return Tensor(recording.graph, pass.input.part(index * tokens, {1, tokens}));
  };
  recording.sequences = {field(1), options.slots, options.capacity};
  recording.positions = field(2);
  if (options.capacity > model.traits().short_length.value_or(INT64_MAX)) recording.is_long = field(3);
  return model.hidden({.inputs = field(0)});
}

struct GenerationTrial : Trial {
  GenerationTrial(const Settings& settings, const GenerationProgram::Options& options, int64_t tokens)
      : Trial(generating_layers(options)) {
    model = build_model(settings, blueprint);
    sizes = {tokens};
    only_result =
        record_hidden(language_model(*model, settings), recording.emplace(blueprint, states, constants),
                      declare_pass(states, tokens, options.slots), options);
  }
};

void check_that_layers_keep_state(const Settings& model, const GenerationProgram::Options& options) {
  try {
    check_independence(GenerationTrial(model, options, 61), GenerationTrial(model, options, 67),
                       MeshAxis::context, "the tokens");
  } catch (const Misplaced& misplaced) {
    misplaced.refuse(
        "but has no cache, so the model cannot generate\nOnly SelfAttention and the recurrent layers may mix "
        "tokens, and only they and PositionEmbedding know their positions.");
  }
}

}  // namespace

std::vector<ParameterSpec> GenerationProgram::parameters(const Settings& model, const Options& options) {
  Blueprint blueprint{.options = generating_layers(options)};
  build_model(model, blueprint);
  return blueprint.parameters;
}

GenerationProgram::GenerationProgram(const Settings& model, const Options& options, const Target& target) {
  check_that_layers_keep_state(model, options);
  StateTable states;
  Blueprint blueprint{.options = generating_layers(options)};
  const std::unique_ptr<Model> built = build_model(model, blueprint);
  const LanguageModel& network = language_model(*built, model);
  vocabulary = network.traits().vocabulary;
  short_length = network.traits().short_length;

  const int64_t prompt_tokens = std::min<int64_t>(target.kind == DeviceKind::cuda ? 512 : 64,
                                                  int64_t{options.slots} * options.capacity);
  passes = {declare_pass(states, options.slots, options.slots)};
  if (prompt_tokens > options.slots) passes.push_back(declare_pass(states, prompt_tokens, options.slots));
  for (const Pass& pass : passes) {
    Recording recording(blueprint, states, constants);
    const auto tokens = narrow<int32_t>(pass.tokens);
    const Tensor hidden = record_hidden(network, recording, pass, options);
    const Tensor last =
        embed(hidden.part(0, {tokens, hidden.spec().columns()}),
              {recording.graph, pass.input.part(Pass::kFields * tokens, {options.slots})}, {0, tokens});
    const Tensor result = network.head().own_logits(last);
    if (logits.state < 0) logits = states.add("logits", result.spec());
    copy_into({recording.graph, logits}, result);

    PassContext context;
    Graph graph = model_passes(std::move(recording.graph), context);
    const PipelineSplit split(graph, blueprint.parameters, 1);
    if (!weights) {
      weights = WeightLayout::of(blueprint.parameters, split.uses_on(context.mesh.pipeline),
                                 WeightLayout::Use::generation, {options.precision}, context.mesh, states);
    }
    context.weights = &*weights;
    context.chunk = split.chunks[0];
    graph = section_passes(chunk_passes(std::move(graph), context), context);
    add_section(program, std::move(graph), fmt::format("a pass of {} tokens", tokens), target);
  }
  program.states = states.states();
  plan_memory(program);
  for (int section = 0; section < std::ssize(passes); ++section) verify_memory(program, {{section}});
}

}  // namespace lockstep
