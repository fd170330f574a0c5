#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include <unistd.h>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/descriptors.h>
#include <lockstep/distributed/transport/mpi.h>
#include <lockstep/distributed/transport/world.h>

namespace lockstep {
namespace {

constexpr size_t kMaxMessageBytes = size_t{1} << 30;  // MPI's counts are ints

long number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

[[noreturn]] void refuse_lone_tasks() {
  fail(Category::config,
       "srun started {} tasks that cannot find each other, and each would train alone\n"
       "Start them with srun --mpi=pmix.",
       number_in("SLURM_STEP_NUM_TASKS"));
}

// mpirun inside a SLURM job inherits the variables of the step that started its daemons, so it comes first.
bool launched_with_peers() {
  if (const long ranks = number_in("OMPI_COMM_WORLD_SIZE")) return ranks > 1;
  const bool has_pmix = std::getenv("PMIX_RANK") != nullptr;
  const long tasks = number_in("SLURM_STEP_NUM_TASKS");
  if (tasks > 1 && !has_pmix) refuse_lone_tasks();
  return has_pmix && tasks != 1;
}

}  // namespace

World::World() : hosts_{host_name()} {
  if (!launched_with_peers()) return;
  allow_all_descriptors();  // over TCP, each peer takes a socket
  // Our own message says why a job ends; Open MPI's banners about MPI_Abort would bury it.
  setenv("OMPI_MCA_orte_execute_quiet", "1", /*replace=*/0);
  // Our only windows are shared memory. Asked for one, the UCX component prints an error where it has no
  // device.
  setenv("OMPI_MCA_osc", "sm", /*replace=*/0);
  int granted = 0;
  mpi::check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &granted), "MPI_Init_thread");
  started_mpi_ = true;
  channel_ = MPI_Comm_c2f(MPI_COMM_WORLD);
  if (granted < MPI_THREAD_MULTIPLE) fail(Category::config, "this MPI was built without MPI_THREAD_MULTIPLE");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  if (size_ == 1 && number_in("SLURM_STEP_NUM_TASKS") > 1) refuse_lone_tasks();
  hosts_ = all_gather(host_name());

  MPI_Comm host = MPI_COMM_NULL;
  mpi::check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host),
             "MPI_Comm_split_type");
  int local_size = 0;
  MPI_Comm_rank(host, &local_rank_);
  MPI_Comm_size(host, &local_size);
  local_ranks_.resize(local_size);
  mpi::check(MPI_Allgather(&rank_, 1, MPI_INT, local_ranks_.data(), 1, MPI_INT, host), "MPI_Allgather");
  MPI_Comm_free(&host);
}

World::World(const World& original, int channel)
    : channel_(channel),
      hosts_(original.hosts_),
      rank_(original.rank_),
      size_(original.size_),
      local_rank_(original.local_rank_),
      local_ranks_(original.local_ranks_) {}

World::~World() {
  if (started_mpi_) MPI_Finalize();
}

World World::duplicate() const {
  if (size_ == 1) return {*this, channel_};
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  mpi::check(MPI_Comm_idup(MPI_Comm_f2c(channel_), &copy, &request), "MPI_Comm_idup");
  mpi::await(request);
  return {*this, MPI_Comm_c2f(copy)};
}

// mpirun takes an exit without MPI_Abort for a crash and says so at length. srun takes MPI_Abort for one and
// loses the exit code.
void World::abort(int exit_code) const {
  if (size_ > 1 && number_in("OMPI_COMM_WORLD_SIZE") > 0) MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

std::string World::broadcast(std::string bytes) const {
  if (size_ == 1) return bytes;
  const auto from_first = [&](void* data, size_t size) {
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Ibcast(data, narrow<int>(size), MPI_BYTE, 0, MPI_Comm_f2c(channel_), &request),
               "MPI_Ibcast");
    mpi::await(request);
  };
  size_t size = bytes.size();
  from_first(&size, sizeof(size));
  bytes.resize(size);
  from_first(bytes.data(), size);
  return bytes;
}

// Bruck's algorithm, in which each round doubles what a rank knows. Open MPI's non-blocking all-gather has
// every rank talk to every other.
void World::all_gather_equal(const void* mine, void* all, size_t bytes_each) const {
  constexpr int kTag = 1;
  auto* const known = static_cast<std::byte*>(all);  // from this rank's own on
  std::memcpy(known, mine, bytes_each);
  for (int count = 1; count < size_; count *= 2) {
    const int bytes = narrow<int>(std::min(count, size_ - count) * bytes_each);
    MPI_Request receiving = MPI_REQUEST_NULL;
    MPI_Request sending = MPI_REQUEST_NULL;
    mpi::check(MPI_Irecv(known + count * bytes_each, bytes, MPI_BYTE, (rank_ + count) % size_, kTag,
                         MPI_Comm_f2c(channel_), &receiving),
               "MPI_Irecv");
    mpi::check(MPI_Isend(known, bytes, MPI_BYTE, (rank_ + size_ - count) % size_, kTag,
                         MPI_Comm_f2c(channel_), &sending),
               "MPI_Isend");
    mpi::await(receiving);
    mpi::await(sending);
  }
  std::rotate(known, known + (size_ - rank_) * bytes_each, known + size_ * bytes_each);
}

std::vector<std::string> World::all_gather(std::string_view bytes) const {
  const std::vector<size_t> sizes = all_gather_values(bytes.size());
  const size_t longest = std::ranges::max(sizes);
  std::string padded(bytes);
  padded.resize(longest);
  std::string all(longest * size_, '\0');
  all_gather_equal(padded.data(), all.data(), longest);

  std::vector<std::string> parts(size_);
  for (size_t rank = 0; rank < parts.size(); ++rank) parts[rank] = all.substr(rank * longest, sizes[rank]);
  return parts;
}

void World::barrier() const {
  if (size_ == 1) return;
  MPI_Request request = MPI_REQUEST_NULL;
  mpi::check(MPI_Ibarrier(MPI_Comm_f2c(channel_), &request), "MPI_Ibarrier");
  mpi::await(request);
}

void World::send(std::span<const std::byte> bytes, int to) const {
  for (size_t done = 0; done < bytes.size(); done += kMaxMessageBytes) {
    const auto count = static_cast<int>(std::min(kMaxMessageBytes, bytes.size() - done));
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Isend(&bytes[done], count, MPI_BYTE, to, 0, MPI_Comm_f2c(channel_), &request),
               "MPI_Isend");
    mpi::await(request);
  }
}

void World::receive(std::span<std::byte> bytes, int from) const {
  for (size_t done = 0; done < bytes.size(); done += kMaxMessageBytes) {
    const auto count = static_cast<int>(std::min(kMaxMessageBytes, bytes.size() - done));
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Irecv(&bytes[done], count, MPI_BYTE, from, 0, MPI_Comm_f2c(channel_), &request),
               "MPI_Irecv");
    mpi::await(request);
  }
}

}  // namespace lockstep
