#include <lockstep/kernels/scale.h>

#include "../harness/op_case.h"

namespace lockstep::test {
namespace {

void add_scale_cases(Table& table, DType t) {
  const auto row = [&](const char* variant, const Shape& shape, float factor) -> OpCase& {
    return table.add(
        fmt::format("scale.{}", variant), [=](const Tensors& in) { return Tensors{scale(in[0], factor)}; },
        {normal(t, shape)},
        [=](const Arrays& inputs) {
          Values y = inputs[0].values;
          for (double& value : y) value *= factor;
          return Results{y};
        });
  };
  row("negative", {1}, -3).within(kExact);
  row("inexact_factor", {2, 3, 16}, 0.3F).within(kExact);
  row("zero", {37}, 0).within(kExact);
  row("long", {16411}, 27.7F);
}

const CaseFile kScale(add_scale_cases);

}  // namespace
}  // namespace lockstep::test
