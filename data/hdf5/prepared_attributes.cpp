#include <lockstep/data/hdf5/prepared_attributes.h>
#include <lockstep/data/hdf5/prepared_format.h>

namespace lockstep {
namespace {

constexpr int64_t kMaxAttributeBytes = int64_t{1} << 20;

std::vector<std::string> attribute_strings(hid_t attribute, hid_t type, size_t count) {
  std::vector<std::string> texts;
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    if (H5Aread(attribute, type, static_cast<void*>(pointers.data())) < 0) return {};
    for (char* text : pointers) {
      texts.emplace_back(text == nullptr ? "" : text);
      H5free_memory(text);
    }
    return texts;
  }
  const size_t width = H5Tget_size(type);
  std::string bytes(count * width, '\0');
  if (H5Aread(attribute, type, bytes.data()) < 0) return {};
  for (size_t first = 0; first < bytes.size(); first += width) {
    const std::string padded = bytes.substr(first, width);
    texts.push_back(padded.substr(0, padded.find('\0')));
  }
  return texts;
}

}  // namespace

std::vector<std::string> attribute_as_texts(hid_t object, const char* name) {
  const Hdf5Id attribute(H5Aopen(object, name, H5P_DEFAULT));
  if (!attribute.valid()) return {};
  const Hdf5Id type(H5Aget_type(attribute));
  const hssize_t count = H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute)));
  if (count <= 0 || H5Tget_size(type) > static_cast<size_t>(kMaxAttributeBytes / count)) return {};
  if (H5Tget_class(type) == H5T_STRING) return attribute_strings(attribute, type, count);

  std::vector<double> numbers(count);
  if (H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers.data()) < 0) return {};
  std::vector<std::string> texts;
  texts.reserve(count);
  for (const double number : numbers) texts.push_back(fmt::format("{}", number));
  return texts;
}

std::vector<std::string> prepared_names(hid_t dataset, const char* name) {
  return H5Aexists(dataset, kFormatAttribute) > 0 ? attribute_as_texts(dataset, name)
                                                  : std::vector<std::string>();
}

std::string prepared_text_attribute(hid_t object, const char* name) {
  const std::vector<std::string> texts = attribute_as_texts(object, name);
  return texts.size() == 1 ? texts.front() : "";
}

}  // namespace lockstep
