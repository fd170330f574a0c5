#include <array>

#include <fmt/format.h>

#include <lockstep/core/graph/collective.h>

namespace lockstep {

std::string_view name_of(Collective::Kind kind) {
  constexpr std::array kNames{"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "transfer"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string to_string(const Collective& collective, int rank) {
  constexpr int kListed = 4;
  const Group& group = collective.group;
  std::string text =
      fmt::format("{} of {} {} ", name_of(collective.kind), collective.count, name_of(collective.dtype));
  if (collective.kind == Collective::Kind::transfer) {
    return text + fmt::format("from rank {} to rank {}", group.member(rank, collective.from),
                              group.member(rank, collective.to));
  }
  for (int i = 0; i < group.size && i < kListed; ++i)
    text += fmt::format("{}{}", i > 0 ? ", " : "among ranks ", group.member(rank, i));
  if (group.size > kListed) text += fmt::format(", ... {}", group.member(rank, group.size - 1));
  return text;
}

}  // namespace lockstep
