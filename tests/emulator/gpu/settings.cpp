#include <charconv>
#include <cstdlib>
#include <map>
#include <sstream>
#include <stdexcept>

#include "emulator/gpu/state.h"

namespace lockstep::emulator {
namespace {

template <class Number>
Number parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    throw std::invalid_argument(fmt::format("LOCKSTEP_EMULATED_*: '{}' is not a whole number", text));
  }
  return number;
}

template <class Number>
void read_variable(const char* name, Number& number) {
  if (const char* text = std::getenv(name)) number = parse_number<Number>(text);
}

/// One fault, such as "nccl_error:rank=0:collective=7".
void add_fault(const std::string& text, Faults& faults) {
  std::istringstream fields(text);
  std::string name;
  std::getline(fields, name, ':');
  std::map<std::string, int64_t> options;
  for (std::string field; std::getline(fields, field, ':');) {
    const size_t equals = field.find('=');
    options[field.substr(0, equals)] = parse_number<int64_t>(field.substr(equals + 1));
  }
  const auto take = [&](const std::string& key, int64_t otherwise) {
    const auto option = options.extract(key);
    return option ? option.mapped() : otherwise;
  };

  const std::map<std::string, bool Faults::*> switches{
      {"drop_waits", &Faults::drop_waits},
      {"no_bias_epilogue", &Faults::no_bias_epilogue},
      {"wrong_bias_epilogue", &Faults::wrong_bias_epilogue},
      {"wrong_attention", &Faults::wrong_attention},
      {"unsteady_attention", &Faults::unsteady_attention},
      {"wrong_tensor_cores", &Faults::wrong_tensor_cores},
      {"wrong_convolution", &Faults::wrong_convolution},
      {"failing_convolution", &Faults::failing_convolution},
      {"crashing_convolution", &Faults::crashing_convolution}};
  Faults of_other_ranks;
  Faults& target = take("rank", world_rank()) == world_rank() ? faults : of_other_ranks;
  bool known = true;
  if (name == "illegal_address") {
    target.illegal_address = take("launch", 1);
  } else if (name == "nccl_error") {
    target.nccl_error = take("collective", 1);
  } else if (name == "nccl_hang") {
    target.nccl_hang = take("collective", 1);
  } else if (switches.contains(name)) {
    target.*switches.at(name) = true;
  } else {
    known = false;
  }
  if (!known || !options.empty()) {
    throw std::invalid_argument(
        fmt::format("LOCKSTEP_EMULATED_FAULT: '{}' is not a fault in tests/emulator/README.md", text));
  }
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  read_variable("LOCKSTEP_EMULATED_GPUS", settings.gpus);
  read_variable("LOCKSTEP_EMULATED_FIRST_GPU", settings.first_gpu);
  read_variable("LOCKSTEP_EMULATED_SM", settings.sm);
  read_variable("LOCKSTEP_EMULATED_MEMORY", settings.memory);
  read_variable("LOCKSTEP_EMULATED_NCCL_MEMORY", settings.nccl_memory);
  read_variable("LOCKSTEP_EMULATED_SEED", settings.seed);
  if (const char* text = std::getenv("LOCKSTEP_EMULATED_FAULT")) {
    std::istringstream faults(text);
    for (std::string fault; std::getline(faults, fault, ',');) add_fault(fault, settings.faults);
  }
  return settings;
}

}  // namespace lockstep::emulator
