#include <algorithm>
#include <map>
#include <sstream>

#include <lockstep/launch/supervise/host_probes.h>
#include <lockstep/launch/supervise/mpirun.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

std::string option_for(DeviceChoice device) {
  if (device == DeviceChoice::automatic) return "--device=auto";
  return device == DeviceChoice::cpu ? "--device=cpu" : "--device=cuda";
}

// Our own error if there is one, and otherwise the first line that is no rule of dashes.
std::string telling_line(const std::string& output) {
  const size_t error = output.find("error[");
  std::istringstream lines(error == std::string::npos ? output : output.substr(error));
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of("- ") != std::string::npos) return line;
  }
  return "it does not answer";
}

}  // namespace

std::vector<ProbeResult> probe_hosts(const std::vector<Host>& hosts, const Launcher& launcher,
                                     const std::string& program, const Config& config,
                                     StopRequests& requests) {
  constexpr int kTries = 2;
  const Seconds patience = std::clamp<Seconds>(config.faults.timeout, 15s, 60s);
  std::vector<ProbeResult> results(hosts.size());
  for (int tried = 0; tried < kTries && !requests.any(); ++tried) {
    std::map<size_t, Mpirun> running;
    for (size_t i = 0; i < hosts.size(); ++i) {
      if (results[i].answer) continue;
      running.try_emplace(i, launcher.command({hosts[i]}, {program, "probe", option_for(config.device)}),
                          Mpirun::Output::kept);
    }
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!running.empty()) {
      requests.collect(20ms);
      const bool is_overdue = requests.any() || std::chrono::steady_clock::now() > deadline;
      for (auto entry = running.begin(); entry != running.end();) {
        auto& [index, probe] = *entry;
        if (!probe.poll(0ms)) {
          if (is_overdue) probe.terminate();
          ++entry;
          continue;
        }
        results[index] = {ProbeAnswer::find_in(probe.kept_output()),
                          is_overdue ? fmt::format("it does not answer within {:g} s", patience.count())
                                     : telling_line(probe.kept_output())};
        entry = running.erase(entry);
      }
    }
  }
  return results;
}

}  // namespace lockstep
