#include <algorithm>
#include <numeric>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/experiment/batch/batch_split.h>

namespace lockstep {

EvenPasses::EvenPasses(int64_t global_rows, int64_t limit, int replicas)
    : count(ceil_div(ceil_div(global_rows, replicas), limit)),
      rows(ceil_div(ceil_div(global_rows, replicas), count)) {}

BatchSplit::BatchSplit(Options options)
    : options_(std::move(options)), even_(options_.global_rows, options_.limit, options_.planned_replicas()) {
  if (!options_.packing) {
    if (has_a_row_less(even_.count - 1))
      sizes_.push_back({even_.rows - 1, (even_.rows - 1) * options_.row_tokens});
    sizes_.push_back({even_.rows, even_.rows * options_.row_tokens});
    return;
  }
  for (const int64_t tokens : options_.packing->capacities) {
    const int64_t rows =
        options_.is_coupled ? even_.rows : std::min(options_.global_rows, tokens / kLeastSampleTokens);
    sizes_.push_back({std::max<int64_t>(rows, 2), tokens});  // so that layers can tell samples from tokens
  }
}

bool BatchSplit::has_a_row_less(int64_t pass) const {
  const int64_t spare_rows =
      even_.count * even_.rows - ceil_div(options_.global_rows, options_.planned_replicas());
  return !options_.is_coupled && pass >= even_.count - spare_rows;
}

std::vector<std::vector<PackedPass>> BatchSplit::in_order(std::span<const int64_t> tokens) const {
  std::vector<std::vector<PackedPass>> all(options_.planned_replicas(), std::vector<PackedPass>(even_.count));
  // Padded passes are alike on all replicas, so only this one's are filled.
  const Axis planned = options_.is_bitwise ? Axis() : options_.data;
  for (Axis replica = planned; std::vector<PackedPass> & passes : all) {
    replica.index = narrow<int>(&passes - all.data());
    if (!options_.packing && replica.index != planned.index) continue;
    const Range own = intersect(replica.share(options_.global_rows), {0, std::ssize(tokens)});
    for (int64_t pass = 0, sample = own.first; pass < even_.count; ++pass) {
      const int64_t end = std::min(own.end(), sample + even_.rows - (has_a_row_less(pass) ? 1 : 0));
      for (; sample < end; ++sample) {
        passes[pass].samples.push_back(sample);
        passes[pass].tokens += tokens[sample];
      }
    }
  }
  return all;
}

BatchShare BatchSplit::share_out(int64_t samples, std::span<const int32_t> lengths) const {
  std::vector<int64_t> tokens(samples, lengths.empty() ? options_.row_tokens : 0);
  for (size_t text = 0; text < lengths.size(); ++text)
    tokens[text * samples / lengths.size()] += lengths[text];
  BatchShare share{.tokens = std::reduce(tokens.begin(), tokens.end())};

  const std::optional<PackingRules>& rules = options_.packing;
  const bool is_free = rules && !options_.is_coupled;
  for (int64_t& count : tokens) count = std::max(count, is_free ? kLeastSampleTokens : 0);
  const auto all = is_free ? pack_batch(tokens, options_.planned_replicas(), *rules) : in_order(tokens);
  if (options_.is_bitwise) return take_turns(std::move(share), all[0]);
  for (const std::vector<PackedPass>& passes : all) {
    for (int64_t pass = 0; pass < std::ssize(passes); ++pass) {
      const int largest = narrow<int>(sizes_.size()) - 1;
      int64_t most = 0;
      for (int i = 0; rules && i < rules->same_size; ++i)
        most = std::max(most,
                        all[(&passes - all.data()) / rules->same_size * rules->same_size + i][pass].tokens);
      const int size = rules ? rules->size_for(most) : has_a_row_less(pass) ? 0 : largest;
      share.computed_tokens += sizes_[size].tokens;
      if (&passes != &all[options_.data.index]) continue;
      share.passes.push_back({size, std::ssize(share.places), std::ssize(passes[pass].samples)});
      std::ranges::copy(passes[pass].samples, std::back_inserter(share.places));
    }
  }
  return share;
}

// The last turn is filled up with empty passes, which add zeros.
BatchShare BatchSplit::take_turns(BatchShare share, std::vector<PackedPass> passes) const {
  const Axis& replicas = options_.data;
  passes.resize(round_up(std::ssize(passes), replicas.size()));
  for (int64_t pass = 0; pass < std::ssize(passes); ++pass) {
    const int size = options_.packing       ? options_.packing->size_for(passes[pass].tokens)
                     : has_a_row_less(pass) ? 0
                                            : narrow<int>(sizes_.size()) - 1;
    share.computed_tokens += sizes_[size].tokens;
    if (pass % replicas.size() != replicas.index) continue;
    share.passes.push_back({size, std::ssize(share.places), std::ssize(passes[pass].samples)});
    std::ranges::copy(passes[pass].samples, std::back_inserter(share.places));
  }
  return share;
}

std::string BatchSplit::description() const {
  if (options_.packing) return fmt::format("passes of up to {} tokens without padding", sizes_.back().tokens);
  if (options_.is_bitwise) return fmt::format("{} x {}", padded_passes(), even_.rows);
  int64_t larger = even_.count;
  while (has_a_row_less(larger - 1)) --larger;
  const std::string text = fmt::format("{} x {}", larger, even_.rows);
  return larger == even_.count ? text
                               : fmt::format("{} + {} x {}", text, even_.count - larger, even_.rows - 1);
}

LoaderOptions BatchSplit::loader_options() const {
  return {.batch_size = options_.global_rows,
          .measures = options_.measures,
          .trims = options_.packing.has_value(),
          .share_out = std::bind_front(&BatchSplit::share_out, this)};
}

LoaderOptions BatchSplit::loader_options_for_each_of(int64_t samples) const {
  LoaderOptions options = loader_options();
  options.shuffle = false;
  options.end = samples;
  return options;
}

}  // namespace lockstep
