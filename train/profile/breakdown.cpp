#include <cstring>

#include <fmt/format.h>

#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/train/profile/breakdown.h>

namespace lockstep {
namespace {

struct RowHeader {
  Breakdown::Part part;
  Breakdown::Row row;
  size_t name_bytes;  // which follow
};

std::string product_and_shape(const Instruction& kernel) {
  const auto* product = dynamic_cast<const MatMul*>(kernel.op.get());
  if (product == nullptr) return op_and_phase(kernel) + " " + to_string(kernel.signature.inputs[0].shape);
  const auto [m, n, k] = product->sizes(kernel.signature.inputs);
  return fmt::format("matmul {}{} m={} n={} k={}", product->transpose == Transpose::a ? 'T' : 'N',
                     product->transpose == Transpose::b ? 'T' : 'N', m, n, k);
}

std::string_view idle_row_of(HostTask task) {
  if (task == HostTask::reading) return kDataRow;
  if (task == HostTask::agreeing) return kHostsRow;
  return task == HostTask::evaluating || task == HostTask::saving ? "evaluation and checkpoints" : kRestRow;
}

double idle_seconds(const Timeline::HostSpan& host, const std::vector<Timeline::Span>& busy) {
  double seconds = host.end - host.start;
  for (auto span = std::ranges::upper_bound(busy, host.start, {}, &Timeline::Span::end);
       span != busy.end() && span->start < host.end; ++span)
    seconds -= std::min(span->end, host.end) - std::max(span->start, host.start);
  return std::max(seconds, 0.0);
}

}  // namespace

Breakdown Breakdown::of(const Timeline& timeline, int64_t steps) {
  Breakdown breakdown;
  const auto add = [&](Part part, std::string_view name, double seconds, const Cost& cost = {}) {
    Row& row = breakdown.rows[{part, std::string(name)}];
    row.seconds += seconds / static_cast<double>(steps);
    row.cost += cost.times(1 / static_cast<double>(steps));
  };

  double rest = timeline.seconds();
  for (const Timeline::Span& span : timeline.on(Stream::compute)) {
    const Instruction& instruction = *span.instruction;
    const double seconds = span.end - span.start;
    rest -= seconds;
    if (instruction.stream != Stream::compute) {
      add(Part::exposed, op_and_phase(instruction), seconds);
      continue;
    }
    const Cost cost = Cost::of(instruction);
    add(Part::ops, op_and_phase(instruction), seconds, cost);
    if (cost.flops > 0) add(Part::products, product_and_shape(instruction), seconds, cost);
  }
  for (const Stream stream : {Stream::communication, Stream::upload, Stream::download}) {
    for (const Timeline::Span& span : timeline.on(stream))
      add(Part::collectives, op_and_phase(*span.instruction), span.end - span.start,
          Cost::of(*span.instruction));
  }
  for (const Timeline::HostSpan& host : timeline.host()) {
    if (idle_row_of(host.task) == kRestRow) continue;
    const double seconds = idle_seconds(host, timeline.on(Stream::compute));
    rest -= seconds;
    add(Part::idle, idle_row_of(host.task), seconds);
  }
  add(Part::idle, kRestRow, rest);
  add(Part::step, kStepRow, timeline.seconds());
  return breakdown;
}

std::vector<char> Breakdown::pack() const {
  std::vector<char> bytes;
  for (const auto& [key, row] : rows) {
    const RowHeader packed{key.first, row, key.second.size()};
    const auto* first = reinterpret_cast<const char*>(&packed);
    bytes.insert(bytes.end(), first, first + sizeof(packed));
    bytes.insert(bytes.end(), key.second.begin(), key.second.end());
  }
  return bytes;
}

Breakdown Breakdown::unpack(std::span<const char> bytes) {
  Breakdown breakdown;
  while (!bytes.empty()) {
    RowHeader packed{};
    std::memcpy(&packed, bytes.data(), sizeof(packed));
    breakdown.rows[{packed.part, {bytes.data() + sizeof(packed), packed.name_bytes}}] = packed.row;
    bytes = bytes.subspan(sizeof(packed) + packed.name_bytes);
  }
  return breakdown;
}

}  // namespace lockstep
