#pragma once

#include <CLI/CLI.hpp>

#include <lockstep/experiment/config.h>
#include <lockstep/launch/rank/job.h>

// The commands, and the options that several of them have. A command that runs a job sets `exit_code`.
namespace lockstep {

void add_job_commands(CLI::App& app, int& exit_code);  ///< train, eval and predict
void add_embed_command(CLI::App& app, int& exit_code);
void add_doctor_command(CLI::App& app, int& exit_code);
void add_launch_command(CLI::App& app, std::vector<std::string> mpirun_options, int& exit_code);
void add_sbatch_command(CLI::App& app);
void add_hardware(CLI::App& command, std::string& name, std::string& memory);
void add_plan_command(CLI::App& app);
void add_prepare_command(CLI::App& app);
void add_export_command(CLI::App& app);
void add_generate_command(CLI::App& app);
void add_inspect_command(CLI::App& app);
void add_report_command(CLI::App& app);
void add_rewind_command(CLI::App& app);
void add_track_command(CLI::App& app);
void add_init_command(CLI::App& app);
void add_schema_command(CLI::App& app);

/// A command that takes a config and overrides.
inline CLI::App* add_config_command(CLI::App& app, const std::string& name, const std::string& purpose,
                                    ConfigSource& source) {
  CLI::App* command = app.add_subcommand(name, purpose);
  command->add_option("CONFIG", source.file, "The experiment, a YAML file")->required();
  command->add_option("OVERRIDES", source.overrides, "Settings that replace the file's, as key.path=value");
  return command;
}

inline CLI::Range count_from(int least) {
  return {least, 1'000'000};
}

/// An option that names one of some values. The first is the default.
template <class T>
void add_choice(CLI::App& command, const std::string& name, const std::string& purpose, T& value,
                std::vector<std::pair<std::string, T>> choices) {
  std::vector<std::string> names(choices.size());
  std::ranges::transform(choices, names.begin(), &std::pair<std::string, T>::first);
  const auto set = [&value, choices](const std::string& chosen) {
    value = std::ranges::find(choices, chosen, &std::pair<std::string, T>::first)->second;
  };
  command.add_option_function<std::string>(name, set, purpose)
      ->transform(CLI::IsMember(names, CLI::ignore_case))
      ->default_str(names[0]);
}

inline void add_dtype(CLI::App& command, const std::string& name, const std::string& purpose, DType& dtype) {
  add_choice(command, name, purpose, dtype,
             {{"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}});
}

inline void add_quantization(CLI::App& command, const std::string& purpose,
                             std::optional<Quantization>& format) {
  add_choice(command, "--quantize", purpose, format,
             {{"none", {}}, {"q8_0", Quantization::q8_0}, {"q4_0", Quantization::q4_0}});
}

inline void add_precision(CLI::App& command, std::optional<DType>& precision) {
  add_choice(command, "--precision", "Of weights and activations. auto is bf16 on GPUs and fp32 on CPUs",
             precision,
             {{"auto", std::nullopt}, {"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}});
}

inline void add_device(CLI::App& command, DeviceChoice& device) {
  add_choice(command, "--device", "What to run on", device,
             {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}});
}

}  // namespace lockstep
