#pragma once

#include <future>
#include <thread>

#include <lockstep/compiler/generation_program.h>
#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/train/weights.h>

namespace lockstep {

/// A model on one device, with a key/value cache for each of a number of sequences. A pass takes any mixture
/// of their tokens.
class Decoder {
 public:
  using Options = GenerationProgram::Options;

  struct Token {
    int32_t id = 0;
    int32_t slot = -1;
    int32_t position = 0;
    bool is_long = false;
  };

  /// Reads weights on a thread of its own, while the caller still finds out the slots and the capacity.
  class HeadStart {
   public:
    /// It holds at most `room` bytes.
    HeadStart(const Settings& model, const WeightSource& weights, const Options& options, size_t room);

    /// What it has of each parameter.
    std::vector<PackedWeight> stop();

   private:
    std::future<std::vector<PackedWeight>> packed_;
    std::jthread thread_;
  };

  /// Refuses, before it allocates, a model that does not fit.
  Decoder(const Settings& model, const WeightSource& weights, const Options& options, const World& world,
          const Backend& backend, std::vector<PackedWeight> head_start = {});

  int slots() const { return options_.slots; }
  int capacity() const { return options_.capacity; }

  /// Whether a sequence of this length takes LongRoPE's long factors. All its tokens then do.
  bool is_long(size_t length) const {
    return std::cmp_greater(length, built_.short_length.value_or(INT64_MAX));
  }

  /// The most that a pass can take. One of at most `slots()` tokens is much quicker.
  size_t most_tokens() const { return built_.passes.back().tokens; }

  /// Adds the tokens to their sequences.
  void run(std::span<const Token> tokens);

  /// What the model predicts after the slot's last token of that pass.
  std::span<const float> logits(int slot) const;

 private:
  Options options_;
  GenerationProgram built_;
  std::optional<Executor> executor_;
  Memory host_input_;
  Memory host_logits_;
};

}  // namespace lockstep
