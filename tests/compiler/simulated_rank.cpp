#include "compiler/simulated_rank.h"

#include <random>

namespace lockstep {
namespace {

constexpr size_t kCollectives = static_cast<size_t>(Stream::communication);

// Does the collective that `rank` is at, if all who take part are there.
bool try_collective(std::deque<SimulatedRank>& ranks, int rank, const Collective& what) {
  const bool is_transfer = what.kind == Collective::Kind::transfer;
  std::vector<int> members;
  std::vector<std::byte*> results;
  std::vector<std::vector<float>> sent;
  for (int i = 0; i < what.group.size; ++i) {
    if (is_transfer && i != what.from && i != what.to) continue;
    const SimulatedRank& member = ranks[members.emplace_back(what.group.member(rank, i))];
    const SimulatedRank::Work* work = member.ready(kCollectives);
    if (work == nullptr || work->instruction->collective() != what) return false;
    for (const Access& output : work->instruction->outputs) {
      const bool is_own_part = what.kind == Collective::Kind::reduce_scatter && output.bytes > what.bytes();
      results.push_back(member.locate(output, *work) + (is_own_part ? i * what.bytes() : 0));
    }
    for (const Access& input : work->instruction->inputs) {
      const bool is_own_part = what.kind == Collective::Kind::all_gather && input.bytes > what.bytes();
      std::vector<float>& values =
          sent.emplace_back(is_own_part ? what.count : input.bytes / size_of(what.dtype));
      convert(member.locate(input, *work) + (is_own_part ? i * what.bytes() : 0), what.dtype, values.data(),
              DType::f32, values.size());
    }
  }

  std::vector<float> all = sent[0];
  for (const std::vector<float>& more : std::span(sent).subspan(1)) {
    if (what.kind == Collective::Kind::all_gather) {
      all.insert(all.end(), more.begin(), more.end());
    } else {
      std::ranges::transform(all, more, all.begin(), std::plus<>());
    }
  }
  const bool scatters = what.kind == Collective::Kind::reduce_scatter;
  for (size_t i = 0; i < results.size(); ++i) {
    convert(&all[scatters ? i * what.count : 0], DType::f32, results[i], what.dtype,
            scatters ? what.count : all.size());
  }
  for (const int member : members) ranks[member].advance(kCollectives);
  return true;
}

bool try_to_advance(std::deque<SimulatedRank>& ranks, int rank, size_t stream) {
  const SimulatedRank::Work* work = ranks[rank].ready(stream);
  if (work == nullptr) return false;
  if (work->instruction != nullptr && work->instruction->collective())
    return try_collective(ranks, rank, *work->instruction->collective());
  ranks[rank].advance(stream);
  return true;
}

}  // namespace

void run_in_some_order(std::deque<SimulatedRank>& ranks, unsigned seed) {
  std::vector<std::pair<int, size_t>> streams;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) streams.insert(streams.end(), {{rank, 0}, {rank, 1}});
  std::mt19937 random(seed);
  do {
    std::ranges::shuffle(streams, random);
    if (seed < 2) std::ranges::partition(streams, [&](const auto& stream) { return stream.second == seed; });
  } while (std::ranges::any_of(
      streams, [&](const auto& stream) { return try_to_advance(ranks, stream.first, stream.second); }));
}

}  // namespace lockstep
