#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/readers/json_records.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/launch/cli/prompts_file.h>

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
  LineReader lines(input);
  for (std::string line; lines.next(line);) {
    if (line.find_first_not_of(" \t") != std::string::npos) prompts.push_back(line);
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
  std::vector<std::string> prompts =
      has_json_name(file) ? prompts_in_records(input) : prompts_in_lines(input);
  if (prompts.empty()) fail(Category::data, "{} has no prompt", file.string());
  return prompts;
}

}  // namespace lockstep
