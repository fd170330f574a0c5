#pragma once

#include <map>

#include <lockstep/core/settings/settings.h>
#include <lockstep/experiment/gguf/gguf_format.h>

namespace lockstep {

/// A model in llama.cpp's terms, in which an architecture fixes much that a config.json can choose.
struct GgufArchitecture {
  /// Refuses a family that is not known, and any setting under which llama.cpp computes another function.
  static GgufArchitecture of(const Settings& model);

  // These add a key of the architecture's own.
  void add_count(std::string_view key, int64_t count) { keys.add_count(name + "." += key, count); }
  void add_real(std::string_view key, double value) { keys.add_real(name + "." += key, value); }
  void add_text(std::string_view key, std::string_view text) { keys.add_text(name + "." += key, text); }

  std::string name;
  GgufKeys keys;
  /// Small tensors of what divides each pair's rotary frequency, by name.
  std::map<std::string, std::vector<float>> rope_factors;
  std::vector<std::string> warnings;

  // What its tensors need.
  /// If not 0, the size of heads whose rotated pairs must be neighbours, and not half a head apart.
  int64_t interleaved_head = 0;
  float gain_offset = 0;  ///< Is added to the gains of norms.
  float query_gain = 1;   ///< Then multiplies those of the queries' norm.
  bool has_norm_after_attention = false;
  bool copies_embedding_to_head = false;
};

/// Throws the `config` error for a model that a GGUF file cannot hold.
[[noreturn]] void refuse_gguf(std::string_view reason);

}  // namespace lockstep
