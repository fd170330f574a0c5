// Measures how many shuffled tokens a second the loader gives on one core, and its memory, as the data grows.
// It writes up to 500 MB of shards under TMPDIR, which the page cache then holds. It exits with 1 if a rate
// is below the goal, or if ten times the data takes noticeably more memory.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <functional>
#include <random>

#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lockstep/data/datasets/tokens/sequence_dataset.h>
#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/loader.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr double kGoalTokensPerSecond = 20e6;
constexpr double kMemorySlackMib = 2;
constexpr double kTimedSeconds = 1;
constexpr int64_t kVocabulary = 50257;
constexpr int64_t kTokensInBatch = int64_t{1} << 16;

struct Shards {
  int64_t count;
  hsize_t tokens;
  hsize_t chunk = 0;
};

void write_shards(const Shards& shards) {
  std::vector<uint16_t> tokens(shards.tokens);
  std::minstd_rand random(shards.count);
  for (uint16_t& token : tokens) token = static_cast<uint16_t>(random() % kVocabulary);
  const auto lock = lock_hdf5();
  const Hdf5Check check{Category::io, "cannot write a shard"};
  const Hdf5Id space(check(H5Screate_simple(1, &shards.tokens, nullptr)));
  const Hdf5Id creation(check(H5Pcreate(H5P_DATASET_CREATE)));
  if (shards.chunk > 0) check(H5Pset_chunk(creation, 1, &shards.chunk));
  for (int64_t shard = 0; shard < shards.count; ++shard) {
    const std::string path = fmt::format("part-{}.h5", shard);
    const Hdf5Id file(check(H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT)));
    const Hdf5Id dataset(
        check(H5Dcreate2(file, "tokens", H5T_STD_U16LE, space, H5P_DEFAULT, creation, H5P_DEFAULT)));
    check(H5Dwrite(dataset, H5T_NATIVE_UINT16, H5S_ALL, H5S_ALL, H5P_DEFAULT, tokens.data()));
  }
}

/// Of all threads, in the program and in the kernel.
double cpu_seconds() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

/// Prints the time to open the shards and the rate, and returns whether that meets the goal.
bool read_shards(int64_t seq_len) {
  const double began = cpu_seconds();
  const auto dataset =
      open_sequences({.files = {"part-*.h5"}, .seq_len = seq_len, .vocabulary = kVocabulary});
  const double opened = cpu_seconds();
  const int64_t rows = std::max<int64_t>(kTokensInBatch / seq_len, 1);
  Loader loader(*dataset, {.seed = 1, .batch_size = rows});
  int64_t tokens = 0;
  while (cpu_seconds() < opened + kTimedSeconds) tokens += std::ssize(loader.next().rows) * seq_len;
  const double rate = static_cast<double>(tokens) / (cpu_seconds() - opened);
  fmt::print("{:10.2f}{:14.1f}", opened - began, rate / 1e6);
  return rate >= kGoalTokensPerSecond;
}

struct Outcome {
  bool succeeded;
  double peak_mib;
};

/// A process of its own has a peak of memory of its own.
Outcome in_child_process(const std::function<bool()>& action) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    bool succeeded = false;
    try {
      succeeded = action();
    } catch (const Error& error) {
      fmt::print(stderr, "{}\n", error.report());
    }
    std::fflush(stdout);
    _exit(succeeded ? 0 : 1);
  }
  int status = 1;
  rusage usage{};
  wait4(child, &status, 0, &usage);
  return {status == 0, static_cast<double>(usage.ru_maxrss) / 1024};
}

Outcome measure(const Shards& shards, int64_t seq_len) {
  std::string folder = fs::temp_directory_path() / "lockstep-shards-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) fail(Category::io, "cannot make the folder {}", folder);
  fmt::print("{:6}{:12}{:>12}", shards.count, shards.count * shards.tokens,
             shards.chunk > 0 ? "chunked" : "contiguous");
  in_child_process([&] {
    fs::current_path(folder);
    write_shards(shards);
    return true;
  });
  const Outcome outcome = in_child_process([&] {
    fs::current_path(folder);
    return read_shards(seq_len);
  });
  fmt::print("{:12.1f}\n", outcome.peak_mib);
  fs::remove_all(folder);
  return outcome;
}

bool meets_the_goals(int64_t seq_len) {
  cpu_set_t one_core{};
  CPU_SET(sched_getcpu(), &one_core);
  sched_setaffinity(0, sizeof(one_core), &one_core);

  fmt::print("Shuffled samples of {} tokens, on one core\n", seq_len);
  fmt::print("shards      tokens     storage  open (s)  M tokens / s  peak (MiB)\n");
  const Outcome base = measure({100, 250'000}, seq_len);
  bool met = base.succeeded;
  for (const Shards& shards :
       {Shards{100, 2'500'000}, Shards{1000, 250'000}, Shards{1000, 250'000, 16'384}}) {
    const Outcome larger = measure(shards, seq_len);
    met = met && larger.succeeded && larger.peak_mib <= base.peak_mib + kMemorySlackMib;
  }
  return met;
}

}  // namespace
}  // namespace lockstep

int main(int count, char** arguments) try {
  const int64_t seq_len = count == 2 ? std::strtoll(arguments[1], nullptr, 10) : 256;
  if (count > 2 || seq_len < 1) {
    std::fputs("usage: loader_speed [SEQ_LEN]    (default: 256)\n", stderr);
    return 2;
  }
  return lockstep::meets_the_goals(seq_len) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
