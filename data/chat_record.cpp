#include <algorithm>
#include <cctype>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/data/chat_record.h>
#include <lockstep/data/utf8.h>

namespace lockstep {
namespace {

// Data sets exported from tables give every record every key, and null where it has no value.
const JsonRecord* first_value_of(const JsonRecord& object, std::initializer_list<std::string> keys) {
  for (const std::string& key : keys) {
    const auto found = object.find(key);
    if (found != object.end() && !found->is_null()) return &*found;
  }
  return nullptr;
}

class ChatSpeller {
 public:
  explicit ChatSpeller(const JsonRecords& source) : source_(source) {}

  JsonRecord messages_of(const JsonRecord& record, const std::string& field) {
    const JsonRecord* list =
        field.empty() ? first_value_of(record, {"messages", "conversations", "conversation", "chat"})
                      : first_value_of(record, {field});
    if (list != nullptr) {
      add_list(*list);
    } else if (!field.empty() || !add_exchange(record)) {
      source_.refuse(fmt::format("the record has no {}, only {}\nName the key of the messages with --field.",
                                 quoted_excerpt(field.empty() ? "messages" : field), quoted_keys(record)));
    }
    if (messages_.empty()) source_.refuse("the chat has no messages");
    const JsonRecord* system = first_value_of(record, {"system", "system_prompt"});
    if (system != nullptr && messages_.front()["role"] != "system" && !text_of(*system).empty()) {
      messages_.insert(messages_.begin(), JsonRecord{{"role", "system"}, {"content", text_of(*system)}});
    }
    return messages_;
  }

 private:
  // One question and its answer, as in Alpaca and in prompt-completion data.
  bool add_exchange(const JsonRecord& record) {
    const JsonRecord* prompt = first_value_of(record, {"instruction", "prompt", "question", "input"});
    const JsonRecord* answer = first_value_of(record, {"output", "completion", "response", "answer"});
    if (prompt == nullptr || answer == nullptr) return false;
    if (prompt->is_array() && answer->is_array()) {
      add_list(*prompt);
      add_list(*answer);
      return true;
    }
    if (const JsonRecord* history = first_value_of(record, {"history"})) {
      for (const JsonRecord& pair : *history) {
        if (!pair.is_array() || pair.size() != 2)
          source_.refuse("\"history\" is not a list of pairs of texts");
        add_pair(text_of(pair[0]), text_of(pair[1]));
      }
    }
    std::string question = text_of(*prompt);
    const JsonRecord* context = first_value_of(record, {"input", "context"});
    if (context != nullptr && context != prompt && !text_of(*context).empty())
      question += "\n\n" + text_of(*context);
    add_pair(question, text_of(*answer));
    return true;
  }

  void add_pair(const std::string& question, const std::string& answer) {
    messages_.push_back({{"role", "user"}, {"content", question}});
    messages_.push_back({{"role", "assistant"}, {"content", answer}});
  }

  void add_list(const JsonRecord& list) {
    if (!list.is_array()) {
      source_.refuse(fmt::format("the messages are of type {}, where a list was expected", list.type_name()));
    }
    for (const JsonRecord& message : list) add_message(message);
  }

  // Other keys, such as tool_calls, are the template's business.
  void add_message(const JsonRecord& message) {
    if (!message.is_object())
      refuse_message(fmt::format("is of type {}, not an object", message.type_name()));
    const JsonRecord* role = first_value_of(message, {"role", "from", "speaker"});
    const JsonRecord* content = first_value_of(message, {"content", "value", "text"});
    if (role == nullptr) refuse_message("has no \"role\", only " + quoted_keys(message));
    if (content == nullptr && first_value_of(message, {"tool_calls"}) == nullptr) {
      refuse_message("has no text under \"content\"; its keys are " + quoted_keys(message));
    }
    JsonRecord standard = {{"role", role_of(*role)},
                           {"content", content != nullptr ? text_of(*content) : ""}};
    for (const auto& item : message.items()) {
      const JsonRecord& value = item.value();
      if (&value != role && &value != content && !value.is_null()) standard[item.key()] = value;
    }
    messages_.push_back(std::move(standard));
  }

  // A misspelt assistant would silently carry no loss, so unknown roles are refused.
  std::string role_of(const JsonRecord& role) const {
    static const std::map<std::string, std::string> kRoles = {
        {"system", "system"},    {"developer", "developer"}, {"user", "user"},      {"human", "user"},
        {"prompter", "user"},    {"assistant", "assistant"}, {"gpt", "assistant"},  {"chatgpt", "assistant"},
        {"bot", "assistant"},    {"model", "assistant"},     {"ai", "assistant"},   {"tool", "tool"},
        {"observation", "tool"}, {"function", "function"},   {"ipython", "ipython"}};
    std::string name = role.is_string() ? role.get<std::string>() : role.dump();
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    const auto known = kRoles.find(name);
    if (known == kRoles.end()) {
      refuse_message(fmt::format("has the role {}, where system, user, assistant or tool was expected",
                                 quoted_excerpt(name)));
    }
    return known->second;
  }

  std::string text_of(const JsonRecord& content) const {
    if (content.is_string()) return content;
    if (!content.is_array())
      refuse_message(fmt::format("holds a value of type {}, not text", content.type_name()));
    std::string text;
    for (const JsonRecord& part : content) {
      const JsonRecord* words = part.is_object() ? first_value_of(part, {"text"}) : &part;
      if (words == nullptr || !words->is_string()) {
        refuse_message("has a part that is not text: " + quoted_excerpt(part.dump()));
      }
      text += words->get_ref<const std::string&>();
    }
    return text;
  }

  [[noreturn]] void refuse_message(std::string_view problem) const {
    source_.refuse(fmt::format("message {} {}", messages_.size() + 1, problem));
  }

  const JsonRecords& source_;
  JsonRecord messages_ = JsonRecord::array();
};

}  // namespace

std::string standard_chat(const JsonRecord& record, const std::string& field, const JsonRecords& source) {
  JsonRecord chat = {{"messages", ChatSpeller(source).messages_of(record, field)}};
  const JsonRecord* tools = first_value_of(record, {"tools"});
  const bool is_blank = tools == nullptr ||
                        (tools->is_string() ? tools->get_ref<const std::string&>().empty() : tools->empty());
  if (!is_blank) chat["tools"] = *tools;
  return chat.dump();
}

}  // namespace lockstep
