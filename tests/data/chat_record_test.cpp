#include <nlohmann/json.hpp>

#include <lockstep/data/readers/chat_record.h>

#include "support.h"

namespace lockstep {
namespace {

class ChatRecordTest : public InTemporaryFolder {
 protected:
  static nlohmann::json read(const std::string& text, const std::string& field = "") {
    write_text("a.jsonl", "\n" + text);
    InputStream input("a.jsonl");
    JsonRecords records(input);
    JsonRecord record;
    records.next(record);
    return nlohmann::json::parse(standard_chat(record, field, records).json);
  }

  /// "user: a | *assistant: b", with a star for each turn that carries loss.
  static std::string outline(const std::string& text, const std::string& field = "") {
    const nlohmann::json chat = read(text, field);
    std::string result;
    for (size_t place = 0; const nlohmann::json& message : chat["messages"]) {
      const bool has_loss = std::count(chat["answers"].begin(), chat["answers"].end(), place++) > 0;
      result += fmt::format("{}{}{}: {}", result.empty() ? "" : " | ", has_loss ? "*" : "",
                            message["role"].get<std::string>(), message["content"].get<std::string>());
    }
    return result;
  }

  /// A record of the question "q" and an assistant's message with these keys.
  static std::string answered(const std::string& keys, const std::string& of_record = "") {
    return fmt::format(
        R"({{{}"messages": [{{"role": "user", "content": "q"}}, {{"role": "assistant", {}}}]}})", of_record,
        keys);
  }
};

TEST_F(ChatRecordTest, EveryKnownKeyIsUsed) {
  const std::string plain = "user: q | *assistant: a";
  const std::string asking = R"([{"role": "user", "content": "q"}])";
  const std::string telling = R"([{"role": "assistant", "content": "a"}])";
  EXPECT_EQ(outline(R"({"instruction": "i", "question": "q", "context": "c", "answer": "a"})"),
            "user: i\n\nq\n\nc | *assistant: a");
  EXPECT_EQ(outline(R"({"instruction": "", "input": "q", "output": "", "response": "a"})"), plain);
  EXPECT_EQ(outline(R"({"response": "a", "messages": )" + asking + "}"), plain);
  EXPECT_EQ(outline(R"({"completion": "a", "prompt": )" + asking + "}"), plain);
  EXPECT_EQ(outline(R"({"prompt": "q", "completion": )" + telling + "}"), plain);
  EXPECT_EQ(outline(R"({"prompt": "q", "messages": )" + telling + "}"), plain);
  EXPECT_EQ(outline(answered(R"("content": "a")", R"("prompt": "q", "answer": "a", "id": 7, )")), plain);
  EXPECT_EQ(outline(answered(R"("content": [{"type": "text", "value": "a"}])")), plain);
  EXPECT_EQ(outline(answered(R"("content": null, "refusal": "a")")), plain);
  EXPECT_EQ(
      outline(R"({"history": [["h", "i"]], "prompt": )" + asking + R"(, "completion": )" + telling + "}"),
      "user: h | *assistant: i | " + plain);
}

TEST_F(ChatRecordTest, TheFieldChoosesAmongAnswers) {
  const std::string plain = "user: q | *assistant: a";
  EXPECT_EQ(outline(R"({"prompt": "q", "chosen": "a", "rejected": "b"})", "chosen"), plain);
  EXPECT_EQ(outline(R"({"prompt": "q", "chosen": [{"role": "assistant", "content": "a"}]})", "chosen"),
            plain);
  EXPECT_EQ(outline(R"({"question": "q", "response": "b", "answer": "a"})", "answer"), plain);
  EXPECT_EQ(outline(answered(R"("content": "a")", R"("rejected": "b", "answer": "c", )"), "messages"), plain);
}

TEST_F(ChatRecordTest, CallsAndReasoningAreKeptInTransformersSpelling) {
  const auto answer_of = [](const std::string& text) { return read(text)["messages"][1]; };
  const std::string function = R"({"name": "f", "arguments": "{}"})";
  const std::string calls = R"([{"type": "function", "function": )" + function + "}]";
  const auto calling =
      nlohmann::json::parse(R"({"role": "assistant", "content": "", "tool_calls": )" + calls + "}");
  EXPECT_EQ(answer_of(answered(R"("content": null, "tool_calls": )" + calls)), calling);
  EXPECT_EQ(answer_of(answered(R"("tool_calls": )" + nlohmann::json(calls).dump())), calling);
  EXPECT_EQ(answer_of(answered(R"("content": "", "tool_calls": [], "function_call": )" + function)), calling);
  EXPECT_EQ(answer_of(answered(R"("content": "a", "tool_calls": [])")),
            nlohmann::json::parse(R"({"role": "assistant", "content": "a"})"));

  const auto thinking =
      nlohmann::json::parse(R"({"role": "assistant", "content": "a", "reasoning_content": "r"})");
  EXPECT_EQ(answer_of(answered(R"("content": [{"type": "reasoning", "text": "r"}, "a"])")), thinking);
  EXPECT_EQ(answer_of(R"({"question": "q", "reasoning": "r", "answer": "a"})"), thinking);

  const std::string options = R"("chat_template_kwargs": {"x": 1}, "functions": [)" + function + "], ";
  EXPECT_EQ(read(answered(R"("content": "a")", options))["options"],
            nlohmann::json::parse(R"({"x": 1, "tools": )" + calls + "}"));
}

TEST_F(ChatRecordTest, WhatTheDataExcludesCarriesNoLoss) {
  for (const std::string flag :
       {R"("weight": 0)", R"("weight": 0.0)", R"("label": false)", R"("train": false)",
        R"("training": false)", R"("loss": false)", R"("masked": true)"}) {
    EXPECT_EQ(outline(answered(R"("content": "a", )" + flag)), "user: q | assistant: a") << flag;
    EXPECT_EQ(outline(answered(R"("content": "a")", flag + ", ")), "user: q | assistant: a") << flag;
  }
  for (const std::string flag :
       {R"("weight": 1)", R"("weight": null)", R"("label": true)", R"("masked": false)"})
    EXPECT_EQ(outline(answered(R"("content": "a", )" + flag)), "user: q | *assistant: a") << flag;
}

TEST_F(ChatRecordTest, AChatThatCouldBeMisreadIsRefused) {
  const std::string said = R"("content": "a")";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"dialog": []})", "only \"dialog\""},
      {R"({"messages": []})", "no messages"},
      {R"({"messages": "[]"})", "of type string"},
      {R"({"messages": [{"role": "asistant", "content": "a"}]})", "message 1 has the role \"asistant\""},
      {R"({"messages": [{"role": "user", "content": null}]})", "message 1 has no text"},
      {R"({"prompt": "q", "chosen": "a", "rejected": "b"})", "--field chosen"},
      {R"({"question": "q", "response": "b", "answer": "a"})", "\"answer\" has no place"},
      {R"({"system": "s", "messages": [{"role": "system", "content": "t"}]})", "second system prompt"},
      {answered(said, R"("chosen": "b", "rejected": "c", )"), "--field chosen"},
      {answered(said, R"("response": "b", )"), "\"response\" has no place"},
      {answered(said, R"("instruction": "i", )"), "\"instruction\" has no place"},
      {answered(said, R"("images": ["a.png"], )"), "only text"},
      {answered(said, R"("label": 0, )"), "may mark a bad answer"},
      {answered(said, R"("tools": "clock", )"), "not a list of objects"},
      {answered(said + R"(, "weight": 0.5)"), "message 2 has the \"weight\""},
      {answered(said + R"(, "value": "b")"), "second text"},
      {answered(said + R"(, "tool_calls": [{"id": "1"}])"), "without a name"},
      {answered(R"("content": null, "tool_calls": [])"), "message 2 has no text"},
      {answered(R"("content": [{"type": "image"}])"), "not text"},
      {answered(R"("content": [{"type": "text", "words": "a"}])"), "no string under \"text\""},
      {answered(R"("content": [{"text": "a", "train": false}])"), "Only a whole message"}};
  for (const auto& example : cases)
    EXPECT_TRUE(fails(Category::data, {"a.jsonl, line 2", example.second}, [&] { read(example.first); }));
}

}  // namespace
}  // namespace lockstep
