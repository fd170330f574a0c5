#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/chat_message.h>
#include <lockstep/data/readers/chat_record.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/data/tokenizer/long_text.h>
#include <lockstep/tools/generate/prompts.h>

namespace lockstep {
namespace {

// Only the keys that belong in a prompt are passed on, since a record may also hold the answer to expect.
JsonRecord conversation_in(const JsonRecord& record, const JsonRecord& messages, const JsonRecords& source) {
  if (!messages.is_array()) source.refuse("its messages are not a list");
  JsonRecord kept{{"messages", messages}};
  for (const char* key :
       {"system", "system_prompt", "tools", "functions", "documents", "chat_template_kwargs"}) {
    if (record.contains(key)) kept[key] = record[key];
  }
  return JsonRecord::parse(standard_chat(kept, "messages", source).json);
}

std::vector<Prompt> prompts_in_records(InputStream& input, bool as_chat) {
  std::vector<Prompt> prompts;
  int64_t answered = 0;
  JsonRecords records(input);
  for (JsonRecord record; records.next(record);) {
    if (record.value("prompt", JsonRecord()).is_string()) {
      prompts.push_back({.text = record["prompt"]});
      continue;
    }
    const JsonRecord* given =
        first_value_of(record, {"messages", "conversations", "conversation", "chat", "prompt"});
    if (given == nullptr || (!as_chat && !given->is_array())) {
      records.refuse(fmt::format("it has no text under \"prompt\"{}; its keys are {}",
                                 as_chat ? " and no \"messages\"" : "", quoted_keys(record)));
    }
    if (!as_chat) records.refuse("it holds messages, which need --chat");
    JsonRecord chat = conversation_in(record, *given, records);
    JsonRecord& messages = chat["messages"];
    const auto ends_with = [&](const char* role) {
      return !messages.empty() && messages.back()["role"] == role;
    };
    if (ends_with("assistant")) ++answered;
    while (ends_with("assistant")) messages.erase(messages.size() - 1);
    if (messages.empty() || ends_with("system")) records.refuse("it has no message to answer");
    prompts.push_back({.chat = chat.dump()});
  }
  if (answered > 0) {
    notice(fmt::format("{} of {} conversations end with an answer, which is left out and generated anew",
                       answered, prompts.size()));
  }
  return prompts;
}

std::vector<Prompt> prompts_in_lines(InputStream& input) {
  std::vector<Prompt> prompts;
  LineReader lines(input);
  for (std::string line; lines.next(line);) {
    if (line.find_first_not_of(" \t") != std::string::npos) prompts.push_back({.text = line});
  }
  return prompts;
}

class PromptEncoder {
 public:
  PromptEncoder(Tokenizer& tokenizer, const ModelTraits& model) : tokenizer_(tokenizer), model_(model) {}

  std::vector<int32_t> next(const Prompt& prompt, bool as_chat, const std::optional<std::string>& system) {
    ++number_;
    if (!as_chat) {
      check_not_far_too_long(prompt.text);
      return checked(tokenizer_.encode(prompt.text));
    }
    JsonRecord chat = prompt.is_conversation() ? JsonRecord::parse(prompt.chat) : JsonRecord();
    JsonRecord& messages = chat["messages"];
    if (!prompt.is_conversation()) messages.push_back(turn("user", prompt.text));
    if (system && messages.front()["role"] != "system")
      messages.insert(messages.begin(), turn("system", *system));
    for (const JsonRecord& message : messages)
      check_not_far_too_long(message["content"].get_ref<const std::string&>());
    std::vector<int32_t> ids = checked(in_template(chat));
    if (messages.front()["role"] == "system" && !std::exchange(reads_system_, true)) {
      messages.front()["content"].get_ref<std::string&>() += " And more.";
      if (in_template(chat) == ids)
        fail(Category::config, "prompt {} has a system prompt, which the chat template ignores", number_);
    }
    return ids;
  }

 private:
  static JsonRecord turn(const char* role, const std::string& text) {
    if (valid_utf8_bytes(text) != text.size()) refuse_encoding(text, fmt::format("the {} prompt", role));
    return {{"role", role}, {"content", text}};
  }

  std::vector<int32_t> in_template(const JsonRecord& chat) const {
    try {
      return tokenizer_.encode_chat_prompt(chat.dump());
    } catch (const Error& error) {
      if (error.category != Category::data) throw;
      // The advice that follows is for those who prepare chats.
      fail(Category::data, "prompt {}: {}", number_, error.message.substr(0, error.message.find('\n')));
    }
  }

  void check_not_far_too_long(std::string_view text) const {
    if (!is_far_longer_than(model_.positions, text, tokenizer_)) return;
    fail(Category::config, "prompt {} has more than {} tokens, which is the model's {}", number_,
         model_.positions, model_.positions_key);
  }

  std::vector<int32_t> checked(std::vector<int32_t> ids) const {
    if (ids.empty() && tokenizer_.end_of_text()) ids = {*tokenizer_.end_of_text()};
    if (ids.empty())
      fail(Category::config, "prompt {} is empty, and the tokenizer has no token to start from", number_);
    if (std::ssize(ids) > model_.positions) {
      fail(Category::config, "prompt {} has {} tokens, but the model's {} is {}", number_, ids.size(),
           model_.positions_key, model_.positions);
    }
    if (const int32_t largest = std::ranges::max(ids); largest >= model_.vocabulary) {
      fail(Category::data,
           "prompt {} has the token {}, which is outside the model's vocabulary of {}\nIs this the model's "
           "own "
           "tokenizer?",
           number_, largest, model_.vocabulary);
    }
    return ids;
  }

  Tokenizer& tokenizer_;
  const ModelTraits& model_;
  int64_t number_ = 0;  // of the prompt at hand, from 1
  bool reads_system_ = false;
};

}  // namespace

std::vector<Prompt> read_prompts(const std::filesystem::path& file, bool as_chat) {
  constexpr int64_t kMostBytes = int64_t{256} << 20;
  InputStream input(file, [&](int64_t bytes) {
    if (bytes > kMostBytes)
      fail(Category::data, "{} has more than 256 MiB of prompts\nSplit it.", file.string());
  });
  std::vector<Prompt> prompts =
      has_json_name(file) ? prompts_in_records(input, as_chat) : prompts_in_lines(input);
  if (prompts.empty()) fail(Category::data, "{} has no prompt", file.string());
  return prompts;
}

std::vector<std::vector<int32_t>> encode_prompts(const std::vector<Prompt>& prompts, bool as_chat,
                                                 const std::optional<std::string>& system,
                                                 Tokenizer& tokenizer, const ModelTraits& model) {
  PromptEncoder encoder(tokenizer, model);
  std::vector<std::vector<int32_t>> encoded;
  encoded.reserve(prompts.size());
  for (const Prompt& prompt : prompts) encoded.push_back(encoder.next(prompt, as_chat, system));
  return encoded;
}

}  // namespace lockstep
