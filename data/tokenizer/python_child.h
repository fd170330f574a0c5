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
  /// The script is the `main` of the last module. Each can import those before it.
  explicit PythonChild(std::span<const PythonModule> modules);
  PythonChild(const PythonChild&) = delete;
  PythonChild& operator=(const PythonChild&) = delete;
  ~PythonChild();

  const std::string& interpreter() const { return interpreter_; }

  void send(std::string_view bytes);

  /// Waits for the one line that answers what was sent.
  std::string receive_line();

 private:
  struct Descriptor {
    ~Descriptor();
    int number = -1;
  };

  void wait_until_ready(short events);
  int stop();
  [[noreturn]] void report_end();

  std::string interpreter_;
  Descriptor socket_;
  Descriptor output_;
  pid_t pid_ = 0;
};

}  // namespace lockstep
