#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/chat_message.h>

namespace lockstep {
namespace {

constexpr int kMaxQuotedDepth = 64;  // copying and printing JSON recurse
constexpr std::array kMessageTextKeys = {"content", "value", "text", "refusal"};
constexpr std::array kMessageCallKeys = {"tool_calls", "function_call"};

bool part_has_type(const JsonRecord& part, std::initializer_list<const char*> types) {
  const JsonRecord* type = first_value_of(part, {"type"});
  return type != nullptr && std::ranges::any_of(types, [&](const char* name) { return *type == name; });
}

}  // namespace

const JsonRecord* first_value_of(const JsonRecord& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const auto found = object.find(key);
    if (found != object.end() && !found->is_null()) return &*found;
  }
  return nullptr;
}

bool is_blank_value(const JsonRecord& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

ChatPiece::ChatPiece(const JsonRecord& value, std::string name, const JsonRecords& source)
    : value_(value), name_(std::move(name)), source_(source) {}

JsonRecord ChatPiece::message() const {
  if (!value_.is_object()) refuse(fmt::format("is of type {}, not an object", value_.type_name()));
  const JsonRecord* role = first_value_of(value_, {"role", "from", "speaker"});
  if (role == nullptr) refuse("has no \"role\", only " + quoted_keys(value_));
  JsonRecord message = {{"role", role_of(*role)}, {"content", ""}};
  if (JsonRecord list = calls(); !list.empty()) message["tool_calls"] = std::move(list);

  const JsonRecord* content = nullptr;
  for (const auto& item : value_.items()) {
    const JsonRecord& value = item.value();
    const auto is_among = [&](const auto& keys) { return std::ranges::count(keys, item.key()) > 0; };
    if (&value == role || value.is_null() || is_among(kMessageCallKeys)) continue;
    if (!is_among(kMessageTextKeys)) {
      message[item.key()] = value;
    } else if (content == nullptr || is_blank_value(*content)) {
      content = &value;
    } else if (!is_blank_value(value) && value != *content) {
      refuse(fmt::format("has a second text, under \"{}\"\nKeep only one.", item.key()));
    }
  }
  if (content == nullptr && !message.contains("tool_calls"))
    refuse("has no text under \"content\"; its keys are " + quoted_keys(value_));
  if (content != nullptr) add_content(*content, message);
  return message;
}

void ChatPiece::add_content(const JsonRecord& content, JsonRecord& message) const {
  JsonRecord said = content;
  if (content.is_array()) {
    said.clear();
    std::string reasoning;
    for (const JsonRecord& part : content) {
      if (part_has_type(part, {"thinking", "reasoning"})) {
        reasoning += words_of(part);
      } else {
        said.push_back(part);
      }
    }
    if (!reasoning.empty()) message["reasoning_content"] = reasoning;
  }
  message["content"] = ChatPiece(said, name_, source_).text();
}

std::string ChatPiece::text() const {
  if (value_.is_string()) return value_;
  if (!value_.is_array()) refuse(fmt::format("holds a value of type {}, not text", value_.type_name()));
  std::string text;
  for (const JsonRecord& part : value_) {
    if (first_value_of(part, {"type"}) != nullptr &&
        !part_has_type(part, {"text", "input_text", "output_text"}))
      refuse("has a part that is not text: " + quoted_excerpt(part.dump()));
    text += words_of(part);
  }
  return text;
}

std::string ChatPiece::words_of(const JsonRecord& part) const {
  const JsonRecord* words =
      part.is_object() ? first_value_of(part, {"text", "value", "content", "thinking"}) : &part;
  if (words == nullptr || !words->is_string())
    refuse("has a part with no string under \"text\": " + quoted_excerpt(part.dump()));
  if (!ChatPiece(part, name_, source_).carries_loss())
    refuse("excludes one of its parts from the loss\nOnly a whole message can be excluded.");
  return *words;
}

JsonRecord ChatPiece::objects() const {
  if (is_blank_value(value_)) return JsonRecord::array();
  const auto check_depth = [&](int depth, JsonRecord::parse_event_t, JsonRecord&) {
    if (depth > kMaxQuotedDepth) refuse(fmt::format("nests more than {} levels deep", kMaxQuotedDepth));
    return true;
  };
  JsonRecord list =
      value_.is_string() ? JsonRecord::parse(value_.get<std::string>(), check_depth, false) : value_;
  if (list.is_object()) list = JsonRecord::array({list});
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&JsonRecord::is_object)))
    refuse("is not a list of objects");
  return list;
}

JsonRecord ChatPiece::calls() const {
  const auto under = [&](const char* key) {
    return ChatPiece(value_.value(key, JsonRecord()), fmt::format("\"{}\" of {}", key, name_), source_)
        .objects();
  };
  JsonRecord list = under("tool_calls");
  for (const JsonRecord& function : under("function_call"))
    list.push_back({{"type", "function"}, {"function", function}});
  for (const JsonRecord& call : list) {
    const JsonRecord* name = first_value_of(call.contains("function") ? call["function"] : call, {"name"});
    if (name == nullptr || !name->is_string())
      refuse("has a call without a name: " + quoted_excerpt(call.dump()));
  }
  return list;
}

bool ChatPiece::carries_loss() const {
  // Each key with the value that excludes. They are those of OpenAI, TRL, Axolotl, ms-swift and torchtune.
  static const std::map<std::string, bool> kFlags = {
      {"weight", false}, {"train", false}, {"training", false}, {"loss", false}, {"masked", true}};
  bool carries = true;
  for (const auto& [key, excludes] : kFlags) {
    const JsonRecord* flag = first_value_of(value_, {key.c_str()});
    if (flag == nullptr) continue;
    if (flag->is_boolean() || *flag == 0 || *flag == 1) {
      carries = carries && (*flag == true || *flag == 1) != excludes;
    } else {
      refuse(fmt::format("has the \"{}\" {}, where 0 or 1 was expected\nChange or remove that key.", key,
                         quoted_excerpt(flag->dump())));
    }
  }
  // A label may also be a class, of which 0 is as good as any other.
  const JsonRecord label = value_.is_object() ? value_.value("label", JsonRecord()) : JsonRecord();
  if (label == 0 || label == "false" || label == "False") {
    refuse(fmt::format(
        "has the \"label\" {}, which may mark a bad answer\nWrite false to leave it out, or remove "
        "that key to train on it.",
        label.dump()));
  }
  return carries && label != false;
}

// A misspelt assistant would silently carry no loss, so unknown roles are refused.
std::string ChatPiece::role_of(const JsonRecord& role) const {
  static const std::map<std::string, std::string> kRoles = {
      {"system", "system"},    {"developer", "developer"}, {"user", "user"},      {"human", "user"},
      {"prompter", "user"},    {"assistant", "assistant"}, {"gpt", "assistant"},  {"chatgpt", "assistant"},
      {"bot", "assistant"},    {"model", "assistant"},     {"ai", "assistant"},   {"tool", "tool"},
      {"observation", "tool"}, {"function", "tool"},       {"ipython", "ipython"}};
  std::string name = role.is_string() ? role.get<std::string>() : role.dump();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto known = kRoles.find(name);
  if (known == kRoles.end()) {
    refuse(fmt::format("has the role {}, where system, user, assistant or tool was expected",
                       quoted_excerpt(name)));
  }
  return known->second;
}

void ChatPiece::refuse(std::string_view problem) const {
  source_.refuse(fmt::format("{} {}", name_, problem));
}

}  // namespace lockstep
