#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

namespace lockstep {

struct PythonModule {
  std::string_view name;
  std::string_view source;
};

/// The command that runs the `main` of the last module. One more argument may follow it.
std::vector<std::string> python_command(std::span<const PythonModule> modules);

/// Runs a Python script, whose standard input is a socket for both requests and replies. The interpreter is
/// $LOCKSTEP_PYTHON or python3. If it ends early, the next call fails with the last of what it printed.
class PythonChild {
 public:
  /// The script is the `main` of the last module. Each can import those before it. `packages` are what
  /// it needs, as pip names them.
  explicit PythonChild(std::span<const PythonModule> modules, std::string packages = "transformers jinja2");
  PythonChild(const PythonChild&) = delete;
  PythonChild& operator=(const PythonChild&) = delete;
  ~PythonChild();

  const std::string& interpreter() const { return interpreter_; }

  void send(std::string_view bytes);

  /// These wait for the next line of the replies, or for so many of their bytes.
  std::string receive_line();
  std::string receive(size_t count);

  /// Throws a `config` error that says what to install. `cause` is the text of the script's ImportError.
  [[noreturn]] void refuse_missing(std::string_view purpose, std::string_view cause) const;

 private:
  struct Descriptor {
    ~Descriptor();
    int number = -1;
  };

  void receive_more();
  void wait_until_ready(short events);
  int stop();
  [[noreturn]] void report_end();

  std::string interpreter_;
  std::string packages_;
  std::string received_;
  std::string ending_;  // for each thread that finds it gone
  Descriptor socket_;
  Descriptor output_;
  pid_t pid_ = 0;
};

}  // namespace lockstep
