#pragma once

#include <cstring>

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/attention/packed_rows.h>

// Which experts a token goes to, and where it then lies among their rows.
namespace lockstep {

constexpr int kMostExperts = 4096;
constexpr int kMostExpertGroups = 64;

struct TopKOptions {
  int chosen = 1;
  /// The experts form equal groups, and are chosen from the `kept_groups` whose best two sum highest.
  int groups = 1;
  int kept_groups = 1;
};

/// (FP32 scores [..., experts], [FP32 bias [experts]]) -> (the chosen scores, their int32 indices), both
/// [..., chosen] and best first. The bias counts only in the choice. Of equal scores the first wins, and a
/// NaN beats all.
struct TopK final : Op {
  explicit TopK(TopKOptions options) : options(options) {}

  std::string_view name() const override { return "top_k"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;

  TopKOptions options;
};

/// (the chosen scores' gradient, their indices) -> that of all scores.
struct TopKBackward final : Op {
  explicit TopKBackward(int64_t experts) : experts(experts) {}

  std::string_view name() const override { return "top_k"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  int64_t experts;
};

/// One token's TopK. `Team::best` gives the largest of `key_of(i)` for the i of a range, and may share that
/// work among threads, of which one `leads`.
struct TokenChoice {
  static constexpr uint64_t kNoLimit = ~uint64_t{0};

  /// Larger for a better candidate, and never 0.
  LOCKSTEP_HOST_DEVICE static uint64_t key(float score, int index) {
    score += 0.0F;  // so that -0 equals 0
    uint32_t bits = 0;
    memcpy(&bits, &score, sizeof(bits));
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    const uint32_t rank = is_nan ? 0xFFFFFFFE : bits >> 31 != 0 ? ~bits : bits | 0x80000000;
    return uint64_t{rank} << 32 | ~static_cast<uint32_t>(index);
  }
  LOCKSTEP_HOST_DEVICE static int index_in(uint64_t key) { return static_cast<int>(~key); }
  LOCKSTEP_HOST_DEVICE static uint64_t if_below(uint64_t key, uint64_t limit) {
    return key < limit ? key : 0;
  }

  LOCKSTEP_HOST_DEVICE float biased(int i) const { return bias != nullptr ? scores[i] + bias[i] : scores[i]; }

  template <class Team>
  LOCKSTEP_HOST_DEVICE uint64_t best_of_group(int group, uint64_t limit) const {
    const int size = experts / options.groups;
    return Team::best(group * size, (group + 1) * size,
                      [&](int i) { return if_below(key(biased(i), i), limit); });
  }

  /// A bit for each.
  template <class Team>
  LOCKSTEP_HOST_DEVICE uint64_t kept_groups() const {
    if (options.kept_groups == options.groups) return ~uint64_t{0};
    uint64_t kept = 0;
    for (int round = 0; round < options.kept_groups; ++round) {
      uint64_t best = 0;
      for (int group = 0; group < options.groups; ++group) {
        if ((kept >> group & 1) != 0) continue;
        const uint64_t first = best_of_group<Team>(group, kNoLimit);
        const uint64_t own =
            key(biased(index_in(first)) + biased(index_in(best_of_group<Team>(group, first))), group);
        best = own > best ? own : best;
      }
      kept |= uint64_t{1} << (index_in(best) % kMostExpertGroups);
    }
    return kept;
  }

  template <class Team>
  LOCKSTEP_HOST_DEVICE void choose(float* values, int32_t* indices) const {
    const uint64_t kept = kept_groups<Team>();
    uint64_t limit = kNoLimit;
    for (int round = 0; round < options.chosen; ++round) {
      uint64_t best = 0;
      for (int group = 0; group < options.groups; ++group) {
        const uint64_t own = (kept >> group & 1) != 0 ? best_of_group<Team>(group, limit) : 0;
        best = own > best ? own : best;
      }
      limit = best;
      if (!Team::leads()) continue;
      indices[round] = index_in(best);
      values[round] = scores[index_in(best)];
    }
  }

  TopKOptions options;
  int experts;
  const float* scores;
  const float* bias;  ///< May be null.
};

/// (int32 choices [batch, length, chosen], int32 targets [batch, length], [packed rows])
///   -> (FP32 [samples, experts], int32 [batch, length])
/// How often each sample's tokens that have a target chose each expert, and each token's sample, or -1.
/// A sample is a row of the batch, or a line of the table of PackedRow.
struct CountChoices final : Op {
  explicit CountChoices(int experts) : experts(experts) {}

  std::string_view name() const override { return "count_choices"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  int experts;
};

/// The tokens that fall to one sample of a CountChoices. Those from `end` to `next` are padding.
struct CountedTokens {
  LOCKSTEP_HOST_DEVICE CountedTokens(const PackedRow* rows, int sample, int samples, int tokens)
      : begin(sample * (tokens / samples)), end(begin + tokens / samples), next(end) {
    if (rows == nullptr) return;
    const PackedRow own = rows[sample].clamped(tokens, tokens);
    begin = own.first;
    end = own.first + own.length;
    next = sample + 1 < samples ? rows[sample + 1].clamped(tokens, tokens).first : tokens;
  }

  int begin, end, next;
};

/// (int32 choices [tokens, chosen]) -> int32 (offsets [count + 1], order [room], places [tokens, chosen])
/// Gives a row to each choice of the experts `first` to `first + count - 1`: by expert, and then in the
/// choices' order. Expert e has the rows from offsets[e] to offsets[e + 1]. `order` has each row's index
/// among the choices, and `places` each choice's row. Both are -1 where there is none. No token may choose an
/// expert twice, so there is room for any routing.
struct SortChoices final : Op {
  /// A warp of a GPU sorts this many.
  static constexpr int64_t kGpuSegment = 1024;

  SortChoices(int first, int count) : first(first), count(count) {}

  std::string_view name() const override { return "sort_choices"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;

  int first;
  int count;
};

}  // namespace lockstep
