#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/readers/image_reader.h>
#include <lockstep/data/readers/sentence_reader.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>

// The work of `lockstep prepare`. Inputs are those of inputs.h, and are read once, in bounded memory. Each
// output appears whole or not at all, in a folder that is made if need be.
namespace lockstep {

struct PrepareOptions {
  std::filesystem::path eval_output;  ///< Where held-out data goes. Empty holds out none.
  double eval_fraction = 0.1;
  TokenizerFiles tokenizer;           ///< Without files, text is taken as bytes.
  std::string field;                  ///< The key of a JSON record's text or messages, if not the usual one.
  std::vector<std::string> datasets;  ///< For tables and arrays: one name for all inputs, or one for each.
  /// In bytes of input, or in images. The total is 0 if it is not known.
  std::function<void(int64_t done, int64_t total)> on_progress;
};

struct PreparedOutput {
  int64_t count = 0;    ///< Of tokens, chats or rows.
  std::string summary;  ///< "1200 tokens".
};

struct Prepared {
  PreparedOutput train;
  PreparedOutput eval;
};

using InputPaths = std::vector<std::filesystem::path>;

/// Text files and JSONL, as the stream /tokens. Each file or record is a document, and ends with the
/// tokenizer's end-of-text token if it has one.
Prepared prepare_text(const InputPaths& inputs, const std::filesystem::path& output,
                      const PrepareOptions& options = {});

/// JSONL chats, as the variable-length rows of /tokens and /loss_mask.
Prepared prepare_chat(const InputPaths& inputs, const std::filesystem::path& output,
                      const PrepareOptions& options);

/// Pairs of a chosen and a rejected answer, as rows like a chat's in /tokens and /rejected_tokens. If they
/// `are_chats`, even plain strings go through the chat template.
Prepared prepare_preferences(const InputPaths& inputs, const std::filesystem::path& output,
                             const PrepareOptions& options, bool are_chats);

/// Lines, JSON records or a table's rows, as an encoder's variable-length rows of /tokens. Labels and the
/// form of tables are those of `csv`.
Prepared prepare_sentences(const InputPaths& inputs, const std::filesystem::path& output,
                           const PrepareOptions& options, const SentenceOptions& sentences,
                           const CsvOptions& csv);

/// Tables of numbers, as /inputs and /labels.
Prepared prepare_csv(const InputPaths& inputs, const std::filesystem::path& output,
                     const PrepareOptions& options, const CsvOptions& csv);

enum class ArrayFormat { idx, npy };

/// Arrays of numbers. Unless the options name datasets, the first is /inputs and the second /labels.
Prepared prepare_arrays(ArrayFormat format, const InputPaths& inputs, const std::filesystem::path& output,
                        const PrepareOptions& options = {});

/// Megatron's and llm.c's files of token ids, joined as the stream /tokens.
Prepared prepare_tokens(const InputPaths& inputs, const std::filesystem::path& output,
                        const PrepareOptions& options = {});

struct ImageOptions {
  ImageGeometry geometry;
  std::vector<std::string> classes;  ///< The subfolders that stand for 0, 1, ...
  bool skips_broken = false;
};

/// The images in a folder as /inputs. If they lie in subfolders, the names of those are their /labels.
Prepared prepare_images(const std::filesystem::path& folder, const std::filesystem::path& output,
                        const PrepareOptions& options, const ImageOptions& images);

}  // namespace lockstep
