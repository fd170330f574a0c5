#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/python_reader.h>

namespace lockstep {

PythonReader::PythonReader(std::span<const PythonModule> modules, const std::string& package)
    : child_(modules, package), package_(package) {}

void PythonReader::send(const nlohmann::json& request) {
  child_.send(request.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

nlohmann::json PythonReader::receive(const std::string& file, std::string& content) {
  nlohmann::json facts = nlohmann::json::parse(child_.receive_line());
  if (facts.contains("missing")) child_.refuse_missing("read " + file, facts["missing"].get<std::string>());
  if (facts.contains("error")) {
    fail(Category::data, "{} cannot read {}: {}\nWas it copied or downloaded in full?", package_, file,
         terminal_safe(facts["error"].get<std::string>()));
  }
  content = child_.receive(facts.at("bytes"));
  return facts;
}

std::string PythonReader::in_hex(const std::filesystem::path& path) {
  std::string digits;
  for (const unsigned char byte : path.native()) digits += fmt::format("{:02x}", byte);
  return digits;
}

}  // namespace lockstep
