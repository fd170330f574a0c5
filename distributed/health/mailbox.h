#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>

#include <lockstep/distributed/transport/mpi.h>

namespace lockstep {

/// Short messages between the ranks' watchdogs. It has a communicator of its own and never blocks, so a dead
/// or frozen peer cannot hold it up. Any thread may use it.
class Mailbox {
 public:
  struct Letter {
    int sender = 0;
    int subject = 0;
    std::string text;
  };

  /// All ranks construct theirs together.
  Mailbox();

  /// Failures are ignored: the caller learns of a lost peer by its silence.
  void post(int to, int subject, std::string text);

  std::optional<Letter> collect();

 private:
  struct Outgoing {
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Comm comm_ = MPI_COMM_NULL;
  std::mutex mutex_;
  std::list<Outgoing> outgoing_;
};

}  // namespace lockstep
