#pragma once

// The NCCL double's transport. It is all point to point on MPI_COMM_WORLD, under tags of its own, because
// NCCL's calls give it no moment at which every rank could make an MPI communicator.

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include <mpi.h>

namespace lockstep::emulator {

using Bytes = std::vector<std::byte>;

// These three serve every group, so ranks that order two groups' calls differently see a mismatch where NCCL
// would deadlock.
constexpr int kCollectiveTag = 1 << 22;
constexpr int kSendTag = kCollectiveTag + 1;
constexpr int kReceiveTag = kCollectiveTag + 2;  ///< Says that a receive has been posted.

/// From here on, each group has tags of its own to connect with.
constexpr int kFirstGroupTag = kCollectiveTag + 3;

template <class T>
void append(Bytes& bytes, std::span<const T> values) {
  bytes.insert(bytes.end(), std::as_bytes(values).begin(), std::as_bytes(values).end());
}

template <class T>
T read_at(const Bytes& bytes, size_t index = 0) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

/// A message on its way out or in. MPI uses its bytes until it is complete, so one that is abandoned
/// before then gives them up for good.
class Message {
 public:
  static std::unique_ptr<Message> send(int peer, int tag, Bytes bytes);

  /// Of any length. `peer` may be MPI_ANY_SOURCE.
  static std::unique_ptr<Message> receive(int peer, int tag);

  /// Whether any rank has sent one that nothing has received yet.
  static bool is_waiting(int tag);

  Message(int peer, int tag) : peer_(peer), tag_(tag) {}
  ~Message();
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  /// Makes progress, and never blocks.
  bool complete();

  const Bytes& bytes() const { return bytes_; }

 private:
  int peer_;
  int tag_;
  Bytes bytes_;
  bool posted_ = false;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace lockstep::emulator
