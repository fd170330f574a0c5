#include <algorithm>
#include <iterator>
#include <set>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/chat_message.h>
#include <lockstep/data/readers/chat_record.h>

namespace lockstep {
namespace {

using ChatKeys = std::vector<std::string>;

const ChatKeys kMessageListKeys = {"messages", "conversations", "conversation", "chat"};
const ChatKeys kSystemKeys = {"system", "system_prompt"};
const ChatKeys kQuestionKeys = {"instruction", "prompt", "question", "query", "input", "context"};
const ChatKeys kAnswerKeys = {"output", "completion", "response", "answer"};
const ChatKeys kReasoningKeys = {"reasoning_content", "reasoning", "thinking"};
const ChatKeys kOtherChatKeys = {"history", "chosen", "rejected", "tool_calls", "function_call"};
const ChatKeys kMediaKeys = {"image", "images", "audio", "audios", "video", "videos"};

bool is_message_list(const JsonRecord& value) {
  return value.is_array() &&
         (value.empty() || first_value_of(value.front(), {"role", "from", "speaker"}) != nullptr);
}

class ChatSpeller {
 public:
  ChatSpeller(const JsonRecord& record, const std::string& field, const JsonRecords& source)
      : record_(record), field_(field), source_(source) {}

  StandardChat chat() {
    for (const std::string& key : present(kMediaKeys))
      source_.refuse(fmt::format("the record has \"{}\", but only text is trained\nRemove such chats.", key));
    add_messages();
    if (turns_.empty()) source_.refuse("the chat has no messages");
    add_system_prompt();
    if (field_.empty()) refuse_unused_keys();

    StandardChat chat;
    const bool counts = ChatPiece(record_, "the record", source_).carries_loss();
    JsonRecord messages = JsonRecord::array();
    std::vector<size_t> answers;
    for (Turn& turn : turns_) {
      // A greeting that opens a chat has no prompt to follow.
      const bool is_answer = turn.is_from("assistant") && !messages.empty();
      chat.is_answered |= is_answer;
      if (is_answer && counts && turn.carries_loss) answers.push_back(messages.size());
      messages.push_back(std::move(turn.message));
    }
    chat.has_loss = !answers.empty();
    chat.json =
        JsonRecord{{"messages", std::move(messages)}, {"answers", answers}, {"options", options()}}.dump();
    return chat;
  }

 private:
  struct Turn {
    Turn(JsonRecord message, bool carries_loss) : message(std::move(message)), carries_loss(carries_loss) {}
    Turn(const char* role, const std::string& text) : message({{"role", role}, {"content", text}}) {}

    bool is_from(const char* role) const { return message["role"] == role; }
    const std::string& text() const { return message["content"].get_ref<const std::string&>(); }

    JsonRecord message;
    bool carries_loss = true;
  };
  using Turns = std::vector<Turn>;

  /// Those with a value, or else the first that is not null if `even_blank`.
  ChatKeys present(const ChatKeys& keys, bool even_blank = false) const {
    ChatKeys found;
    ChatKeys blank;
    for (const std::string& key : keys) {
      if (const JsonRecord* value = first_value_of(record_, {key.c_str()}))
        (is_blank_value(*value) ? blank : found).push_back(key);
    }
    if (found.empty() && even_blank && !blank.empty()) found = {blank.front()};
    return found;
  }

  ChatPiece take(const std::string& key) {
    used_.insert(key);
    return {record_[key], quoted_excerpt(key), source_};
  }

  // The messages, with the question before them and the answer after them if they lack those.
  void add_messages() {
    ChatKeys lists = present(field_.empty() ? kMessageListKeys : ChatKeys{field_}, /*even_blank=*/true);
    ChatKeys answers = present(kAnswerKeys, /*even_blank=*/lists.empty());
    const bool lacks_field = !field_.empty() && lists.empty();
    if (!field_.empty() && !lists.empty() && record_[field_].is_string()) {
      answers = std::exchange(lists, present(kMessageListKeys));
    }
    const bool has_question = !present(kQuestionKeys, /*even_blank=*/true).empty();
    if (lacks_field || (lists.empty() && (answers.empty() || !has_question))) {
      refuse_preferences();
      source_.refuse(fmt::format("the record has no {}, only {}\nName the key of the messages with --field.",
                                 quoted_excerpt(field_.empty() ? "messages" : field_), quoted_keys(record_)));
    }
    if (!lists.empty()) turns_ = turns_under(lists.front());
    const auto first = std::ranges::find_if(turns_, [](const Turn& turn) { return !turn.is_from("system"); });
    if (first == turns_.end() || first->is_from("assistant")) {
      const Turns question = question_turns();
      turns_.insert(first, question.begin(), question.end());
    }
    const bool is_named = !answers.empty() && answers.front() == field_;
    if (!answers.empty() && !turns_.empty() &&
        (is_named || !turns_.back().is_from("assistant") || lists.empty()))
      add_answer(answers.front());
  }

