#include <lockstep/data/prepared_format.h>
#include <lockstep/data/token_writer.h>

namespace lockstep {
namespace {

constexpr const char* kByteTokenizer = "bytes";
constexpr int64_t kByteVocabulary = 256;

}  // namespace

TokenWriter::TokenWriter(const std::filesystem::path& path, int64_t tokens)
    : staged_(path), check_{Category::io, "cannot write " + path.string()}, tokens_(tokens) {
  std::error_code error;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), error);
  if (error) fail(Category::io, "cannot make the folder of {}: {}", path.string(), error.message());
  const Hdf5Id access = hdf5_file_access();
  file_ = Hdf5Id(check_(H5Fcreate(staged_.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access)));

  // Without time stamps, the same text gives the same file.
  const Hdf5Id creation(check_(H5Pcreate(H5P_DATASET_CREATE)));
  check_(H5Pset_obj_track_times(creation, false));
  const hsize_t size = tokens;
  const Hdf5Id space(check_(H5Screate_simple(1, &size, nullptr)));
  dataset_ =
      Hdf5Id(check_(H5Dcreate2(file_, "tokens", H5T_STD_U8LE, space, H5P_DEFAULT, creation, H5P_DEFAULT)));

  const Hdf5Id text(check_(H5Tcopy(H5T_C_S1)));
  check_(H5Tset_size(text, H5T_VARIABLE));
  set_attribute(kFormatAttribute, H5T_NATIVE_INT64, &kPreparedFormat);
  set_attribute(kTokenizerAttribute, text, static_cast<const void*>(&kByteTokenizer));
  set_attribute(kVocabularyAttribute, H5T_NATIVE_INT64, &kByteVocabulary);
}

void TokenWriter::set_attribute(const char* name, hid_t type, const void* value) {
  const Hdf5Id scalar(check_(H5Screate(H5S_SCALAR)));
  const Hdf5Id attribute(check_(H5Acreate2(dataset_, name, type, scalar, H5P_DEFAULT, H5P_DEFAULT)));
  check_(H5Awrite(attribute, type, value));
}

void TokenWriter::append(std::span<const std::byte> tokens) {
  const hsize_t start = written_;
  const hsize_t count = tokens.size();
  const Hdf5Id piece(check_(H5Screate_simple(1, &count, nullptr)));
  const Hdf5Id place(check_(H5Dget_space(dataset_)));
  check_(H5Sselect_hyperslab(place, H5S_SELECT_SET, &start, nullptr, &count, nullptr));
  check_(H5Dwrite(dataset_, H5T_NATIVE_UINT8, piece, place, H5P_DEFAULT, tokens.data()));
  written_ += std::ssize(tokens);
}

void TokenWriter::finish() {
  expect(tokens_left() == 0, "every token was written");
  check_(H5Dclose(dataset_.release()));
  check_(H5Fclose(file_.release()));
}

}  // namespace lockstep
