#include <lockstep/kernels/columns.h>

namespace lockstep {

std::vector<TensorSpec> JoinColumns::infer(std::span<const TensorSpec> inputs) const {
  require(!inputs.empty() && !parts.empty(), "at least one input and one part", inputs);
  for (const TensorSpec& input : inputs) {
    require(is_floating(input.dtype) && input.dtype == inputs[0].dtype && !input.shape.empty() &&
                input.rows() == inputs[0].rows(),
            "floating-point tensors of one type with equal numbers of rows", inputs);
  }
  int64_t columns = 0;
  for (const auto& [input, first, count] : parts) {
    require(input < inputs.size() && first >= 0 && count > 0 && first + count <= inputs[input].columns(),
            fmt::format("an input {} that has {} columns from column {}", input, count, first), inputs);
    columns += count;
  }
  return {inputs[0].with_columns(columns)};
}

}  // namespace lockstep