  Turns turns_under(const std::string& key) {
    const JsonRecord& list = record_[key];
    used_.insert(key);
    if (!list.is_array())
      source_.refuse(fmt::format("the messages are of type {}, where a list was expected", list.type_name()));
    Turns turns;
    for (const JsonRecord& message : list) {
      const ChatPiece piece(message, fmt::format("message {}", turns.size() + 1), source_);
      JsonRecord standard = piece.message();
      turns.emplace_back(std::move(standard), piece.carries_loss());
    }
    return turns;
  }

  Turns history_turns() {
    if (present({"history"}).empty()) return {};
    if (is_message_list(record_["history"])) return turns_under("history");
    const ChatPiece history = take("history");
    Turns turns;
    for (const JsonRecord& pair : record_["history"]) {
      if (!pair.is_array() || pair.size() != 2) history.refuse("is not a list of pairs of texts");
      turns.emplace_back("user", ChatPiece(pair[0], "\"history\"", source_).text());
      turns.emplace_back("assistant", ChatPiece(pair[1], "\"history\"", source_).text());
    }
    return turns;
  }

  // As in Alpaca and in prompt-completion data. Blank lines join the texts.
  Turns question_turns() {
    Turns turns = history_turns();
    const ChatKeys keys = present(kQuestionKeys, /*even_blank=*/true);
    if (keys.empty()) return turns;
    if (is_message_list(record_[keys.front()])) {
      std::ranges::move(turns_under(keys.front()), std::back_inserter(turns));
      return turns;
    }
    std::string question;
    std::set<std::string> seen;
    for (const std::string& key : keys) {
      const std::string text = take(key).text();
      if (seen.insert(text).second) question += (question.empty() ? "" : "\n\n") + text;
    }
    turns.emplace_back("user", question);
    return turns;
  }

  void add_answer(const std::string& key) {
    if (is_message_list(record_[key])) {
      std::ranges::move(turns_under(key), std::back_inserter(turns_));
      return;
    }
    turns_.emplace_back("assistant", take(key).text());
    if (const ChatKeys reasoning = present(kReasoningKeys); !reasoning.empty() && field_.empty())
      turns_.back().message["reasoning_content"] = take(reasoning.front()).text();
  }

  void add_system_prompt() {
    for (const std::string& key : present(kSystemKeys)) {
      const std::string text = take(key).text();
      if (!turns_.front().is_from("system")) turns_.insert(turns_.begin(), Turn("system", text));
      if (turns_.front().text().find(text) == std::string::npos)
        source_.refuse(fmt::format("the record's \"{}\" is a second system prompt\nKeep only one.", key));
    }
  }

  // Many data sets repeat their first question, or the end of their answer, under a key of its own.
  bool is_repeated(const JsonRecord& value) const {
    if (!value.is_string())
      return std::ranges::any_of(used_, [&](const auto& key) { return record_[key] == value; });
    return std::ranges::any_of(turns_, [&](const Turn& turn) {
      return turn.text().find(value.get_ref<const std::string&>()) != std::string::npos;
    });
  }

  void refuse_preferences() const {
    if (!field_.empty() || present({"chosen", "rejected"}).empty()) return;
    source_.refuse(
        "the record has a \"chosen\" or a \"rejected\" answer\n"
        "Use `lockstep prepare preferences`, or give --field chosen to train on the chosen answers alone.");
  }

  void refuse_unused_keys() const {
    refuse_preferences();
    for (const ChatKeys* keys :
         {&kMessageListKeys, &kQuestionKeys, &kAnswerKeys, &kReasoningKeys, &kOtherChatKeys}) {
      for (const std::string& key : present(*keys)) {
        if (used_.contains(key) || is_repeated(record_[key])) continue;
        source_.refuse(
            fmt::format("the record's \"{}\" has no place in the chat that its other keys make\nRemove that "
                        "key, or name the messages or the answer with --field to ignore it.",
                        key));
      }
    }
  }

  // What apply_chat_template takes beside the messages.
  JsonRecord options() {
    JsonRecord options = JsonRecord::object();
    for (const std::string& key : present({"chat_template_kwargs"})) {
      for (const JsonRecord& some : take(key).objects()) options.update(some);
    }
    for (const std::string& key : present({"tools", "functions", "documents"})) {
      for (const JsonRecord& item : take(key).objects()) {
        if (key == "functions") {
          options["tools"].push_back({{"type", "function"}, {"function", item}});
        } else {
          options[key].push_back(item);
        }
      }
    }
    return options;
  }

  const JsonRecord& record_;
  const std::string& field_;
  const JsonRecords& source_;
  Turns turns_;
  std::set<std::string> used_;
};

}  // namespace

StandardChat standard_chat(const JsonRecord& record, const std::string& field, const JsonRecords& source) {
  return ChatSpeller(record, field, source).chat();
}

}  // namespace lockstep
