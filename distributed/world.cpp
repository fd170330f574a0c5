#include <algorithm>
#include <cstdlib>

#include <lockstep/core/arithmetic.h>
#include <lockstep/distributed/mpi.h>
#include <lockstep/distributed/world.h>

namespace lockstep {
namespace {

constexpr size_t kMaxMessageBytes = size_t{1} << 30;  // MPI's counts are ints

long number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
}

// mpirun inside a SLURM job inherits the variables of the step that started its daemons, so it comes first.
bool launched_with_peers() {
  if (const long ranks = number_in("OMPI_COMM_WORLD_SIZE")) return ranks > 1;
  const bool has_pmix = std::getenv("PMIX_RANK") != nullptr;
  const long tasks = number_in("SLURM_STEP_NUM_TASKS");
  if (tasks > 1 && !has_pmix) {
    fail(Category::config,
         "srun started {} tasks that cannot find each other, and each would train alone\nStart them with "
         "srun --mpi=pmix.",
         tasks);
  }
  return has_pmix && tasks != 1;
}

}  // namespace

World::World() {
  if (!launched_with_peers()) return;
  // Our own message says why a job ends; Open MPI's banners about MPI_Abort would bury it.
  setenv("OMPI_MCA_orte_execute_quiet", "1", /*replace=*/0);
  int granted = 0;
  mpi::check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &granted), "MPI_Init_thread");
  if (granted < MPI_THREAD_MULTIPLE) fail(Category::config, "this MPI was built without MPI_THREAD_MULTIPLE");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);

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

World::~World() {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) MPI_Finalize();
}

void World::all_gather_equal(const void* mine, void* all, size_t bytes_each) const {
  if (size_ == 1) {
    std::memcpy(all, mine, bytes_each);
    return;
  }
  const int count = narrow<int>(bytes_each);
  MPI_Request request = MPI_REQUEST_NULL;
  mpi::check(MPI_Iallgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, MPI_COMM_WORLD, &request),
             "MPI_Iallgather");
  mpi::await(request);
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
  mpi::check(MPI_Ibarrier(MPI_COMM_WORLD, &request), "MPI_Ibarrier");
  mpi::await(request);
}

void World::send(std::span<const std::byte> bytes, int to) const {
  for (size_t done = 0; done < bytes.size(); done += kMaxMessageBytes) {
    const auto count = static_cast<int>(std::min(kMaxMessageBytes, bytes.size() - done));
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Isend(&bytes[done], count, MPI_BYTE, to, 0, MPI_COMM_WORLD, &request), "MPI_Isend");
    mpi::await(request);
  }
}

void World::receive(std::span<std::byte> bytes, int from) const {
  for (size_t done = 0; done < bytes.size(); done += kMaxMessageBytes) {
    const auto count = static_cast<int>(std::min(kMaxMessageBytes, bytes.size() - done));
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Irecv(&bytes[done], count, MPI_BYTE, from, 0, MPI_COMM_WORLD, &request), "MPI_Irecv");
    mpi::await(request);
  }
}

}  // namespace lockstep
