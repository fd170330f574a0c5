#include <cmath>

#include <lockstep/compiler/plan/cost.h>
#include <lockstep/kernels/ops/experts/sorted_rows.h>
#include <lockstep/kernels/ops/matmul/fp8.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/shape/rearrange.h>
#include <lockstep/kernels/ops/update/update.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>

namespace lockstep {
namespace {

template <class SomeOp>
const SomeOp* op_as(const Instruction& kernel) {
  return dynamic_cast<const SomeOp*>(kernel.op.get());
}

int64_t usually_filled(const SortedRowsOp& op, const TensorSpec& rows) {
  return std::llround(op.usual_share * static_cast<double>(rows.elements()));
}

// How many elements the kernel takes from an input. Some may be taken twice.
int64_t elements_taken(const Instruction& kernel, size_t input) {
  const TensorSpec& spec = kernel.signature.inputs[input];
  if (const auto* op = op_as<SortedRowsOp>(kernel); op != nullptr && op->sorts_input(input))
    return usually_filled(*op, spec);
  if (op_as<Embedding>(kernel) != nullptr && input == 0) return kernel.signature.outputs[0].elements();
  if (const auto* rearrange = op_as<Rearrange>(kernel)) return rearrange->pieces[input].count;
  if (const auto* join = op_as<JoinColumns>(kernel)) {
    int64_t columns = 0;
    for (const JoinColumns::Part& part : join->parts) columns += part.input == input ? part.count : 0;
    return spec.rows() * columns;
  }
  return spec.elements();
}

int64_t elements_set(const Instruction& kernel, size_t output) {
  if (const auto* op = op_as<SortedRowsOp>(kernel); op != nullptr && op->sorts_outputs())
    return usually_filled(*op, kernel.signature.outputs[output]);
  const bool adds_to_some_rows =
      op_as<EmbeddingBackward>(kernel) != nullptr && kernel.signature.accumulates[0];
  return (adds_to_some_rows ? kernel.signature.inputs[0] : kernel.signature.outputs[output]).elements();
}

bool reads_output(const Instruction& kernel, size_t output) {
  // It is declared as revised only because a skipped step leaves it as it was.
  const bool is_working_copy = op_as<AdamW>(kernel) != nullptr && output == 3;
  return kernel.signature.accumulates[output] && !is_working_copy;
}

double bytes_within(const TensorSpec& spec, int64_t elements) {
  return static_cast<double>(std::min(elements, spec.elements())) * static_cast<double>(size_of(spec.dtype));
}

}  // namespace

Cost Cost::of(const Instruction& instruction) {
  if (instruction.kind != Instruction::Kind::run) return {};
  if (const std::optional<Collective> collective = instruction.collective())
    return {.collectives = 1, .bytes_exchanged = lockstep::bytes_exchanged(*collective)};
  if (moves_host_state(instruction.stream))
    return {.bytes_exchanged = static_cast<double>(instruction.inputs[0].bytes)};

  const Signature& signature = instruction.signature;
  Cost cost{.kernels = 1, .flops = instruction.op->flops(signature)};
  for (size_t i = 0; i < signature.inputs.size(); ++i)
    cost.bytes_read += bytes_within(signature.inputs[i], elements_taken(instruction, i));
  if (op_as<ToFp8>(instruction) != nullptr) cost.bytes_read *= 2;  // first to find the scale
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const double bytes = bytes_within(signature.outputs[i], elements_set(instruction, i));
    cost.bytes_written += bytes;
    if (reads_output(instruction, i)) cost.bytes_read += bytes;
  }
  return cost;
}

Cost& Cost::operator+=(const Cost& other) {
  kernels += other.kernels;
  collectives += other.collectives;
  flops += other.flops;
  bytes_read += other.bytes_read;
  bytes_written += other.bytes_written;
  bytes_exchanged += other.bytes_exchanged;
  return *this;
}

Cost Cost::times(double factor) const {
  return {kernels * factor,    collectives * factor,   flops * factor,
          bytes_read * factor, bytes_written * factor, bytes_exchanged * factor};
}

double bytes_exchanged(const Collective& collective) {
  const auto bytes = static_cast<double>(collective.bytes());
  const int size = collective.group.size;
  if (collective.kind == Collective::Kind::transfer) return bytes;
  return collective.kind == Collective::Kind::all_reduce ? 2 * bytes * (size - 1) / size : bytes * (size - 1);
}

std::string op_and_phase(const Instruction& instruction) {
  return describe(instruction.op->name(),
                  {.backward = instruction.origin.backward, .recomputed = instruction.origin.recomputed});
}

}  // namespace lockstep
