#include <algorithm>
#include <cstdlib>

#include <lockstep/core/verify/collectives.h>

namespace lockstep {
namespace {

/// The ranks that take part in one collective.
struct Party {
  int first, stride, size;

  int member(int index) const { return first + index * stride; }
  bool operator==(const Party&) const = default;
};

/// Where one rank is. It has one communication stream, so it is at one collective at a time.
class RankCursor {
 public:
  RankCursor(const CollectiveOrder& order, int rank) : order_(&order), rank_(rank) { find_next_call(); }

  bool has_ended() const { return ahead_.empty(); }

  void advance() {
    ahead_ = ahead_.subspan(1);
    find_next_call();
  }

  Party party() const {
    const auto& [kind, group, dtype, count, from, to] = ahead_[0].collective;
    if (kind != Collective::Kind::transfer) return {group.member(rank_, 0), group.stride, group.size};
    expect(group.index_of(rank_) == from || group.index_of(rank_) == to, "a rank is an end of its transfers");
    return {group.member(rank_, std::min(from, to)), group.stride * std::abs(from - to), 2};
  }

  bool agrees_with(const RankCursor& other) const {
    const IssuedCollective& ours = ahead_[0];
    const IssuedCollective& theirs = other.ahead_[0];
    return micro_batch_ == other.micro_batch_ &&
           (&ours == &theirs || (ours.collective == theirs.collective && ours.label == theirs.label));
  }

  std::string describe() const {
    if (has_ended()) return fmt::format("rank {} has no collective left", rank_);
    return fmt::format(
        "rank {} is at {}: {}{}", rank_, ahead_[0].label.data(), to_string(ahead_[0].collective, rank_),
        micro_batch_ == kNoMicroBatch ? "" : fmt::format(", for micro-batch {}", micro_batch_));
  }

 private:
  void find_next_call() {
    while (ahead_.empty() && next_call_ < order_->calls.size()) {
      const Call& call = order_->calls[next_call_++];
      ahead_ = std::ranges::equal_range(order_->collectives, call.section, {}, &IssuedCollective::section);
      micro_batch_ = call.micro_batch;
    }
  }

  const CollectiveOrder* order_;
  int rank_;
  size_t next_call_ = 0;
  int micro_batch_ = 0;
  std::span<const IssuedCollective> ahead_;  // what is left of the current call
};

class Playback {
 public:
  explicit Playback(std::span<const CollectiveOrder* const> ranks) : gatherings_(ranks.size()) {
    for (const CollectiveOrder* order : ranks) ranks_.emplace_back(*order, static_cast<int>(ranks_.size()));
  }

  void run() {
    for (const RankCursor& rank : ranks_) arrive(rank);
    while (!complete_.empty()) {
      const Party party = complete_.back();
      complete_.pop_back();
      for (int i = 1; i < party.size; ++i) {
        if (!ranks_[party.member(i)].agrees_with(ranks_[party.first]))
          reject("ranks disagree on a collective", ranks_[party.first], ranks_[party.member(i)]);
      }
      for (int i = 0; i < party.size; ++i) {
        ranks_[party.member(i)].advance();
        arrive(ranks_[party.member(i)]);
      }
    }
    for (const RankCursor& rank : ranks_) {
      for (int i = 0; !rank.has_ended() && i < rank.party().size; ++i) {
        const RankCursor& other = ranks_[rank.party().member(i)];
        if (other.has_ended() || other.party() != rank.party())
          reject("ranks would wait for each other for ever", rank, other);
      }
    }
  }

 private:
  struct Gathering {
    Party party;
    int present = 0;
  };

  void arrive(const RankCursor& rank) {
    if (rank.has_ended()) return;
    const Party party = rank.party();
    expect(party.member(party.size - 1) < std::ssize(ranks_), "a group's members are ranks of the job");
    std::vector<Gathering>& known = gatherings_[party.first];
    auto gathering = std::ranges::find(known, party, &Gathering::party);
    if (gathering == known.end()) gathering = known.insert(gathering, {party});
    if (++gathering->present < party.size) return;
    gathering->present = 0;
    complete_.push_back(party);
  }

  [[noreturn]] static void reject(std::string_view fault, const RankCursor& one, const RankCursor& other) {
    fail(Category::internal, "{}\n{}\n{}", fault, one.describe(), other.describe());
  }

  std::vector<RankCursor> ranks_;
  std::vector<std::vector<Gathering>> gatherings_;  // by their first rank
  std::vector<Party> complete_;
};

}  // namespace

CollectiveOrder collective_order_of(const Program& program, const Routine& routine) {
  CollectiveOrder order{.calls = routine};
  for (int section = 0; section < std::ssize(program.sections); ++section) {
    if (std::ranges::find(routine, section, &Call::section) == routine.end()) continue;
    for (const Instruction& instruction : program.sections[section].instructions) {
      if (const std::optional<Collective> collective = instruction.collective()) {
        IssuedCollective& stop = order.collectives.emplace_back(IssuedCollective{section, *collective});
        instruction.label.copy(stop.label.data(), stop.label.size() - 1);
      }
    }
  }
  return order;
}

void verify_collectives(std::span<const CollectiveOrder* const> ranks) {
  Playback(ranks).run();
}

}  // namespace lockstep
