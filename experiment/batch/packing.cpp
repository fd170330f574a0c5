#include <algorithm>
#include <map>
#include <numeric>
#include <queue>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/experiment/batch/packing.h>

namespace lockstep {
namespace {

using SamplesByTokens = std::multimap<int64_t, int64_t>;

// The longest sample first, each to the replica that has the fewest tokens so far.
std::vector<SamplesByTokens> deal_samples(std::span<const int64_t> tokens, int replicas) {
  std::vector<int64_t> order(tokens.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t sample) { return tokens[sample]; });
  using Load = std::pair<int64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int replica = 0; replica < replicas; ++replica) loads.emplace(0, replica);
  std::vector<SamplesByTokens> shares(replicas);
  for (const int64_t sample : order) {
    const auto [load, replica] = loads.top();
    loads.pop();
    shares[replica].emplace(tokens[sample], sample);
    loads.emplace(load + tokens[sample], replica);
  }
  return shares;
}

// Takes the longest sample that fits, again and again.
PackedPass fill_pass(SamplesByTokens& waiting, int64_t capacity) {
  PackedPass pass;
  for (auto beyond = waiting.upper_bound(capacity); beyond != waiting.begin();
       beyond = waiting.upper_bound(capacity - pass.tokens)) {
    const auto taken = waiting.extract(std::prev(beyond));
    pass.samples.push_back(taken.mapped());
    pass.tokens += taken.key();
  }
  return pass;
}

// Each pass is the largest that the remaining samples can fill. That leaves a tail of ever smaller passes,
// which become one from the point at which that costs the least.
std::vector<PackedPass> fill_passes(SamplesByTokens waiting, const PackingRules& rules) {
  const std::vector<int64_t>& capacities = rules.capacities;
  const auto at_most = [&](int64_t tokens) {
    return std::max(std::ranges::upper_bound(capacities, tokens), capacities.begin() + 1)[-1];
  };
  const auto cost_of = [&](int64_t tokens) { return capacities[rules.size_for(tokens)] + rules.overhead; };
  int64_t left = 0;
  for (const auto& [tokens, sample] : waiting) left += tokens;
  const int64_t largest = rules.wanted_passes > 1 ? at_most(left / rules.wanted_passes) : capacities.back();

  std::vector<PackedPass> passes;
  size_t last = 0;
  for (int64_t spent = 0, least = INT64_MAX; !waiting.empty(); left -= passes.back().tokens) {
    const int64_t needed = capacities[rules.size_for(waiting.rbegin()->first)];
    if (left <= std::max(largest, needed) && spent + cost_of(left) < least) {
      least = spent + cost_of(left);
      last = passes.size();
    }
    passes.push_back(fill_pass(waiting, std::max(at_most(std::min(left, largest)), needed)));
    spent += cost_of(passes.back().tokens);
  }
  for (; passes.size() > last + 1; passes.pop_back()) {
    std::ranges::copy(passes.back().samples, std::back_inserter(passes[last].samples));
    passes[last].tokens += passes.back().tokens;
  }
  return passes;
}

// Halves the fullest pass that has several samples. If there is none, the new pass is empty.
void add_a_pass(std::vector<PackedPass>& passes, std::span<const int64_t> tokens) {
  PackedPass& added = passes.emplace_back();
  PackedPass& fullest = *std::ranges::max_element(
      passes, {}, [](const PackedPass& pass) { return pass.samples.size() > 1 ? pass.tokens : 0; });
  if (fullest.samples.size() < 2) return;
  for (const int64_t sample : std::exchange(fullest, {}).samples) {
    PackedPass& emptier = added.tokens < fullest.tokens ? added : fullest;
    emptier.samples.push_back(sample);
    emptier.tokens += tokens[sample];
  }
}

}  // namespace

// The overhead is the time that a pass takes to read the weights and add to their gradients.
PackingRules PackingRules::for_device(DeviceKind device, int64_t tokens) {
  const bool is_gpu = device == DeviceKind::cuda;
  PackingRules rules{.overhead = is_gpu ? 384 : 32};
  const int64_t largest = round_up(tokens, int64_t{16});
  for (int64_t power = is_gpu ? 256 : 64; power < largest; power *= 2) {
    rules.capacities.push_back(power);
    if (power * 3 / 2 < largest) rules.capacities.push_back(power * 3 / 2);
  }
  rules.capacities.push_back(largest);
  return rules;
}

int PackingRules::size_for(int64_t tokens) const {
  return narrow<int>(std::ranges::lower_bound(capacities, tokens) - capacities.begin());
}

std::vector<std::vector<PackedPass>> pack_batch(std::span<const int64_t> tokens, int replicas,
                                                const PackingRules& rules) {
  std::vector<std::vector<PackedPass>> all;
  size_t count = 1;
  for (SamplesByTokens& share : deal_samples(tokens, replicas)) {
    all.push_back(fill_passes(std::move(share), rules));
    if (rules.same_count) count = std::max(count, all.back().size());
  }
  for (std::vector<PackedPass>& passes : all) {
    while (passes.size() < count) add_a_pass(passes, tokens);
    std::ranges::stable_sort(passes, std::greater(), &PackedPass::tokens);
  }
  return all;
}

}  // namespace lockstep
