#include "emulator/doubles/mpi_messages.h"

namespace lockstep::emulator {
namespace {

std::vector<Bytes>& abandoned() {
  static auto* const buffers = new std::vector<Bytes>;
  return *buffers;
}

}  // namespace

std::unique_ptr<Message> Message::send(int peer, int tag, Bytes bytes) {
  auto message = std::make_unique<Message>(peer, tag);
  message->bytes_ = std::move(bytes);
  message->posted_ = true;
  MPI_Isend(message->bytes_.data(), static_cast<int>(message->bytes_.size()), MPI_BYTE, peer, tag,
            MPI_COMM_WORLD, &message->request_);
  return message;
}

std::unique_ptr<Message> Message::receive(int peer, int tag) {
  return std::make_unique<Message>(peer, tag);
}

bool Message::is_waiting(int tag) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  return found != 0;
}

Message::~Message() {
  if (request_ != MPI_REQUEST_NULL) abandoned().push_back(std::move(bytes_));
}

bool Message::complete() {
  int flag = 0;
  if (!posted_) {
    MPI_Message match = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(peer_, tag_, MPI_COMM_WORLD, &flag, &match, &status);
    if (flag == 0) return false;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    bytes_.resize(static_cast<size_t>(size));
    MPI_Imrecv(bytes_.data(), size, MPI_BYTE, &match, &request_);
    posted_ = true;
  }
  MPI_Test(&request_, &flag, MPI_STATUS_IGNORE);
  return flag != 0;
}

}  // namespace lockstep::emulator
