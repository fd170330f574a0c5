#include <fmt/core.h>

#include <lockstep/core/collective.h>

namespace lockstep {

std::string to_string(const Collective& collective) {
  constexpr int kListed = 4;
  const Group& group = collective.group;
  std::string ranks;
  for (int i = 0; i < group.size && i < kListed; ++i)
    ranks += fmt::format("{}{}", i ? ", " : "", group.member(i));
  if (group.size > kListed) ranks += fmt::format(", ... {}", group.member(group.size - 1));
  return fmt::format("{} of {} {} among ranks {}",
                     collective.kind == Collective::Kind::all_reduce ? "all_reduce" : "all_gather",
                     collective.count, name_of(collective.dtype), ranks);
}

}  // namespace lockstep
