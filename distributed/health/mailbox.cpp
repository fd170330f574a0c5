#include <lockstep/distributed/health/mailbox.h>

namespace lockstep {
namespace {

// Small enough that MPI sends it in one piece, so receiving never waits for the sender.
constexpr size_t kMaxLetterBytes = 3900;

}  // namespace

Mailbox::Mailbox() {
  mpi::check(MPI_Comm_dup(MPI_COMM_WORLD, &comm_), "MPI_Comm_dup");
}

void Mailbox::post(int to, int subject, std::string text) {
  if (text.size() > kMaxLetterBytes) text.resize(kMaxLetterBytes);
  const std::lock_guard lock(mutex_);
  Outgoing& letter = outgoing_.emplace_back(Outgoing{std::move(text)});
  MPI_Isend(letter.text.data(), static_cast<int>(letter.text.size()), MPI_CHAR, to, subject, comm_,
            &letter.request);
}

std::optional<Mailbox::Letter> Mailbox::collect() {
  const std::lock_guard lock(mutex_);
  outgoing_.remove_if([](Outgoing& letter) {
    int sent = 0;
    return MPI_Test(&letter.request, &sent, MPI_STATUS_IGNORE) != MPI_SUCCESS || sent != 0;
  });

  int arrived = 0;
  MPI_Status status;
  if (MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &arrived, &status) != MPI_SUCCESS || arrived == 0)
    return {};
  int length = 0;
  MPI_Get_count(&status, MPI_CHAR, &length);
  Letter letter{status.MPI_SOURCE, status.MPI_TAG, std::string(length, '\0')};
  MPI_Recv(letter.text.data(), length, MPI_CHAR, letter.sender, letter.subject, comm_, MPI_STATUS_IGNORE);
  return letter;
}

}  // namespace lockstep
