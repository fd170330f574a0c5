#pragma once

#include <array>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/prepare/background.h>
#include <lockstep/data/prepare/job.h>
#include <lockstep/data/readers/json_records.h>

// What `prepare chat` and `prepare preferences` share.
namespace lockstep {

/// How many records share a fate, and what is known of the first.
struct ChatTally {
  void add(std::string text) {
    if (count++ == 0) first = std::move(text);
  }

  int64_t count = 0;
  std::string first;
};

/// Has records encoded in batches, and counts those that are refused on the way.
class ChatBatches {
 public:
  using Encode = std::vector<EncodedChat> (Tokenizer::*)(std::span<const std::string>);
  using Store = std::function<void(const EncodedChat& chat, const std::string& place)>;

  ChatBatches(Tokenizer& tokenizer, Encode encode, Store store);

  /// `spell` gives the last record of `source` as the tokenizer takes it, or "" to leave it out, or throws.
  void add(const JsonRecords& source, const std::function<std::string()>& spell);

  /// Encodes the rest, and fails if any of the `unit` was refused. Returns how many were added.
  int64_t finish(std::string_view unit);

 private:
  void start_batch();
  void flush();

  Tokenizer& tokenizer_;
  Encode encode_;
  Store store_;
  TextBatch batch_;
  std::vector<std::string> places_;
  int64_t records_ = 0;
  ChatTally refused_;
  BackgroundBatch background_;
};

/// Rows of tokens and of their mask, for each output.
class MaskedRows {
 public:
  struct Totals {
    int64_t rows = 0;
    int64_t tokens = 0;
    int64_t trained = 0;
    int64_t longest = 0;
  };

  MaskedRows(const PrepareJob& job, const Tokenizer& tokenizer, const char* tokens_name,
             const char* mask_name);

  void add(size_t output, const ChatRow& row, std::span<const int32_t> ends_of_turns);
  const Totals& totals(size_t output) const { return totals_[output]; }

  /// The tokens are written last.
  void write(size_t output, PreparedFile& file, const TokenizerFiles& files) const;

 private:
  const Tokenizer& tokenizer_;
  const char* tokens_name_;
  const char* mask_name_;
  ElementType type_;
  std::vector<Spool> tokens_;
  std::vector<Spool> masks_;
  std::vector<Spool> lengths_;
  std::array<Totals, 2> totals_{};
  std::set<int32_t> ends_;
};

/// Throws a `config` error unless the tokenizer has a template.
void require_chat_template(const Tokenizer& tokenizer);

}  // namespace lockstep
