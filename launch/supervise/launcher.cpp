#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/launch/supervise/launcher.h>
#include <lockstep/launch/supervise/mpirun.h>

namespace lockstep {

std::vector<std::string> Launcher::command(const std::vector<Host>& placement,
                                           const std::vector<std::string>& program) const {
  std::vector<std::string> entries;
  entries.reserve(placement.size());
  for (const Host& host : placement)
    entries.push_back(is_srun ? host.name : fmt::format("{}:{}", host.name, host.ranks));
  const std::string list = fmt::format("{}", fmt::join(entries, ","));
  if (!is_srun) {
    std::vector<std::string> placed{"--host", list};
    placed.insert(placed.end(), options.begin(), options.end());
    return mpirun_command(count_ranks(placement), placed, program);
  }
  // A step that has lost a node keeps its CPUs until SLURM gives that node up, hence --overlap. Planes fill
  // each node before the next, where blocks would even the ranks out and split tensor groups.
  std::vector<std::string> words{"srun",
                                 "--mpi=pmix",
                                 "--kill-on-bad-exit=1",
                                 "--cpu-bind=none",
                                 "--overlap",
                                 "--nodelist=" + list,
                                 fmt::format("--nodes={}", placement.size()),
                                 fmt::format("--ntasks={}", count_ranks(placement)),
                                 fmt::format("--distribution=plane={}", placement.front().ranks)};
  words.insert(words.end(), options.begin(), options.end());
  words.insert(words.end(), program.begin(), program.end());
  return words;
}

}  // namespace lockstep
