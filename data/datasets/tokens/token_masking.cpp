#include <algorithm>

#include <lockstep/core/base/random.h>
#include <lockstep/data/datasets/tokens/token_masking.h>

namespace lockstep {
namespace {

// "MASKING!", which sets these numbers apart from the weights, dropout and order of the same seed.
constexpr uint64_t kMaskingKeyTag = 0x4D41534B494E4721;

}  // namespace

void TokenMasking::apply(std::span<int32_t> tokens, std::span<int32_t> targets, int64_t sample,
                         std::optional<Draw> draw) const {
  const auto [seed, position] = draw.value_or(Draw{.position = sample});
  const auto one_of = [](int64_t count, uint32_t word) { return static_cast<int32_t>(count * word >> 32); };
  for (size_t index = 0; index < tokens.size(); ++index) {
    int32_t& token = tokens[index];
    const Words4 counter{{static_cast<uint32_t>(index), draw ? 0U : 1U, static_cast<uint32_t>(position),
                          static_cast<uint32_t>(position >> 32)}};
    const auto [choice, treatment, replacement, unused] = philox(seed ^ kMaskingKeyTag, counter).word;
    if (choice * 0x1p-32 >= probability) continue;
    if (token == mask_token || std::ranges::binary_search(special_tokens, token)) continue;
    targets[index] = token;
    const int32_t tenth = one_of(10, treatment);
    if (tenth < 8) token = mask_token;
    if (tenth == 8) token = one_of(vocabulary, replacement);
  }
}

}  // namespace lockstep
