#include <algorithm>

#include <lockstep/core/base/log.h>
#include <lockstep/data/prepare/job.h>
#include <lockstep/data/readers/array_file.h>
#include <lockstep/data/readers/input_folder.h>
#include <lockstep/data/readers/token_file.h>

namespace lockstep {
namespace {

// Megatron names a data set by what its two files have in common, and a pattern may match both.
InputPaths token_files_among(const InputPaths& inputs) {
  const InputPaths named = expand_folders(inputs);
  InputPaths files;
  for (std::filesystem::path path : named) {
    if (path == "-")
      fail(Category::config, "token files cannot be read from standard input\nGive their names.");
    if (path.extension() == ".idx") {
      if (std::ranges::count(named, path.replace_extension(".bin")) > 0) continue;
    } else if (!exists(path) && std::filesystem::exists(path.native() + ".bin")) {
      path += ".bin";
    }
    files.push_back(std::move(path));
  }
  return files;
}

/// The tokens of several files as one stream, which is read where it lies.
class JoinedTokens {
 public:
  explicit JoinedTokens(const InputPaths& files) : files_(files) {
    for (const std::filesystem::path& file : files) {
      const TokenLayout& layout = layouts_.emplace_back(read_token_layout(file));
      if (layout.type.kind != type().kind || layout.type.bytes != type().bytes) {
        fail(Category::data, "{} holds {}, which cannot be joined to the {} of {}", file.string(),
             numpy_name_of(layout.type), numpy_name_of(type()), files.front().string());
      }
      bytes_before_.push_back(bytes_before_.back() + layout.count * layout.type.bytes);
    }
  }

  ElementType type() const { return layouts_.front().type; }
  int64_t bytes() const { return bytes_before_.back(); }

  /// With a tokenizer, it checks the ids.
  void read(int64_t offset, std::span<std::byte> bytes, const Tokenizer* tokenizer) const {
    while (!bytes.empty()) {
      const size_t file = std::ranges::upper_bound(bytes_before_, offset) - bytes_before_.begin() - 1;
      const int64_t within = offset - bytes_before_[file];
      const auto piece = bytes.first(std::min(std::ssize(bytes), bytes_before_[file + 1] - offset));
      InputFile(files_[file]).read(layouts_[file].offset + within, piece);
      if (tokenizer != nullptr) {
        check_token_ids({reinterpret_cast<const char*>(piece.data()), piece.size()}, type(),
                        tokenizer->vocabulary(), files_[file], within / type().bytes);
      }
      offset += std::ssize(piece);
      bytes = bytes.subspan(piece.size());
    }
  }

  // Without --append-eod, only Megatron's index tells where a document ends.
  void warn_of_unmarked_documents(int32_t end_of_text) const {
    for (size_t file = 0; file < files_.size(); ++file) {
      if (layouts_[file].offset > 0) continue;  // llm.c cuts its files anywhere
      int64_t last = 0;
      read(bytes_before_[file + 1] - type().bytes,
           std::as_writable_bytes(std::span(&last, 1)).first(type().bytes), nullptr);
      if (last == end_of_text) continue;
      return warn(
          fmt::format("{} does not end with the end-of-text token {}, so nothing may part its documents",
                      files_[file].string(), end_of_text));
    }
  }

 private:
  const InputPaths& files_;
  std::vector<TokenLayout> layouts_;
  std::vector<int64_t> bytes_before_{0};  // each file's tokens, and the end
};

}  // namespace

Prepared prepare_tokens(const InputPaths& inputs, const std::filesystem::path& output,
                        const PrepareOptions& options) {
  const InputPaths files = token_files_among(inputs);
  const PrepareJob job(files, output, options);
  const JoinedTokens stream(files);
  const auto tokenizer = options.tokenizer.empty() ? nullptr : Tokenizer::open(options.tokenizer);
  if (const auto end = tokenizer ? tokenizer->end_of_text() : std::nullopt)
    stream.warn_of_unmarked_documents(*end);
  make_folder_of(output);
  make_folder_of(options.eval_output);

  const ElementType type = stream.type();
  const int64_t all = stream.bytes() / type.bytes;
  return job.write("tokens", [&](size_t part, PreparedFile& file) {
    const int64_t first = part == PrepareJob::kTrain ? 0 : job.train_share_of(all);
    const int64_t tokens = part == PrepareJob::kTrain ? job.train_share_of(all) : all - first;
    file.add_array("tokens", type, {tokens}, [&](int64_t offset, std::span<std::byte> bytes) {
      offset += first * type.bytes;
      stream.read(offset, bytes, tokenizer.get());
      if (options.on_progress) options.on_progress(offset + std::ssize(bytes), stream.bytes());
    });
    if (tokenizer) file.set_tokenizer(options.tokenizer, *tokenizer);
    return PreparedOutput{tokens, fmt::format("{} tokens of {}", tokens, numpy_name_of(type))};
  });
}

}  // namespace lockstep
