#pragma once

#include <filesystem>
#include <span>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include <lockstep/data/tokenizer/python_child.h>

namespace lockstep {

/// A Python child that reads files with one package, and replies as child_replies.py does.
class PythonReader {
 public:
  PythonReader(std::span<const PythonModule> modules, const std::string& package);

  void send(const nlohmann::json& request);

  /// The facts of the next reply, whose bytes go to `content`. A failure is blamed on `file`.
  nlohmann::json receive(const std::string& file, std::string& content);

  /// A path for a request. JSON could not hold one that is not UTF-8.
  static std::string in_hex(const std::filesystem::path& path);

 private:
  PythonChild child_;
  std::string package_;
};

}  // namespace lockstep
