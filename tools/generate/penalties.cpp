#include <algorithm>
#include <cmath>

#include <lockstep/tools/generate/penalties.h>

namespace lockstep {

void Penalties::apply(std::span<const int32_t> text, bool is_first, std::span<float> logits) const {
  if (repetition != 1) {
    const auto factor = static_cast<float>(repetition);
    std::vector<bool> is_done(logits.size());
    for (const int32_t token : text) {
      if (!is_done[token])
        logits[token] = logits[token] < 0 ? logits[token] * factor : logits[token] / factor;
      is_done[token] = true;
    }
  }
  const auto never_complete = [&](auto run) {
    const size_t start = run.size() - 1;
    if (start <= text.size() && std::ranges::equal(run.first(start), text.last(start)))
      logits[run.back()] = -INFINITY;
  };
  for (int64_t first = 0; unique_ngram > 0 && unique_ngram <= std::ssize(text) - first; ++first)
    never_complete(text.subspan(first, unique_ngram));
  for (const std::vector<int64_t>& word : bad_words) never_complete(std::span(word));
  for (const int64_t token : never) logits[token] = -INFINITY;
  if (!is_first) return;
  for (const int64_t token : never_first) logits[token] = -INFINITY;
}

}  // namespace lockstep
