#include <cmath>
#include <set>
#include <typeindex>

#include <lockstep/core/base/clock.h>
#include <lockstep/kernels/check/case_graph.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/kernels/ops/matmul/fp8.h>
#include <lockstep/tools/doctor/kernel_check.h>

namespace lockstep {
namespace {

// Sums in another order differ by a little of a typical element. Tensor cores also round what they multiply
// to the 16-bit type, so that gets eight of its roundoffs.
double allowed_difference(DType precision) {
  return precision == DType::f32 ? 1e-4 : 8 * info_of(precision).unit_roundoff;
}

std::optional<std::string> first_difference(const cases::Values& got, const cases::Values& wanted,
                                            double allowed) {
  // Not the mean size: a few rows of attention's gradients are far larger than the rest, and so are their
  // errors.
  double largest = 0;
  for (const double number : wanted)
    largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  const double typical = largest / 4;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed * (std::abs(wanted[i]) + typical))
      continue;
    return fmt::format("element {} is {:g}, where {:g} is right", i, got[i], wanted[i]);
  }
  return std::nullopt;
}

/// Leaves the reference's results in the row's memory, for the calls that follow.
std::optional<std::string> fault_of(Device& device, Device& reference, cases::CaseGraph& row,
                                    const Node& node, DType precision) {
  const cases::Call call = row.initial.call_of(row.graph, node);
  const std::vector<cases::Bytes> wanted = cases::GuardedCall(reference, call).run();
  row.initial.store_outputs(row.graph, node, wanted);
  const std::vector<cases::Bytes> got = cases::GuardedCall(device, call).run();
  for (size_t i = 0; i < got.size(); ++i) {
    const TensorSpec& spec = call.signature.outputs[i];
    // An FP8 number may have gone the other way from a tie.
    const double allowed =
        is_floating(spec.dtype) ? allowed_difference(precision) : 2 * info_of(spec.dtype).unit_roundoff;
    if (const auto difference = first_difference(cases::decode(got[i], spec.dtype),
                                                 cases::decode(wanted[i], spec.dtype), allowed))
      return fmt::format("of its output {}, {}", to_string(spec), *difference);
  }
  return std::nullopt;
}

}  // namespace

KernelCheck check_kernels(Device& device) {
  cpu::CpuDevice reference(1, cpu::plain_kernel_table());
  KernelCheck check;
  std::set<std::type_index> called;
  std::set<std::string> faulty;
  for (const DType precision : kPrecisions) {
    cases::Table table = cases::table_in(precision);
    std::erase_if(table.cases, [&](const cases::OpCase& row) {
      return !row.is_for_doctor || (row.op == "fp8_matmul" && !has_fp8(device.target()));
    });
    for (const cases::OpCase& picked : table.cases) {
      cases::CaseGraph row(picked);
      for (const Node& node : row.graph.nodes) {
        const Op& op = *node.op;
        if (op.is_view()) continue;
        activity::begin("checking kernels");
        const std::string name = fmt::format(
            "{} in {}", describe(op.name(), {.backward = node.origin.backward}), name_of(precision));
        try {
          const std::optional<std::string> fault = fault_of(device, reference, row, node, precision);
          if (fault && faulty.insert(name).second) check.failures.push_back(name + ": " + *fault);
        } catch (const Error& error) {
          check.failures.push_back(name + ": " + error.message);
          return check;  // a GPU that has faulted fails all that follows
        }
        ++check.calls;
        check.kernels += called.insert(typeid(op)).second ? 1 : 0;
      }
    }
  }
  return check;
}

}  // namespace lockstep
