#include <limits>

#include <lockstep/data/format/attributes.h>
#include <lockstep/data/format/prepared_format.h>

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

class AttributeReader {
 public:
  AttributeReader(hid_t dataset, const std::string& where) : dataset_(dataset), where_(where) {}

  /// A count or a token.
  std::optional<int64_t> integer(const char* name) const {
    if (H5Aexists(dataset_, name) <= 0) return std::nullopt;
    const Hdf5Check check = check_for(name);
    int64_t value = 0;
    check(H5Aread(open(name, H5T_INTEGER, "integer"), H5T_NATIVE_INT64, &value));
    if (value < 0 || value > std::numeric_limits<int32_t>::max()) {
      fail(Category::data, "{}: it is {}, where 0 to 2^31 - 1 was expected", check.failure, value);
    }
    return value;
  }

  std::vector<int32_t> tokens(const char* name) const {
    if (H5Aexists(dataset_, name) <= 0) return {};
    const Hdf5Check check = check_for(name);
    const Hdf5Id attribute(check(H5Aopen(dataset_, name, H5P_DEFAULT)));
    std::vector<int32_t> values(check(H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute)))));
    check(H5Aread(attribute, H5T_NATIVE_INT32, values.data()));
    return values;
  }

  std::optional<std::string> text(const char* name) const {
    if (H5Aexists(dataset_, name) <= 0) return std::nullopt;
    open(name, H5T_STRING, "string");
    return attribute_as_text(dataset_, name);
  }

 private:
  Hdf5Check check_for(const char* name) const {
    return {Category::data, fmt::format("cannot read the attribute {} of {}", name, where_)};
  }

  Hdf5Id open(const char* name, H5T_class_t type_class, std::string_view kind) const {
    const Hdf5Check check = check_for(name);
    Hdf5Id attribute(check(H5Aopen(dataset_, name, H5P_DEFAULT)));
    if (H5Tget_class(Hdf5Id(H5Aget_type(attribute))) != type_class ||
        H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute))) != 1) {
      fail(Category::data, "{}: one {} was expected", check.failure, kind);
    }
    return attribute;
  }

  hid_t dataset_;
  const std::string& where_;
};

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

std::string attribute_as_text(hid_t object, const char* name) {
  const std::vector<std::string> texts = attribute_as_texts(object, name);
  return texts.size() == 1 ? texts.front() : "";
}

TokenAttributes TokenAttributes::of(hid_t dataset, const std::string& where) {
  const AttributeReader attributes(dataset, where);
  const std::optional<int64_t> format = attributes.integer(kFormatAttribute);
  if (!format) return {};
  if (*format > kPreparedFormat) {
    fail(Category::data,
         "{} has format version {}, and this Lockstep reads up to version {}\n"
         "Update Lockstep, or prepare the file again.",
         where, *format, kPreparedFormat);
  }
  return {.tokenizer = attributes.text(kTokenizerAttribute),
          .vocabulary = attributes.integer(kVocabularyAttribute),
          .end_of_text = attributes.integer(kEndOfTextAttribute),
          .longest_row = attributes.integer(kLongestRowAttribute),
          .mask = attributes.text(kMaskAttribute),
          .chat_template = attributes.text(kChatTemplateAttribute),
          .ends_of_turns = attributes.tokens(kEndsOfTurnsAttribute)};
}

}  // namespace lockstep
