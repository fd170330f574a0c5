#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

struct InspectOptions {
  std::string dataset;            ///< Of the sample. By default tokens, or else inputs, if the file has one.
  std::string mask;               ///< By default the one that `lockstep prepare` recorded, if any.
  std::optional<int64_t> sample;  ///< By default the first.
  int64_t seq_len = 0;            ///< For a stream of tokens. By default 64, or what a shorter stream has.
  std::string tokenizer;          ///< "bytes" or a folder. By default the file's own.
};

/// What an HDF5 file holds, and one sample of it: lines that are safe to print on a terminal, without a
/// final line break. Tokens are decoded, with those that carry loss between ⟦ and ⟧.
std::string describe_data_file(const std::filesystem::path& path, const InspectOptions& options = {});

/// The second half of that, for the dataset that `options` name.
std::string describe_sample(const std::string& path, const InspectOptions& options);

/// "HDF5 1.10.8", of the library that is loaded.
std::string hdf5_version();

}  // namespace lockstep
