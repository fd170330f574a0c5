#include <cmath>
#include <cstring>
#include <set>
#include <typeindex>

#include <lockstep/core/base/clock.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/tools/doctor/kernel_check.h>
#include <lockstep/tools/doctor/rehearsal.h>

namespace lockstep {
namespace {

using Contents = std::map<Storage, std::vector<std::byte>>;

Contents operands_of(const Node& node, Rehearsal& rehearsal) {
  Contents operands;
  for (const std::vector<ValueId>* side : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *side) {
      const Value& value = rehearsal.graph.values[id];
      std::vector<std::byte>& bytes = rehearsal.contents[value.storage];
      bytes.resize(std::max(bytes.size(), value.offset + value.spec.bytes()));
      operands[value.storage] = bytes;
    }
  }
  return operands;
}

/// The operands as the call leaves them.
Contents call_on(Device& device, const Graph& graph, const Node& node, Contents operands) {
  const Signature signature = graph.signature_of(node);
  const Kernel kernel = device.compile(*node.op, signature);
  const size_t workspace_bytes = node.op->workspace_bytes(signature, device.target());
  const Memory workspace = device.allocate(workspace_bytes);
  std::map<Storage, Memory> staged;
  std::map<Storage, Memory> memory;
  for (const auto& [storage, bytes] : operands) {
    std::ranges::copy(bytes, (staged[storage] = device.allocate_staging(bytes.size())).get());
    device.copy((memory[storage] = device.allocate(bytes.size())).get(), staged[storage].get(), bytes.size());
  }
  const auto address = [&](ValueId id) {
    return memory[graph.values[id].storage].get() + graph.values[id].offset;
  };
  std::vector<const void*> inputs(node.inputs.size());
  std::vector<void*> outputs(node.outputs.size());
  std::ranges::transform(node.inputs, inputs.begin(), address);
  std::ranges::transform(node.outputs, outputs.begin(), address);
  kernel({inputs, outputs, {workspace.get(), workspace_bytes}});

  for (const auto& [storage, bytes] : operands)
    device.copy(staged[storage].get(), memory[storage].get(), bytes.size());
  const Event done = device.create_event();
  device.record(done, Stream::compute);
  poll_until([&] { return device.reached(done); });
  for (auto& [storage, bytes] : operands) std::memcpy(bytes.data(), staged[storage].get(), bytes.size());
  return operands;
}

std::vector<float> numbers_in(const Contents& contents, const Value& value) {
  const std::byte* bytes = contents.at(value.storage).data() + value.offset;
  std::vector<float> numbers(value.spec.elements());
  if (is_floating(value.spec.dtype)) {
    convert(bytes, value.spec.dtype, numbers.data(), DType::f32, numbers.size());
  } else {
    std::copy_n(reinterpret_cast<const int32_t*>(bytes), numbers.size(), numbers.begin());
  }
  return numbers;
}

// Sums in another order differ by a little of a typical element. Tensor cores also round what they multiply
// to the 16-bit type, so that gets eight of its roundoffs.
double allowed_difference(DType precision) {
  return precision == DType::f32 ? 1e-4 : 8 * info_of(precision).unit_roundoff;
}

std::optional<std::string> first_difference(const std::vector<float>& got, const std::vector<float>& wanted,
                                            double allowed) {
  // Not the mean size: a few rows of attention's gradients are far larger than the rest, and so are their
  // errors.
  float largest = 0;
  for (const float number : wanted)
    largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  const double typical = largest / 4;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= allowed * (std::abs(wanted[i]) + typical))
      continue;
    return fmt::format("element {} is {:g}, where {:g} is right", i, got[i], wanted[i]);
  }
  return std::nullopt;
}

std::optional<std::string> fault_of(Device& device, Device& reference, Rehearsal& rehearsal, const Node& node,
                                    DType precision) {
  const Graph& graph = rehearsal.graph;
  const Contents before = operands_of(node, rehearsal);
  const Contents wanted = call_on(reference, graph, node, before);
  for (const auto& [storage, bytes] : wanted) rehearsal.contents[storage] = bytes;
  const Contents got = call_on(device, graph, node, before);
  for (const ValueId id : node.outputs) {
    const Value& output = graph.values[id];
    const double allowed = is_floating(output.spec.dtype) ? allowed_difference(precision) : 0;
    if (const auto difference =
            first_difference(numbers_in(got, output), numbers_in(wanted, output), allowed))
      return fmt::format("of its output {}, {}", to_string(output.spec), *difference);
  }
  return std::nullopt;
}

}  // namespace

KernelCheck check_kernels(Device& device) {
  cpu::CpuDevice reference(1, cpu::plain_kernel_table());
  KernelCheck check;
  std::set<std::type_index> called;
  for (const DType precision : kPrecisions) {
    std::set<std::string> faulty;
    for (Rehearsal& rehearsal : rehearsals(precision)) {
      for (const Node& node : rehearsal.graph.nodes) {
        const Op& op = *node.op;
        if (op.is_view()) continue;
        activity::begin("checking kernels");
        const std::string name = fmt::format(
            "{} in {}", describe(op.name(), {.backward = node.origin.backward}), name_of(precision));
        try {
          const std::optional<std::string> fault = fault_of(device, reference, rehearsal, node, precision);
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
