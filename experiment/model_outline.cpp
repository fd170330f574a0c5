#include <numeric>

#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/experiment/model_outline.h>
#include <lockstep/nn/models/families.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

// Training ignores these, but transformers will not load an export in which they are wrong.
void check_passed_on_keys(const Settings& settings, int64_t vocabulary) {
  settings.find<bool>("use_cache");
  settings.find<int64_t>("bos_token_id");
  if (settings.find<int64_t>("pad_token_id").value_or(0) >= vocabulary) {
    settings.refuse("pad_token_id", fmt::format("must be below vocab_size = {}", vocabulary));
  }
  const auto ends = settings.find<std::vector<int64_t>>("eos_token_id");
  if (ends && ends->size() == 1) settings.record<int64_t>("eos_token_id", ends->front());
}

// Folders in these two forms are widened as they are read.
void check_quantization(const Settings& settings) {
  if (!settings.has("quantization_config")) return;
  settings.accept({"quantization_config"});
  const Setting* method = settings.as_written("quantization_config")->find("quant_method");
  if (method == nullptr || (method->text != "mxfp4" && method->text != "fp8"))
    settings.refuse("quantization_config",
                    "quantized folders cannot be trained, but for those in mxfp4 or fp8");
}

void check_label_names(const Settings& settings) {
  if (!settings.has("id2label")) return;
  const Setting& labels = *settings.as_written("id2label");
  const auto is_named = [](const Setting& label) {
    return parse_integer(label.key) && label.kind == Setting::Kind::scalar;
  };
  if (labels.kind != Setting::Kind::mapping || !std::ranges::all_of(labels.children, is_named))
    settings.refuse("id2label", "must give each class's number a name, as in {0: cat, 1: dog}");
}

// Only a program's own model can fail these.
void check_traits(const Settings& settings, const ModelTraits& traits, const Blueprint& blueprint) {
  const auto needs = [&](bool holds, std::string_view what) {
    if (!holds) settings.refuse("model_type", fmt::format("that model must {}", what));
  };
  const bool is_language = traits.task == Task::causal_lm || traits.task == Task::masked_lm;
  const bool reads_tokens = traits.inputs == Inputs::tokens;
  needs(!blueprint.parameters.empty(), "declare a parameter");
  needs(!reads_tokens || traits.vocabulary > 0, "give its vocabulary in its traits");
  needs(!is_language || reads_tokens, "read tokens, as a language model");
  needs(traits.task != Task::autoencoder || !reads_tokens, "read numbers, as an autoencoder");
  needs(
      is_language || traits.task == Task::autoencoder || traits.task == Task::embedding || traits.outputs > 0,
      "give its number of outputs in its traits");
}

}  // namespace

std::unique_ptr<Model> build_model(const Settings& settings, Blueprint& blueprint) {
  std::unique_ptr<Model> model = build_model(settings, Scope(blueprint));
  if (!blueprint.frozen_models.empty())
    settings.refuse("model_type", "that model declares a FrozenModel, which only a loss may");
  return model;
}

std::unique_ptr<Model> build_model(const Settings& settings, const Scope& root) {
  register_built_in_models();
  const ModelBuilder& build =
      model_registry().choose(settings, about("model_type", "The family", "that of `from`"));
  for (const std::string_view key : kInertModelKeys) settings.accept({key});
  check_quantization(settings);
  check_label_names(settings);
  std::unique_ptr<Model> model = build(settings, root);
  const ModelTraits& traits = model->traits();
  check_traits(settings, traits, root.blueprint());
  if (traits.inputs == Inputs::tokens) {
    check_passed_on_keys(settings, traits.vocabulary);
  } else if (settings.has("input_shape")) {
    read_input_shape(settings, root, traits.inputs);
  }
  settings.check_unknown_outside_json();
  return model;
}

ModelOutline::ModelOutline(const Model& model, const Blueprint& blueprint, const Settings& settings)
    : traits(model.traits()),
      tensors(logical_tensors(blueprint.parameters)),
      input_shape(blueprint.input_shape),
      is_tensor_parallel(
          std::ranges::any_of(blueprint.parameters, &Placement::is_sharded, &ParameterSpec::placement)) {
  if (const auto& lora = blueprint.options.tuning.lora) adapter = lora->from;
  if (traits.folders.architecture.empty())
    traits.folders.architecture = settings.require<std::string>("model_type");
}

int64_t ModelOutline::parameters(bool only_trained) const {
  int64_t count = 0;
  for (const LogicalTensor& tensor : tensors)
    count += tensor.is_statistic || (only_trained && tensor.is_frozen) ? 0 : element_count(tensor.shape);
  return count;
}

int64_t ModelOutline::experts() const {
  int64_t common = 0;
  for (const LogicalTensor& tensor : tensors)
    common = std::gcd(common, tensor.is_stack ? tensor.shape[0] : 0);
  return common;
}

ModelOutline outline_model(const Settings& settings, const Tuning& tuning) {
  Blueprint blueprint{.options = {.tuning = tuning}};
  return {*build_model(settings, blueprint), blueprint, settings};
}

}  // namespace lockstep
