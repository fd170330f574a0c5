#include <filesystem>

#include <lockstep/core/settings/yaml.h>
#include <lockstep/launch/supervise/train_command.h>
#include <lockstep/train/run/guard.h>

namespace lockstep {

std::vector<std::string> train_command(const ConfigSource& source) {
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"), "train", source.file};
  command.insert(command.end(), source.overrides.begin(), source.overrides.end());
  return command;
}

Config preview_config(const ConfigSource& source) {
  if (std::error_code ignored; std::filesystem::is_other(source.file, ignored)) {
    fail(Category::config, "the config {} must be a file, since every rank reads it at every start",
         source.file);
  }
  Config config = read_config(load_yaml(source.file, source.overrides));
  check_run_folder(config);
  return config;
}

}  // namespace lockstep
