#include <algorithm>
#include <cmath>

#include <fnmatch.h>

#include <lockstep/core/base/error.h>
#include <lockstep/nn/parameter.h>
#include <lockstep/nn/tuning.h>

namespace lockstep {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  const std::string parts = pattern.ends_with('.') ? pattern : pattern + ".";
  return fnmatch(("*." + parts + "*").c_str(), ("." + name + ".").c_str(), 0) == 0;
}

std::optional<std::string> first_unmatched(const std::vector<std::string>& patterns,
                                           const std::vector<std::string>& among) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(among, [&](const std::string& name) { return matches(pattern, name); }))
      return pattern;
  }
  return std::nullopt;
}

// Experts have one layer for what dense MLPs call gate_proj and up_proj, and it goes by those names too. The
// numbered ones are those in Mixtral's files.
std::vector<std::string> with_other_names(std::vector<std::string> layers) {
  for (size_t i = 0, count = layers.size(); i < count; ++i) {
    const std::string experts = layers[i].substr(0, layers[i].rfind('.'));
    if (layers[i].ends_with(".experts.down_proj")) layers.push_back(experts + ".w2");
    if (!layers[i].ends_with(".experts.gate_up_proj")) continue;
    for (const char* name : {".gate_proj", ".up_proj", ".w1", ".w3"}) layers.push_back(experts + name);
  }
  return layers;
}

}  // namespace

bool any_matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, name); });
}

std::vector<std::string> read_patterns(const Settings& settings, const Key& key) {
  return settings.find<std::vector<std::string>>(key).value_or(std::vector<std::string>());
}

void check_patterns(const Settings& settings, const char* key, std::span<const LogicalTensor> tensors) {
  std::vector<std::string> names(tensors.size());
  std::ranges::transform(tensors, names.begin(), &LogicalTensor::name);
  if (const auto pattern = first_unmatched(read_patterns(settings, key), names)) {
    settings.refuse(key, fmt::format("'{}' matches no tensor of the model. Names look like {}", *pattern,
                                     names[names.size() / 2]));
  }
}

Tuning Tuning::read(const Settings& settings) {
  Tuning tuning{
      read_patterns(settings, about("freeze", "Patterns of tensors that are not trained")),
      read_patterns(
          settings,
          about("trainable", "Patterns of the only tensors that are, besides adapters. `freeze` wins"))};
  if (settings.has("trainable") && tuning.trainable.empty() && !settings.has("lora"))
    settings.refuse("trainable", "that leaves nothing to train");
  const Settings lora =
      settings.section(about("lora", "Gives linear layers LoRA adapters, and freezes all else"));
  const std::optional<int64_t> rank =
      lora.find<int64_t>(about({"rank", "r"}, "Of each adapter", "required"), at_least(1).at_most(4096));
  const std::optional<double> alpha = lora.find<double>(
      about({"alpha", "lora_alpha"}, "The update is scaled by alpha / rank", "twice the rank"),
      above(0).at_most(1e6));
  std::vector<std::string> targets =
      read_patterns(lora, about({"targets", "target_modules"}, "Patterns of the layers that get one",
                                "all linear layers of the blocks"));
  const double dropout =
      lora.get_unrecorded<double>(about({"dropout", "lora_dropout"},
                                        "Of each adapter's input. Layers that share an input share its mask"),
                                  0, at_least(0).below(1));
  const std::optional<std::string> from = lora.find<std::string>(may_change(
      "from", "A PEFT folder with an adapter of model.from to train further. It gives the other keys"));
  if (!rank && settings.has("lora")) {
    lora.check_unknown();
    lora.refuse_missing("rank", "16 is usual.");
  }
  if (rank) {
    if (std::ranges::count(targets, "all-linear") > 0) targets.clear();
    tuning.lora = {*rank, alpha.value_or(2.0 * static_cast<double>(*rank)), targets, dropout,
                   from.value_or("")};
    lora.record<double>("alpha", tuning.lora->alpha);
  }
  const Key quantize =
      about("quantize",
            "Holds the blocks' frozen linear layers in GGUF's blocks of 32, at 8.5 or 4.5 bits a weight");
  if (settings.find<std::string>(quantize)) {
    using Choice = std::optional<Quantization>;
    tuning.quantization = settings.choice<Choice>(
        quantize, {{"none", {}}, {"q8_0", Quantization::q8_0}, {"q4_0", Quantization::q4_0}});
  }
  return tuning;
}

void Tuning::check(std::span<const LogicalTensor> tensors, const Settings& settings) const {
  check_patterns(settings, "freeze", tensors);
  check_patterns(settings, "trainable", tensors);
  if (const auto pattern =
          lora ? first_unmatched(lora->targets, with_other_names(adapted_layers(tensors))) : std::nullopt) {
    settings.section("lora").refuse({"targets", "target_modules"},
                                    fmt::format("'{}' matches no linear layer in the blocks. Name layers and "
                                                "not tensors, such as q_proj, mlp or GPT-2's c_attn",
                                                *pattern));
  }
  if (lora && adapted_layers(tensors).empty())
    settings.refuse("lora", "this model has no layer that can take an adapter");
  if (quantization && std::ranges::none_of(tensors, &LogicalTensor::is_quantized)) {
    settings.refuse(
        "quantize",
        fmt::format("it is for frozen linear layers with a multiple of {} inputs, and there is none",
                    kBlockWeights));
  }
}

bool Tuning::freezes(const std::string& tensor) const {
  if (any_matches(freeze, tensor)) return true;
  return (lora || !trainable.empty()) && !is_adapter(tensor) && !any_matches(trainable, tensor);
}

bool Tuning::adapts(const std::string& layer) const {
  const auto is_target = [&](const std::string& name) { return any_matches(lora->targets, name); };
  return lora && (lora->targets.empty() || std::ranges::any_of(with_other_names({layer}), is_target));
}

Init lora_down_init(int64_t inputs) {
  return {.deviation = 1 / std::sqrt(3 * static_cast<float>(inputs))};
}

std::vector<std::string> adapted_layers(std::span<const LogicalTensor> tensors) {
  std::vector<std::string> layers;
  for (const LogicalTensor& tensor : tensors) {
    if (tensor.name.ends_with(kLoraDown))
      layers.push_back(tensor.name.substr(0, tensor.name.size() - kLoraDown.size()));
  }
  return layers;
}

}  // namespace lockstep
