#include <nlohmann/json.hpp>

#include <lockstep/core/error.h>
#include <lockstep/data/json_records.h>
#include <lockstep/data/utf8.h>
#include <lockstep/launch/prompts_file.h>

namespace lockstep {
namespace {

std::vector<std::string> prompts_in_records(InputStream& input) {
  std::vector<std::string> prompts;
  JsonRecords records(input);
  for (JsonRecord record; records.next(record);) {
    if (!record.value("prompt", JsonRecord()).is_string())
      records.refuse(fmt::format("it has no text under \"prompt\"; its keys are {}", quoted_keys(record)));
    prompts.push_back(record["prompt"]);
  }
  return prompts;
}

std::vector<std::string> prompts_in_lines(InputStream& input) {
  std::vector<std::string> prompts;
  input.begin_text();
  while (input.peek() != InputStream::kEnd) {
    const int64_t number = input.line();
    std::string line;
    for (int letter = input.get(); letter != InputStream::kEnd && letter != '\n' && letter != '\r';
         letter = input.get())
      line += static_cast<char>(letter);
    if (valid_utf8_bytes(line) < line.size())
      fail(Category::data, "{}, line {} is not UTF-8 text", input.name(), number);
    if (line.find_first_not_of(" \t") != std::string::npos) prompts.push_back(std::move(line));
  }
  return prompts;
}

}  // namespace

std::vector<std::string> read_prompts(const std::filesystem::path& file) {
  constexpr int64_t kMostBytes = int64_t{256} << 20;
  InputStream input(file, [&](int64_t bytes) {
    if (bytes > kMostBytes)
      fail(Category::data, "{} has more than 256 MiB of prompts\nSplit it.", file.string());
  });
  std::string extension = (file.extension() == ".gz" ? file.stem() : file).extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  std::vector<std::string> prompts =
      extension.find("json") != std::string::npos ? prompts_in_records(input) : prompts_in_lines(input);
  if (prompts.empty()) fail(Category::data, "{} has no prompt", file.string());
  return prompts;
}

}  // namespace lockstep
