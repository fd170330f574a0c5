#pragma once

#include <string>
#include <string_view>

#include <sys/types.h>

namespace lockstep {

/// Runs a Python script, whose standard input is a socket for both requests and replies. The interpreter is
/// $LOCKSTEP_PYTHON or python3. If it ends early, the next call fails with the last of what it printed.
class PythonChild {
 public:
  explicit PythonChild(std::string_view script);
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
