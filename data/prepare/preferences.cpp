#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/log.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/chat_rows.h>
#include <lockstep/data/prepare/inputs.h>
#include <lockstep/data/readers/preference_record.h>

namespace lockstep {
namespace {

/// Turns each pair into a row for either answer, for each output.
class PreferenceRows {
 public:
  PreferenceRows(const PrepareJob& job, Tokenizer& tokenizer, bool are_chats)
      : job_(job),
        tokenizer_(tokenizer),
        are_chats_(are_chats),
        batches_(tokenizer, &Tokenizer::encode_preferences, std::bind_front(&PreferenceRows::store, this)),
        chosen_(job, tokenizer, "tokens", kLossMaskDataset),
        rejected_(job, tokenizer, kRejectedDataset, kRejectedMaskDataset) {}

  void add(const JsonRecord& record, const JsonRecords& source) {
    batches_.add(source, [&] {
      StandardPreference pair = standard_preference(record, are_chats_, source);
      if (pair.is_chat) {
        require_chat_template(tokenizer_);
      } else {
        ++plain_;
      }
      return std::move(pair.json);
    });
  }

  void finish() {
    const int64_t all = batches_.finish("pairs");
    for (const auto& [reason, pairs] : left_out_) {
      const std::string these =
          fmt::format("{} of {} pairs {}, the first at {}", pairs.count, all, reason, pairs.first);
      if (kept_ == 0) fail(Category::data, "nothing is left to learn from: there are {}", these);
      warn("left out " + these);
    }
    if (plain_ == 0 || !tokenizer_.has_chat_template()) return;
    notice(fmt::format("{} of {} pairs are plain text, and get no chat template. --chat would apply it",
                       plain_, all));
  }

  PreparedOutput write(size_t output, PreparedFile& file, const TokenizerFiles& files) const {
    for (const MaskedRows* rows : {&chosen_, &rejected_}) {
      rows->write(output, file, files);
      file.set(kContentAttribute, kPreferencesContent);
    }
    const MaskedRows::Totals& chosen = chosen_.totals(output);
    const MaskedRows::Totals& rejected = rejected_.totals(output);
    return {chosen.rows,
            fmt::format("{} pairs of up to {} tokens; the chosen answers have {} tokens, and the rejected {}",
                        chosen.rows, std::max(chosen.longest, rejected.longest), chosen.trained,
                        rejected.trained)};
  }

 private:
  void store(const EncodedChat& pair, const std::string& place) {
    if (pair.rows.empty()) return left_out_[pair.why_no_rows].add(place);
    const size_t output = job_.output_of(kept_++);
    chosen_.add(output, pair.rows.at(0), pair.ends_of_turns);
    rejected_.add(output, pair.rows.at(1), pair.ends_of_turns);
  }

  const PrepareJob& job_;
  const Tokenizer& tokenizer_;
  bool are_chats_;
  ChatBatches batches_;
  MaskedRows chosen_;
  MaskedRows rejected_;
  std::map<std::string, ChatTally> left_out_;
  int64_t kept_ = 0;
  int64_t plain_ = 0;
};

}  // namespace

Prepared prepare_preferences(const InputPaths& inputs, const std::filesystem::path& output,
                             const PrepareOptions& options, bool are_chats) {
  PrepareInputs sources(inputs, options, ArrowForm{});
  const PrepareJob job(sources.paths(), output, options);
  const auto tokenizer =
      Tokenizer::open(options.tokenizer.empty() ? TokenizerFiles::of_bytes() : options.tokenizer);
  PreferenceRows rows(job, *tokenizer, are_chats);
  for (size_t index = 0; index < sources.size(); ++index) {
    InputStream input = sources.open(index);
    JsonRecords records(input);
    for (JsonRecord record; records.next(record);) rows.add(record, records);
  }
  rows.finish();
  return job.write(
      "pairs", [&](size_t part, PreparedFile& file) { return rows.write(part, file, options.tokenizer); });
}

}  // namespace lockstep
