#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include <follow.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/tokenizer/python_child.h>
#include <lockstep/tools/track/track.h>

namespace lockstep {

void track(const TrackRequest& request) {
  for (const std::string& text : {request.run, request.project, request.name}) {
    if (valid_utf8_bytes(text) < text.size()) fail(Category::config, "{} is not UTF-8", quoted_excerpt(text));
  }
  std::vector<std::string> words = python_command(kTrackModules);
  words.push_back(nlohmann::json{
      {"run", request.run},
      {"to", request.to},
      {"project", request.project},
      {"name", request.name},
      {"follows", request.follows},
      {"waits",
       request.waits}}.dump());
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments[0], arguments.data());
  fail(Category::config,
       "cannot run {}: {}\n`track` needs Python, with `pip install {}`. Set LOCKSTEP_PYTHON to choose the "
       "interpreter.",
       words[0], std::strerror(errno), request.to);
}

}  // namespace lockstep
