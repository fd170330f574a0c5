#include <numeric>

#include <lockstep/core/verify_collectives.h>

namespace lockstep {
namespace {

// Each rank has one communication stream, so it is at exactly one collective at a time.
class Playback {
 public:
  explicit Playback(std::span<const std::vector<Rendezvous>> ranks)
      : ranks_(ranks), positions_(ranks.size()) {}

  void run() {
    std::vector<int> to_try(ranks_.size());
    std::iota(to_try.begin(), to_try.end(), 0);
    while (!to_try.empty()) {
      const int rank = to_try.back();
      to_try.pop_back();
      const Rendezvous* next = next_of(rank);
      if (next == nullptr || first_absent(rank) >= 0) continue;
      const Group& group = next->collective.group;
      for (int i = 0; i < group.size; ++i) {
        if (*next_of(group.member(i)) != *next)
          reject("ranks disagree on a collective", rank, group.member(i));
      }
      for (int i = 0; i < group.size; ++i) {
        ++positions_[group.member(i)];
        to_try.push_back(group.member(i));
      }
    }
    for (int rank = 0; rank < static_cast<int>(ranks_.size()); ++rank) {
      if (next_of(rank) != nullptr)
        reject("ranks would wait for each other for ever", rank, first_absent(rank));
    }
  }

 private:
  const Rendezvous* next_of(int rank) const {
    expect(rank >= 0 && rank < static_cast<int>(ranks_.size()), "a group's members are ranks of the job");
    return positions_[rank] < ranks_[rank].size() ? &ranks_[rank][positions_[rank]] : nullptr;
  }

  // A member of the group that `rank` waits in that is not there, or -1.
  int first_absent(int rank) const {
    const Group& group = next_of(rank)->collective.group;
    bool is_member = false;
    for (int i = 0; i < group.size; ++i) {
      const Rendezvous* theirs = next_of(group.member(i));
      if (theirs == nullptr || theirs->collective.group != group) return group.member(i);
      is_member |= group.member(i) == rank;
    }
    expect(is_member, "a rank belongs to the groups of its collectives");
    return -1;
  }

  std::string describe(int rank) const {
    const Rendezvous* next = next_of(rank);
    if (next == nullptr) return fmt::format("rank {} has no collective left", rank);
    return fmt::format("rank {} is at {}: {}{}", rank, next->label.data(), to_string(next->collective),
                       next->repeats > 1 ? fmt::format(", {} times", next->repeats) : "");
  }

  [[noreturn]] void reject(std::string_view fault, int rank, int other) const {
    fail(Category::internal, "{}\n{}\n{}", fault, describe(rank), describe(other));
  }

  std::span<const std::vector<Rendezvous>> ranks_;
  std::vector<size_t> positions_;
};

}  // namespace

std::vector<Rendezvous> list_collectives(const Program& program, const Routine& routine) {
  std::vector<Rendezvous> list;
  for (const Call& call : routine) {
    for (const Instruction& instruction : program.sections.at(call.section).instructions) {
      if (instruction.kind != Instruction::Kind::run) continue;
      if (const std::optional<Collective> collective = instruction.op->collective(instruction.signature)) {
        Rendezvous& entry = list.emplace_back(Rendezvous{*collective, call.repeats});
        instruction.label.copy(entry.label.data(), entry.label.size() - 1);
      }
    }
  }
  return list;
}

void verify_collectives(std::span<const std::vector<Rendezvous>> ranks) {
  Playback(ranks).run();
}

}  // namespace lockstep
