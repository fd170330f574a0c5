#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/data/readers/chat_message.h>
#include <lockstep/data/readers/chat_record.h>
#include <lockstep/data/readers/preference_record.h>

namespace lockstep {
namespace {

bool has_filled_key(const JsonRecord& record, const char* key) {
  const JsonRecord* value = first_value_of(record, {key});
  return value != nullptr && !is_blank_value(*value);
}

std::string plain_preference(const JsonRecord& record, const JsonRecords& source) {
  const JsonRecord prompt = record.value("prompt", JsonRecord());
  if (!prompt.is_null() && !prompt.is_string())
    source.refuse(fmt::format("\"prompt\" is of type {}, where text was expected", prompt.type_name()));
  const auto refuse_any = [&](std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (!has_filled_key(record, key)) continue;
      source.refuse(fmt::format(
          "the record's \"{}\" has no place in a pair of plain texts\nGive --chat to make a chat of each "
          "record, or remove that key.",
          key));
    }
  };
  refuse_any({"system", "system_prompt", "history", "tools", "image", "images"});
  if (prompt.is_null())
    refuse_any({"instruction", "question", "query", "input", "messages", "conversations"});
  return JsonRecord{{"prompt", prompt}, {"chosen", record["chosen"]}, {"rejected", record["rejected"]}}
      .dump();
}

JsonRecord messages_of_answer(const JsonRecord& answer) {
  if (answer.is_object()) return JsonRecord::array({answer});
  if (answer.is_array() && !answer.empty()) return answer;
  return JsonRecord::array({{{"role", "assistant"}, {"content", answer.is_array() ? "" : answer}}});
}

/// One answer's whole chat. It has `prompt_messages` if the record gives the prompt apart from that answer.
JsonRecord chat_with_answer(JsonRecord record, const char* key, const JsonRecords& source) {
  const JsonRecord answer = messages_of_answer(record[key]);
  const JsonRecord* earlier = first_value_of(record, {"prompt", "messages", "conversations"});
  const bool has_list = earlier != nullptr && earlier->is_array() && !earlier->empty();
  // Many data sets have a prompt, and yet repeat it at the start of both answers.
  const JsonRecord first = ChatPiece(answer.front(), fmt::format("\"{}\"", key), source).message();
  const bool continues = first["role"] == "assistant" ||
                         (has_list && ChatPiece(earlier->front(), "message 1", source).message() != first);
  JsonRecord whole = continues && has_list ? *earlier : JsonRecord::array();
  whole.insert(whole.end(), answer.begin(), answer.end());
  record[key] = std::move(whole);
  record.erase("label");  // of a pair, it does not mark a bad answer

  JsonRecord chat = parse_record(standard_chat(record, key, source).json);
  if (continues) chat["prompt_messages"] = chat["messages"].size() - answer.size();
  return chat;
}

}  // namespace

StandardPreference standard_preference(const JsonRecord& record, bool as_chat, const JsonRecords& source) {
  bool is_chat = as_chat || record.value("prompt", JsonRecord()).is_array();
  for (const char* key : {"chosen", "rejected"}) {
    const JsonRecord* answer = first_value_of(record, {key});
    if (answer == nullptr) {
      source.refuse(fmt::format(
          "the record has no value for \"{}\"; its keys are {}\nA pair has \"chosen\" and \"rejected\", and "
          "usually \"prompt\".",
          key, quoted_keys(record)));
    }
    if (!answer->is_string() && !answer->is_structured()) {
      source.refuse(fmt::format("\"{}\" is of type {}, where text or a list of messages was expected", key,
                                answer->type_name()));
    }
    is_chat = is_chat || answer->is_structured();
  }
  if (!is_chat) return {plain_preference(record, source)};
  const JsonRecord pair = {{"chosen", chat_with_answer(record, "chosen", source)},
                           {"rejected", chat_with_answer(record, "rejected", source)}};
  return {pair.dump(), true};
}

}  // namespace lockstep
