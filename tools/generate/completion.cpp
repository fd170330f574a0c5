#include <algorithm>
#include <cmath>

#include <lockstep/core/base/random.h>
#include <lockstep/kernels/cpu/vocabulary/logits.h>
#include <lockstep/tools/generate/completion.h>

namespace lockstep {
namespace {

struct Sequence {
  size_t index = 0;
  std::vector<int32_t> text;  // the prompt and its completion
  Completion completion;
  size_t cached = 0;  // the tokens that the model has seen
};

void extend(Sequence& sequence, std::span<const float> predicted, const CompletionRules& rules,
            size_t capacity) {
  if (!cpu::are_finite(predicted)) {
    fail(Category::numerical,
         "the model's logits are not finite\nIts weights are damaged, or overflow in this precision.");
  }
  auto& [tokens, end] = sequence.completion;
  thread_local std::vector<float> logits;
  logits.assign(predicted.begin(), predicted.end());
  rules.penalties.apply(sequence.text, tokens.empty(), logits);
  const bool is_short = std::ssize(tokens) < rules.min_tokens || std::ssize(sequence.text) < rules.min_length;
  for (const int64_t token : rules.end_tokens) {
    if (is_short && token >= 0 && token < std::ssize(logits)) logits[token] = -INFINITY;
  }
  const Words4 bits = philox(
      rules.seed, {{static_cast<uint32_t>(sequence.index), static_cast<uint32_t>(tokens.size()), 0, 0}});
  const int32_t token = rules.sampling.choose(logits, bits.word[0] * 0x1p-32);
  if (std::ranges::count(rules.end_tokens, token) > 0) {
    end = Completion::End::end_token;
    return;
  }
  tokens.push_back(token);
  sequence.text.push_back(token);
  if (sequence.text.size() > capacity) end = Completion::End::context;
  if (std::ssize(tokens) == rules.max_tokens) end = Completion::End::max_tokens;
}

}  // namespace

void complete_all(Decoder& decoder, std::span<const std::vector<int32_t>> prompts,
                  const CompletionRules& rules,
                  const std::function<void(size_t, const Completion&)>& report) {
  std::vector<std::optional<Sequence>> slots(decoder.slots());
  std::vector<Decoder::Token> tokens;
  for (size_t started = 0, ended = 0; ended < prompts.size();) {
    tokens.clear();
    for (int slot = 0; slot < decoder.slots(); ++slot) {
      std::optional<Sequence>& sequence = slots[slot];
      if (!sequence && started < prompts.size()) {
        sequence = Sequence{started, prompts[started]};
        ++started;
      }
      // Each later slot keeps room for a token, so that a long prompt holds up no other sequence.
      const size_t room = decoder.most_tokens() - (decoder.slots() - 1 - slot);
      for (; sequence && sequence->cached < sequence->text.size() && tokens.size() < room;
           ++sequence->cached) {
        tokens.push_back({sequence->text[sequence->cached], slot, static_cast<int32_t>(sequence->cached),
                          decoder.is_long(sequence->text.size())});
      }
    }
    decoder.run(tokens);

    for (int slot = 0; slot < decoder.slots(); ++slot) {
      std::optional<Sequence>& sequence = slots[slot];
      if (!sequence || sequence->cached < sequence->text.size()) continue;
      extend(*sequence, decoder.logits(slot), rules, decoder.capacity());
      if (decoder.is_long(sequence->text.size()) != decoder.is_long(sequence->cached)) sequence->cached = 0;
      report(sequence->index, sequence->completion);
      if (sequence->completion.end == Completion::End::not_yet) continue;
      sequence.reset();
      ++ended;
    }
  }
}

}  // namespace lockstep
