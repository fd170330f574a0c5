#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/kernels/ops/matmul/quantized.h>

namespace lockstep {

struct Init;
struct LogicalTensor;

/// Which weights are trained, and how the others are held: the config's section `finetune`.
///
/// A pattern matches a tensor if it matches some consecutive parts of its dotted name, with `*`, `?` and
/// `[0-3]` as in a shell. So `mlp`, `layers.1` and `*_proj.bias` all work, and `layers.1` does not match
/// layer 10.
struct Tuning {
  static Tuning read(const Settings& settings);

  /// Refuses a pattern that matches nothing, and a quantization that has nothing to work on.
  void check(std::span<const LogicalTensor> tensors, const Settings& settings) const;

  bool freezes(const std::string& tensor) const;

  bool quantizes(const std::string& tensor) const {
    return quantization && (original ? original->freezes(tensor) : freezes(tensor));
  }

  /// Whether the linear layer at this path gets a LoRA adapter.
  bool adapts(const std::string& layer) const;

  struct Lora {
    int64_t rank = 0;
    double alpha = 0;
    std::vector<std::string> targets;  ///< Empty for all linear layers of the blocks.
    double dropout = 0;                ///< Of an adapter's input.
    std::string from;                  ///< A PEFT folder to go on from.

    float scale() const { return static_cast<float>(alpha / static_cast<double>(rank)); }
  };

  std::vector<std::string> freeze;
  std::vector<std::string> trainable;  ///< If there are any, or adapters, all else is frozen.
  std::optional<Lora> lora;
  std::optional<Quantization> quantization;  ///< Of the frozen linear layers.
  bool quantizes_tables = false;             ///< For generation: the embedding and the head too, as `q8_0`.
  std::shared_ptr<const Tuning> original;    ///< For a frozen copy of a model, which is quantized as that is.
};

/// Whether one of the patterns matches the name, in the way of Tuning.
bool any_matches(const std::vector<std::string>& patterns, const std::string& name);

/// The key's patterns, if it has any.
std::vector<std::string> read_patterns(const Settings& settings, const Key& key);

/// Refuses one of the key's patterns that matches none of the tensors.
void check_patterns(const Settings& settings, const char* key, std::span<const LogicalTensor> tensors);

/// What PEFT calls an adapter's two matrices, after the path of its layer.
constexpr std::string_view kLoraDown = ".lora_A.weight";
constexpr std::string_view kLoraUp = ".lora_B.weight";

/// A has the variance of PEFT's. B starts at zero, so the model starts as it was.
Init lora_down_init(int64_t inputs);

inline bool is_adapter(std::string_view tensor) {
  return tensor.ends_with(kLoraDown) || tensor.ends_with(kLoraUp);
}

/// The paths of the layers that have an adapter among these tensors.
std::vector<std::string> adapted_layers(std::span<const LogicalTensor> tensors);

}  // namespace lockstep
