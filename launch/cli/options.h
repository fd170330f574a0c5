#pragma once

#include <CLI/CLI.hpp>

#include <lockstep/experiment/config.h>

// Options that several commands have.
namespace lockstep {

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
