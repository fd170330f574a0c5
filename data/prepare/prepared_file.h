#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/files/element_type.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/spool.h>
#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/tokenizer/tokenizer.h>

namespace lockstep {

/// The narrowest unsigned type for the ids of a vocabulary.
ElementType token_type_for(int64_t vocabulary);

/// Appends ids as elements of that type.
void append_tokens(Spool& spool, ElementType type, std::span<const int32_t> ids);

/// "uint16", "float32".
std::string numpy_name_of(ElementType type);

/// Writes one output of `lockstep prepare` or `predict`, in the format of prepared_format.h. The same content
/// gives the same bytes. Hold lock_hdf5() while using it.
class PreparedFile {
 public:
  /// Nothing appears at `path` before publish().
  explicit PreparedFile(const std::filesystem::path& path);

  /// A contiguous dataset, stored in little-endian order whatever the source's.
  void add_array(const std::string& name, ElementType type, const Shape& shape, const ByteSource& source);

  /// The same, to be filled by write_rows.
  void add_unwritten(const std::string& name, ElementType type, const Shape& shape);

  /// Writes `count` steps along the first axis of the dataset that was added last, given in its own type.
  void write_rows(int64_t first, int64_t count, const void* elements);

  /// Lets an earlier dataset count as the one that was added last.
  void return_to(const std::string& name);

  /// A variable-length dataset. `lengths` holds an int64 a row.
  void add_rows(const std::string& name, ElementType type, const Spool& lengths, const Spool& values);

  /// These set an attribute of the dataset that was added last.
  void set(const char* attribute, int64_t value);
  void set(const char* attribute, const std::vector<int64_t>& values);
  void set(const char* attribute, const std::string& value);
  void set(const char* attribute, const std::vector<std::string>& values);

  /// Records what made the dataset that was added last, and embeds its files.
  void set_tokenizer(const TokenizerFiles& files, const Tokenizer& tokenizer);

  /// Completes the file. It is a step of its own so that all outputs can be whole before any is published.
  void finish();
  void publish() { staged_.publish(); }

 private:
  Hdf5Id create_dataset(const std::string& name, hid_t type, const Shape& shape);
  Hdf5Id type_of(ElementType type) const;
  void write_block(hid_t dataset, hid_t type, const std::vector<hsize_t>& start,
                   const std::vector<hsize_t>& count, const void* elements) const;
  void write_attribute(hid_t object, const char* name, hid_t type, hid_t space, const void* value) const;
  void write_texts(hid_t object, const char* name, hid_t space, const std::vector<std::string>& texts) const;
  void embed(const TokenizerFiles& files);

  StagedFile staged_;
  Hdf5Check check_;
  Hdf5Id file_;
  Hdf5Id dataset_;
};

}  // namespace lockstep
