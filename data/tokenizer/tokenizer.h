#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/tokenizer/tokenizer_files.h>

namespace lockstep {

/// The special tokens that transformers puts around a text.
struct TextFrame {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

struct ChatRow {
  std::vector<int32_t> ids;
  std::vector<uint8_t> loss_mask;  ///< 1 for the answers, the tokens that end their turns included.
};

struct EncodedChat {
  std::vector<ChatRow> rows;  ///< Each answer is in one, after the prompt that serving would give it.
  std::vector<int32_t> ends_of_turns;
  std::string problem;      ///< Why there are no rows, and what to do, if the chat is refused.
  std::string why_no_rows;  ///< For a pair that teaches nothing, such as "with an empty answer".
};

/// Texts to encode at once.
struct TextBatch {
  void add(std::string text);

  /// Two segments to join in one row. Either all texts of a batch have two, or none has.
  void add(std::string text, std::string second);

  /// Whether more would take memory and gain no speed.
  bool is_full() const { return texts.size() >= 1024 || bytes >= size_t{1} << 20; }

  std::vector<std::string> texts;
  std::vector<std::string> seconds;
  size_t bytes = 0;
};

/// An encoder's input, with its special tokens.
struct EncodedText {
  std::vector<int32_t> ids;
  std::vector<uint8_t> types;  ///< Of each token, if there are two segments.
  bool is_truncated = false;
};

/// Turns text into token ids and back, exactly as transformers does. Threads that share it take turns.
class Tokenizer {
 public:
  /// The byte tokenizer runs in this process. Any other starts a Python child, $LOCKSTEP_PYTHON or python3,
  /// which takes seconds and lives as long as the result.
  static std::unique_ptr<Tokenizer> open(const TokenizerFiles& files) { return start(files).get(); }

  /// The same for a caller that has other work meanwhile.
  using Starting = std::future<std::unique_ptr<Tokenizer>>;
  static Starting start(const TokenizerFiles& files);

  virtual ~Tokenizer() = default;

  /// With the special tokens that transformers adds.
  std::vector<int32_t> encode(std::string_view text);

  /// Many texts at once, each without its frame().
  virtual std::vector<std::vector<int32_t>> encode_bare(std::span<const std::string> texts) = 0;
  virtual TextFrame frame() const = 0;

  /// Each with its special tokens, and cut to `max_length` as by transformers' truncation=True.
  virtual std::vector<EncodedText> encode_texts(const TextBatch& batch,
                                                std::optional<int64_t> max_length) = 0;

  /// Refuses a length that the special tokens would fill.
  void check_max_length(int64_t max_length, bool has_two_segments);

  /// Each chat is a JSON object with the `messages` and other `options` of transformers' apply_chat_template,
  /// and the places of the `answers` that carry loss.
  virtual std::vector<EncodedChat> encode_chats(std::span<const std::string> chats) = 0;

  /// Two rows for each pair, as TRL's DPOTrainer has them. A pair is a JSON object whose `chosen` and
  /// `rejected` are texts, beside a `prompt` or null, or else chats, each with its number of
  /// `prompt_messages` unless their common start is the prompt.
  virtual std::vector<EncodedChat> encode_preferences(std::span<const std::string> pairs) = 0;

  /// Such a chat, which needs no `answers`, followed by the opening of the assistant's turn.
  virtual std::vector<int32_t> encode_chat_prompt(std::string_view chat) = 0;

  /// Special tokens are shown. Bytes that make no whole character, and ids without a token, come out as
  /// U+FFFD, so the result is always UTF-8.
  virtual std::string decode(std::span<const int32_t> ids) = 0;

  virtual std::optional<int32_t> end_of_text() const = 0;

  /// Its text, or JSON if there are several by name. It is empty if there is none.
  virtual std::string chat_template() const = 0;
  bool has_chat_template() const { return !chat_template().empty(); }

  /// One more than the largest id.
  virtual int64_t vocabulary() const = 0;

  /// The tokenizer.json that transformers runs, which can differ from the folder's. It may also have `roles`,
  /// with the ids of `bos`, `unk` and `pad`, and `sample_chat`, the text of a prompt of three turns.
  virtual std::string definition() = 0;
};

/// Loads the files with transformers, in a child process that runs tokenizer_child.py.
Tokenizer::Starting start_python_tokenizer(const TokenizerFiles& files);

}  // namespace lockstep
