#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/graph/record.h>

namespace lockstep {

void Op::backward(Backward& /*pass*/) const {
  fail(Category::config, "{} has no gradient, but the loss depends on a parameter through it", name());
}

std::optional<Collective> Op::collective() const {
  return std::nullopt;
}

void Op::require(bool holds, std::string_view rule, std::span<const TensorSpec> inputs) const {
  if (holds) return;
  std::vector<std::string> given;
  for (const TensorSpec& input : inputs) given.push_back(to_string(input));
  fail(Category::config, "{} takes {}, but got ({})", name(), rule, fmt::join(given, ", "));
}

}  // namespace lockstep
