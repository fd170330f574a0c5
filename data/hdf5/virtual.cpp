#include <algorithm>

#include <lockstep/data/hdf5/array.h>
#include <lockstep/data/hdf5/virtual.h>

namespace lockstep {
namespace {

constexpr std::string_view kListSourcesAdvice = "List the files that it refers to instead.";

// In a source's name, %% is a percent sign, and %b stands for 0, 1, 2 and so on until a file is missing.
std::string literal_name(std::string name, const std::string& where) {
  for (size_t sign = name.find('%'); sign != std::string::npos; sign = name.find('%', sign + 1)) {
    if (name[sign + 1] == 'b') {
      fail(Category::data, "{} is virtual with the pattern {}, so a missing source would go unnoticed\n{}",
           where, name, kListSourcesAdvice);
    }
    name.erase(sign, 1);
  }
  return name;
}

Hdf5Array& open_mapped_source(const std::string& owner, hid_t creation, size_t index,
                              const std::string& where, const VirtualMap::OpenSource& open_source) {
  const auto name_from = [&](auto* getter) {
    return literal_name(
        hdf5_text([&](char* text, size_t size) { return getter(creation, index, text, size); }), where);
  };
  const std::string file = name_from(H5Pget_virtual_filename);
  const auto path = file == "." ? owner : find_referenced_file(file, owner, "HDF5_VDS_PREFIX");
  if (!path) {
    fail(Category::data,
         "{} is virtual, and its source {} is missing\n"
         "Put it beside the virtual dataset's file, or set HDF5_VDS_PREFIX to its folder.",
         where, file);
  }
  const std::string name = name_from(H5Pget_virtual_dsetname);
  try {
    return open_source(*path, name);
  } catch (Error& error) {
    const std::string context = fmt::format("\nIt is a source of the virtual {}.", where);
    if (error.message.find(context) == std::string::npos) error.message += context;
    throw;
  }
}

}  // namespace

VirtualMap::VirtualMap(Hdf5Id dataset, const Hdf5Array& array, const OpenSource& open_source) {
  const std::string where = array.where();
  const Hdf5Check check{Category::data, "cannot read " + where};
  const Hdf5Id creation(check(H5Dget_create_plist(dataset)));
  const std::string owner = hdf5_path_of(dataset);
  // To measure an unlimited dataset, HDF5 opened its sources with locks, and will not also open them without.
  dataset = Hdf5Id();
  size_t count = 0;
  check(H5Pget_virtual_count(creation, &count));
  for (size_t index = 0; index < count; ++index) {
    const Hdf5Id own_space(check(H5Pget_virtual_vspace(creation, index)));
    if (H5Sget_select_type(own_space) == H5S_SEL_NONE) continue;
    const Hdf5Id source_space(check(H5Pget_virtual_srcspace(creation, index)));
    Hdf5Array& source = open_mapped_source(owner, creation, index, where, open_source);
    if (!Hdf5Selection::is_regular(own_space) || !Hdf5Selection::is_regular(source_space)) {
      fail(Category::data, "{} is virtual and maps {} by a list of indices, where slices were expected\n{}",
           where, source.where(), kListSourcesAdvice);
    }
    const auto here = Hdf5Selection::within(array.layout().shape, own_space);
    const auto there = Hdf5Selection::within(source.layout().shape, source_space);
    if (!here || !there || here->size() != there->size() ||
        source.layout().varying_rows != array.layout().varying_rows) {
      fail(Category::data,
           "{} is virtual, and its source {} of shape {} does not fit the part that it should fill\n"
           "Has the source changed since the virtual dataset was made?",
           where, source.where(), to_string(source.layout().shape));
    }
    mappings_.push_back({*here, *there, &source, here->elements_from(0).first});
  }
  std::ranges::sort(mappings_, {}, &Mapping::first_element);
  check_coverage(array);
}

void VirtualMap::check_coverage(const Hdf5Array& array) const {
  const Shape& shape = array.layout().shape;
  const Hdf5Check check{Category::data, "cannot read " + array.where()};
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  const Hdf5Id unmapped(check(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr)));
  int64_t mapped = 0;
  for (const Mapping& mapping : mappings_) {
    mapping.here.deselect_in(unmapped);
    mapped += mapping.here.size();
  }
  if (const int64_t missing = check(H5Sget_select_npoints(unmapped))) {
    std::vector<hsize_t> low(sizes.size());
    std::vector<hsize_t> high(sizes.size());
    check(H5Sget_select_bounds(unmapped, low.data(), high.data()));
    fail(Category::data, "{} is virtual, and {} of its {} elements have no source, between {} and {}",
         array.where(), missing, element_count(shape), to_string(Shape(low.begin(), low.end())),
         to_string(Shape(high.begin(), high.end())));
  }
  if (mapped > element_count(shape)) {
    fail(Category::data, "{} is virtual, and its sources overlap: they give {} elements for its {}",
         array.where(), mapped, element_count(shape));
  }
}

// Unless sources interleave, the last mapping that starts at or before the element is the one.
VirtualMap::Piece VirtualMap::piece_from(int64_t element) const {
  auto mapping = std::ranges::upper_bound(mappings_, element, {}, &Mapping::first_element);
  std::optional<Hdf5Selection::Run> members;
  while (!members) {
    expect(mapping != mappings_.begin(), "every element of a virtual dataset has a source");
    members = (--mapping)->here.members_from(element);
  }
  const Hdf5Selection::Run elements = mapping->there.elements_from(members->first);
  return {*mapping->source, elements.first, std::min(members->length, elements.length)};
}

}  // namespace lockstep
