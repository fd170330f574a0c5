#include <algorithm>

#include <lockstep/core/passes/occupancy.h>

namespace lockstep {

size_t Occupancy::take_lowest_gap(size_t first, size_t last, size_t bytes) {
  if (bytes == 0) return 0;
  asked_.clear();
  told_.clear();
  const auto visit = [&](Extents& asked, Extents& told) {
    if (!asked.empty()) asked_.push_back(&asked);
    told_.push_back(&told);
  };
  for (size_t node = leaves_ + first; node > 0; node /= 2) visit(lasting_[node], starting_[node]);
  for (size_t left = leaves_ + first, right = leaves_ + last + 1; left < right;
       left = (left + 1) / 2, right /= 2) {
    if (left % 2 == 1) visit(starting_[left], lasting_[left]);
    if (right % 2 == 1) visit(starting_[right - 1], lasting_[right - 1]);
  }

  // It goes round them until none has an objection.
  size_t address = 0;
  for (size_t turn = 0, content = 0; content < asked_.size(); ++turn, ++content) {
    const Extents& taken = *asked_[turn % asked_.size()];
    for (auto next = std::ranges::upper_bound(taken, address, {}, &Extent::end);
         next != taken.end() && next->begin < address + bytes; ++next) {
      address = next->end;
      content = 0;
    }
  }
  for (Extents* extents : told_) add(*extents, {address, address + bytes});
  return address;
}

void Occupancy::add(Extents& extents, Extent added) {
  const auto from = std::ranges::lower_bound(extents, added.begin, {}, &Extent::end);
  const auto to = std::ranges::upper_bound(from, extents.end(), added.end, {}, &Extent::begin);
  if (from == to) {
    extents.insert(from, added);
    return;
  }
  *from = {std::min(added.begin, from->begin), std::max(added.end, (to - 1)->end)};
  extents.erase(from + 1, to);
}

}  // namespace lockstep
