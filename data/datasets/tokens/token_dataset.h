#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/datasets/file_dataset.h>
#include <lockstep/data/datasets/tokens/token_rows.h>

namespace lockstep {

/// What all data sets of tokens share. A File is a view: it turns the rows of one file into one kind of
/// sample. Besides `path()` and `samples()` it has
/// - `rows()`, the span of its TokenRows, one for each text of a sample;
/// - `reads()`, for plan_reads;
/// - `why_empty()`, the end of the sentence "the data set has no sample".
template <class File>
class TokenDataset : public FileDataset<File> {
 public:
  std::optional<std::string> tokenizer() const final { return tokenizer_; }
  const std::string& first_file() const final { return first_file_; }

 protected:
  using Files = typename FileDataset<File>::Files;

  /// Makes each File from its path, the `arguments` and the open files.
  template <class Source, class... Arguments>
  Files open(const std::vector<std::string>& paths, const Source& source, int64_t vocabulary,
             const Arguments&... arguments) {
    constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
    expect(vocabulary > 0 && vocabulary <= kLargest, "the vocabulary is a positive int32");
    if (source.seq_len && (*source.seq_len < 1 || *source.seq_len > kLargest))
      fail(Category::config, "data.seq_len is {}, where 1 to {} was expected", *source.seq_len, kLargest);
    Files files;
    for (const std::string& path : paths) {
      const auto lock = lock_hdf5();
      const Hdf5Id file = open_hdf5_file(this->open_files().at(path).path());
      files.push_back(std::make_unique<File>(file, path, source, arguments..., this->open_files()));
    }
    return files;
  }

  /// Adds those files of a source that hold a sample, once they are cut. Some must.
  void add_cut_files(Files files, const std::string& name = "", int64_t share = 1) {
    const auto is_empty = [](const auto& file) { return file->samples() == 0; };
    if (std::ranges::all_of(files, is_empty)) {
      fail(Category::data, "{} has no sample{}{}", name.empty() ? "the data set" : "the source " + name,
           files.front()->why_empty(),
           files.size() > 1 ? "\nNo other file has enough either, and samples never span files." : "");
    }
    std::erase_if(files, is_empty);
    this->add_source(std::move(files), name, share);
  }

  /// After the last source: plans the reads, and refuses files that record different tokenizers.
  void finish_opening() {
    std::vector<FileReads> reads;
    int best = -1;
    for (const auto& file : this->files()) {
      reads.push_back(file->reads());
      for (const TokenRows& rows : file->rows()) {
        // The tokenizer in a file of chats has the template that the model learns.
        const TokenAttributes& recorded = rows.attributes();
        const int merit = (recorded.tokenizer ? 2 : 0) + (recorded.has_chats() ? 1 : 0);
        if (merit <= best) continue;
        best = merit;
        tokenizer_ = recorded.tokenizer;
        first_file_ = file->path();
      }
    }
    this->set_shuffle_warning(plan_reads(reads, std::ssize(this->sources()), this->open_files()));
    for (const auto& file : this->files()) {
      for (const TokenRows& rows : file->rows())
        check_tokenizers(first_file_, tokenizer_, file->path(), rows.attributes().tokenizer);
    }
    activity::beat();
  }

 private:
  std::optional<std::string> tokenizer_;
  std::string first_file_;
};

}  // namespace lockstep
