#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/hdf5/prepared_format.h>
#include <lockstep/data/hdf5/prepared_prompt.h>

namespace lockstep {

bool was_prepared_without_prompt(const std::string& path, const std::string& dataset) {
  const auto lock = lock_hdf5();
  const Hdf5Id file = open_hdf5_file(path);
  const Hdf5Id tokens = open_hdf5_dataset(file, path, dataset);
  return H5Aexists(tokens, kContentAttribute) > 0 && H5Aexists(tokens, kPromptAttribute) <= 0;
}

}  // namespace lockstep
