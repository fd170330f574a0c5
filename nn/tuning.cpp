#include <algorithm>

#include <fnmatch.h>

#include <lockstep/nn/parameter.h>
#include <lockstep/nn/tuning.h>

namespace lockstep {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  const std::string parts = pattern.ends_with('.') ? pattern : pattern + ".";
  return fnmatch(("*." + parts + "*").c_str(), ("." + name + ".").c_str(), 0) == 0;
}

bool any_matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, name); });
}

std::vector<std::string> read_patterns(const Settings& settings, const char* key) {
  return settings.find<std::vector<std::string>>(key).value_or(std::vector<std::string>());
}

}  // namespace

Tuning Tuning::read(const Settings& settings) {
  Tuning tuning{read_patterns(settings, "freeze"), read_patterns(settings, "trainable")};
  const Settings lora = settings.section("lora");
  const std::optional<int64_t> rank = lora.find<int64_t>({"rank", "r"}, at_least(1).at_most(4096));
  const std::optional<double> alpha = lora.find<double>({"alpha", "lora_alpha"}, above(0).at_most(1e6));
  std::vector<std::string> targets =
      lora.find<std::vector<std::string>>({"targets", "target_modules"}).value_or(std::vector<std::string>());
  if (!rank && (alpha || !targets.empty())) lora.refuse_missing("rank", "16 is usual.");
  if (rank) {
    std::erase(targets, "all-linear");
    tuning.lora = {*rank, alpha.value_or(2.0 * static_cast<double>(*rank)), targets};
    lora.record<double>("alpha", tuning.lora->alpha);
  }
  if (settings.find<std::string>("quantize")) {
    using Choice = std::optional<Quantization>;
    tuning.quantization = settings.choice<Choice>(
        "quantize", {{"none", {}}, {"q8_0", Quantization::q8_0}, {"q4_0", Quantization::q4_0}});
  }
  return tuning;
}

void Tuning::check(std::span<const LogicalTensor> tensors, const Settings& settings) const {
  const auto require_matches = [&](const Settings& section, const Key& key,
                                   const std::vector<std::string>& patterns, std::string_view ending) {
    for (const std::string& pattern : patterns) {
      const auto is_match = [&](const LogicalTensor& tensor) {
        return tensor.name.ends_with(ending) && matches(pattern, tensor.name);
      };
      if (std::ranges::any_of(tensors, is_match)) continue;
      section.refuse(key, fmt::format("'{}' matches no {} of the model. Names look like {}", pattern,
                                      ending.empty() ? "tensor" : "linear layer in the blocks",
                                      tensors[tensors.size() / 2].name));
    }
  };
  require_matches(settings, "freeze", freeze, "");
  require_matches(settings, "trainable", trainable, "");
  if (lora)
    require_matches(settings.section("lora"), {"targets", "target_modules"}, lora->targets, kLoraDown);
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
  return lora && (lora->targets.empty() || any_matches(lora->targets, layer));
}

}  // namespace lockstep
