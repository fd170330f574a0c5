#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include <lockstep/data/files/element_type.h>
#include <lockstep/data/files/spool.h>

// Megatron's and llm.c's files of token ids.
namespace lockstep {

/// Where the tokens lie in a file. They go on to its end, and there is at least one.
struct TokenLayout {
  ElementType type;
  int64_t offset = 0;  ///< In bytes.
  int64_t count = 0;
};

/// Some file's bytes. The name is for messages.
struct NamedBytes {
  std::string_view name;
  int64_t size = 0;
  ByteSource read;
};

/// These throw a `data` error unless the index or the header describes exactly the bytes that are there.
TokenLayout parse_megatron_index(const NamedBytes& index, std::string_view tokens_name, int64_t tokens_size);
TokenLayout parse_llmc_header(const NamedBytes& file);

/// A file is Megatron's if it has an .idx beside it.
TokenLayout read_token_layout(const std::filesystem::path& path);

}  // namespace lockstep
