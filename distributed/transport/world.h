#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <lockstep/core/base/team.h>

namespace lockstep {

/// The processes of a job, and the exchanges between their hosts that happen outside a step. A process has
/// one. MPI is started only if a launcher started several ranks. Every rank must make the same calls.
class World {
 public:
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  /// The same ranks on a channel of their own, for the use of another thread. It must not outlive this one.
  World duplicate() const;

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_first() const { return rank_ == 0; }

  /// The ranks on this host in order, this one included, and this one's index among them.
  const std::vector<int>& local_ranks() const { return local_ranks_; }
  int local_rank() const { return local_rank_; }

  /// Each rank's host name.
  const std::vector<std::string>& hosts() const { return hosts_; }

  /// The first rank's bytes, on every rank.
  std::string broadcast(std::string bytes) const;
  bool holds_on_first(bool own) const { return !broadcast(own ? "yes" : "").empty(); }

  /// Every rank's bytes, by rank.
  std::vector<std::string> all_gather(std::string_view bytes) const;

  template <class T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> all_gather_values(const T& value) const {
    std::vector<T> values(size_);
    all_gather_equal(&value, values.data(), sizeof(T));
    return values;
  }

  Team team() const {
    return {rank_, size_, [this](std::string_view own) { return all_gather(own); }};
  }

  /// Shows the first rank each rank's list in turn, its own included.
  template <class T, class Visitor>
    requires std::is_trivially_copyable_v<T>
  void visit_on_first(const std::vector<T>& own, const Visitor& visit) const {
    const std::vector<size_t> sizes = all_gather_values(own.size());
    if (!is_first()) return send(std::as_bytes(std::span(own)), 0);
    visit(own);
    for (int rank = 1; rank < size_; ++rank) {
      std::vector<T> theirs(sizes[rank]);
      receive(std::as_writable_bytes(std::span(theirs)), rank);
      visit(std::move(theirs));
    }
  }

  void barrier() const;

  /// A blocking transfer of any size between two ranks.
  void send(std::span<const std::byte> bytes, int to) const;
  void receive(std::span<std::byte> bytes, int from) const;

  /// Ends this process at once, and has the launcher end the others.
  [[noreturn]] void abort(int exit_code) const;

 private:
  World(const World& original, int channel);

  void all_gather_equal(const void* mine, void* all, size_t bytes_each) const;

  bool started_mpi_ = false;
  int channel_ = 0;  // an MPI communicator's integer handle, which keeps mpi.h out of this header
  std::vector<std::string> hosts_;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  std::vector<int> local_ranks_{0};
};

}  // namespace lockstep
