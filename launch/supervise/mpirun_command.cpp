#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include <fmt/format.h>
#include <unistd.h>

#include <lockstep/core/settings/text.h>
#include <lockstep/launch/supervise/mpirun_command.h>

namespace lockstep {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

// mpirun takes its options with one dash or two, and as MCA parameters, which can be variables too.
bool is_chosen(const std::vector<std::string>& options, std::initializer_list<std::string_view> names) {
  for (std::string_view option : options) {
    while (option.starts_with('-')) option.remove_prefix(1);
    if (std::ranges::count(names, option.substr(0, option.find('='))) > 0) return true;
  }
  return std::ranges::any_of(names, [](std::string_view name) {
    return std::getenv(fmt::format("OMPI_MCA_{}", name).c_str()) != nullptr ||
           std::getenv(fmt::format("PRTE_MCA_{}", name).c_str()) != nullptr;
  });
}

// Ranks on other hosts start with a fresh environment. Which GPUs are visible is each host's own affair.
bool travels(std::string_view variable) {
  return variable != "CUDA_VISIBLE_DEVICES" &&
         starts_with_any(variable, {"NCCL_", "CUDA_", "CUBLAS", "CUDNN_", "UCX_", "FI_", "OMP_", "DNNL_",
                                    "ONEDNN_", "HDF5_", "LOCKSTEP_", "LD_LIBRARY_PATH"});
}

}  // namespace

std::vector<std::string> mpirun_command(int ranks, const std::vector<std::string>& options,
                                        const std::vector<std::string>& command) {
  std::vector<std::string> words{"mpirun", "-n", std::to_string(ranks), "--allow-run-as-root"};
  const auto oversubscribes = [](const std::string& option) {
    return lower_case(option).find("oversubscribe") != std::string::npos;
  };
  if (std::ranges::none_of(options, oversubscribes)) words.emplace_back("--oversubscribe");
  if (!is_chosen(options, {"bind-to", "bind-to-core", "bind-to-socket", "map-by", "cpu-list", "cpu-set",
                           "cpus-per-proc", "cpus-per-rank", "rankfile", "rf", "hwloc_base_binding_policy",
                           "rmaps_base_mapping_policy", "hwloc_default_binding_policy",
                           "hwloc_default_cpu_list", "rmaps_default_mapping_policy"})) {
    words.insert(words.end(), {"--bind-to", "none"});  // the ranks share out their host's cores themselves
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable(*entry, std::strcspn(*entry, "="));
    if (travels(variable)) words.insert(words.end(), {"-x", variable});
  }
  words.insert(words.end(), options.begin(), options.end());
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

}  // namespace lockstep
