#include <limits>

#include <lockstep/data/format/attributes.h>
#include <lockstep/data/format/prepared_format.h>

namespace lockstep {
namespace {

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

std::vector<std::string> prepared_names(hid_t dataset, const char* name) {
  return H5Aexists(dataset, kFormatAttribute) > 0 ? attribute_as_texts(dataset, name)
                                                  : std::vector<std::string>();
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
