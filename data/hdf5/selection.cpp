#include <array>

#include <lockstep/data/hdf5/selection.h>

namespace lockstep {
namespace {

using PerAxis = std::array<hsize_t, H5S_MAX_RANK>;

}  // namespace

bool Hdf5Selection::is_regular(hid_t space) {
  return H5Sget_select_type(space) == H5S_SEL_ALL || H5Sis_regular_hyperslab(space) > 0;
}

std::optional<Hdf5Selection> Hdf5Selection::within(const Shape& shape, hid_t space) {
  PerAxis start{};
  PerAxis stride{};
  PerAxis count{};
  PerAxis block{};
  if (H5Sget_select_type(space) == H5S_SEL_ALL) {
    count.fill(1);
    block.fill(H5S_UNLIMITED);
  } else if (H5Sget_simple_extent_ndims(space) != std::ssize(shape) ||
             H5Sget_regular_hyperslab(space, start.data(), stride.data(), count.data(), block.data()) < 0) {
    return std::nullopt;
  }
  Hdf5Selection selection;
  for (size_t index = shape.size(); index-- > 0;) {
    const std::optional<Axis> axis =
        fit(shape[index], start[index], stride[index], count[index], block[index]);
    if (!axis) return std::nullopt;
    selection.axes_.push_back(*axis);
  }
  return selection;
}

std::optional<Hdf5Selection::Axis> Hdf5Selection::fit(hsize_t extent, hsize_t start, hsize_t stride,
                                                      hsize_t count, hsize_t block) {
  if (start >= extent) return std::nullopt;
  const hsize_t room = extent - start;
  if (block == H5S_UNLIMITED) block = room;
  if (count == 1) stride = block;
  if (block == 0 || block > room || stride < block) return std::nullopt;
  const hsize_t most_blocks = (room - block) / stride + 1;
  if (count == H5S_UNLIMITED) count = most_blocks;
  if (count == 0 || count > most_blocks) return std::nullopt;
  if (stride == block || count == 1) stride = block *= std::exchange(count, 1);
  return Axis{static_cast<int64_t>(extent), static_cast<int64_t>(start), static_cast<int64_t>(stride),
              static_cast<int64_t>(count), static_cast<int64_t>(block)};
}

int64_t Hdf5Selection::size() const {
  int64_t members = 1;
  for (const Axis& axis : axes_) members *= axis.members();
  return members;
}

Hdf5Selection::Run Hdf5Selection::elements_from(int64_t member) const {
  Run run{.first = 0, .length = 1};
  int64_t step = 1;
  bool whole_within = true;
  for (const Axis& axis : axes_) {
    const int64_t index = member % axis.members();
    if (whole_within) run.length += step * (axis.block - 1 - index % axis.block);
    whole_within = whole_within && axis.is_whole();
    run.first += step * (axis.start + index / axis.block * axis.stride + index % axis.block);
    step *= axis.extent;
    member /= axis.members();
  }
  return run;
}

std::optional<Hdf5Selection::Run> Hdf5Selection::members_from(int64_t element) const {
  Run run{.first = 0, .length = 1};
  int64_t step = 1;
  bool whole_within = true;
  for (const Axis& axis : axes_) {
    const int64_t index = element % axis.extent - axis.start;
    const int64_t in_block = index % axis.stride;
    if (index < 0 || index / axis.stride >= axis.count || in_block >= axis.block) return std::nullopt;
    if (whole_within) run.length += step * (axis.block - 1 - in_block);
    whole_within = whole_within && axis.is_whole();
    run.first += step * (index / axis.stride * axis.block + in_block);
    step *= axis.members();
    element /= axis.extent;
  }
  return run;
}

void Hdf5Selection::deselect_in(hid_t space) const {
  const auto each = [&](int64_t Axis::* field) {
    PerAxis values{};
    for (size_t index = 0; index < axes_.size(); ++index)
      values[axes_.size() - 1 - index] = axes_[index].*field;
    return values;
  };
  const Hdf5Check check{Category::data, "cannot combine the parts of a virtual dataset"};
  check(H5Sselect_hyperslab(space, H5S_SELECT_NOTB, each(&Axis::start).data(), each(&Axis::stride).data(),
                            each(&Axis::count).data(), each(&Axis::block).data()));
}

}  // namespace lockstep
