#include "emulator/doubles/nccl_group.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "emulator/gpu/state.h"

namespace lockstep::emulator {
namespace {

// Every member greets the root, which answers each with the table of all the greetings.

int greeting_tag(GroupId id) {
  return kFirstGroupTag + 2 * id.serial;
}

int table_tag(GroupId id) {
  return greeting_tag(id) + 1;
}

size_t host_hash() {
  const char* id = std::getenv("NCCL_HOSTID");
  return std::hash<std::string_view>()(id != nullptr ? id : "");
}

}  // namespace

Group::Group(GroupId id, int rank, int size)
    : id(id),
      self{rank, size, world_rank(), gpu().settings.first_gpu + gpu().ordinal, host_hash()},
      incoming_(Message::receive(id.root, table_tag(id))) {
  Bytes greeting;
  append<Member>(greeting, {&self, 1});
  outgoing_.push_back(Message::send(id.root, greeting_tag(id), std::move(greeting)));
}

bool Group::connect() {
  if (self.world_rank == id.root) collect_members();
  if (incoming_ && incoming_->complete()) adopt(std::exchange(incoming_, nullptr)->bytes());
  std::erase_if(outgoing_, [](const auto& message) { return message->complete(); });
  return !incoming_ && outgoing_.empty();
}

void Group::collect_members() {
  const size_t full = sizeof(Member) * static_cast<size_t>(self.size);
  if (table_.size() == full) return;
  if (!greeting_) greeting_ = Message::receive(MPI_ANY_SOURCE, greeting_tag(id));
  if (!greeting_->complete()) return;
  append<std::byte>(table_, std::exchange(greeting_, nullptr)->bytes());
  if (table_.size() < full) return;
  for (int index = 0; index < self.size; ++index) {
    outgoing_.push_back(Message::send(read_at<Member>(table_, index).world_rank, table_tag(id), table_));
  }
}

void Group::adopt(const Bytes& table) {
  for (size_t index = 0; index < table.size() / sizeof(Member); ++index) {
    members.push_back(read_at<Member>(table, index));
  }
  std::ranges::sort(members, {}, &Member::rank);
  std::set<std::pair<size_t, int>> gpus;
  int expected_rank = 0;
  for (const Member& member : members) {
    if (member.rank != expected_rank++ || member.size != self.size) {
      return fail(ncclInvalidUsage, "the members disagree on their ranks or their number");
    }
    if (!gpus.emplace(member.host, member.gpu).second) {
      return fail(ncclInvalidUsage,
                  fmt::format("Duplicate GPU detected: two ranks use device {}", member.gpu));
    }
  }
}

void Group::fail(ncclResult_t status, const std::string& reason) {
  error = status;
  last_nccl_error() = reason;
  if (status == ncclInvalidUsage) complain("NCCL: " + reason);
}

std::string& last_nccl_error() {
  static auto* const text = new std::string;
  return *text;
}

}  // namespace lockstep::emulator
