#include <algorithm>
#include <cmath>

#include <lockstep/kernels/cpu/kernels.h>
#include <lockstep/kernels/ops/experts/sorted_rows.h>
#include <lockstep/train/anomaly.h>

namespace lockstep {
namespace {

std::string_view kind_of(float value) {
  return std::isnan(value) ? "a NaN" : "an infinity";
}

std::string coordinates(int64_t index, Shape shape) {
  for (size_t axis = shape.size(); axis-- > 0;) index /= std::exchange(shape[axis], index % shape[axis]);
  return to_string(shape);
}

// One element of an operand, if that is a weight of this store.
std::optional<Piece> weight_at(const ParameterStore& store, const Access& access, int64_t index) {
  const FlatBuffer& weights = store.working();
  for (size_t i = 0; access.storage == Storage{true, weights.state.state} && i < store.buckets().size();
       ++i) {
    const Bucket& bucket = store.buckets()[i];
    const Range held = weights.has_whole(bucket) ? Range{0, bucket.elements} : bucket.updated;
    const auto bytes_in = static_cast<int64_t>(access.offset - weights.part(bucket, held).offset);
    const int64_t element =
        held.first + bytes_in / narrow<int64_t>(size_of(weights.state.spec.dtype)) + index;
    const std::vector<Piece> pieces = store.pieces_in(i, intersect({element, 1}, held));
    if (!pieces.empty()) return pieces[0];
  }
  return std::nullopt;
}

/// What a step of the chain gives for one element of each input, on the host.
float result_of_step(Chain chain, size_t step, const std::vector<float>& operands) {
  const TensorSpec one{DType::f32, {1}};
  Signature signature{{operands.size(), one}, {{chain.steps[step].dtype, {1}}}, {false}};
  std::vector<const void*> inputs;
  for (Chain::Source& source : chain.sources) {
    source = {one, {}, source.home};
    inputs.push_back(&operands[inputs.size()]);
  }
  chain.steps.resize(step + 1);
  for (ChainStep& each : chain.steps) each.output = -1;
  chain.steps.back().output = 0;
  chain.results = signature.outputs;

  float rounded = 0;
  const std::array<void*, 1> outputs{&rounded};
  cpu::Context context;
  cpu::kernel_table().compile(chain, signature, context)({inputs, outputs, {}});
  float result = 0;
  convert(&rounded, chain.results[0].dtype, &result, DType::f32, 1);
  return result;
}

}  // namespace

AnomalyFinder::Extreme AnomalyFinder::scan(const Access& access, const TensorSpec& spec) {
  constexpr int64_t kPiece = int64_t{1} << 20;
  Extreme extreme;
  for (int64_t first = 0; is_floating(spec.dtype) && first < spec.elements(); first += kPiece) {
    const int64_t count = std::min(kPiece, spec.elements() - first);
    bytes_.resize(count * size_of(spec.dtype));
    values_.resize(count);
    engine_.executor.read(engine_.executor.locate(access) + first * size_of(spec.dtype), bytes_.size(),
                          bytes_.data());
    convert(bytes_.data(), spec.dtype, values_.data(), DType::f32, count);
    for (int64_t i = 0; i < count; ++i) {
      if (!std::isfinite(values_[i])) return {values_[i], first + i};
      if (std::abs(values_[i]) > std::abs(extreme.value)) extreme = {values_[i], first + i};
    }
  }
  return extreme;
}

// The spare rows of experts hold garbage.
TensorSpec filled_part(Executor& executor, const Instruction& instruction, const TensorSpec& sorted) {
  int32_t rows = 0;
  const size_t last_offset = instruction.signature.inputs[0].bytes() - sizeof(rows);
  executor.read(executor.locate(instruction.inputs[0]) + last_offset, sizeof(rows), &rows);
  return {sorted.dtype, {rows, sorted.columns()}};
}

void AnomalyFinder::before(const Instruction& instruction) {
  if (finding_ || moves_host_state(instruction.stream)) return;
  ++instructions_seen_;
  inputs_.clear();
  const auto* op = dynamic_cast<const SortedRowsOp*>(instruction.op.get());
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    const TensorSpec& spec = instruction.signature.inputs[i];
    inputs_.push_back(scan(instruction.inputs[i], op != nullptr && op->sorts_input(i)
                                                      ? filled_part(engine_.executor, instruction, spec)
                                                      : spec));
  }
  overwritten_.clear();
  if (dynamic_cast<const Chain*>(instruction.op.get()) == nullptr) return;
  Executor& executor = engine_.executor;
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    const auto is_there = [&](const Access& output) {
      return executor.locate(output) == executor.locate(instruction.inputs[i]);
    };
    if (std::ranges::none_of(instruction.outputs, is_there)) continue;
    overwritten_[i].resize(instruction.signature.inputs[i].bytes());
    executor.read(executor.locate(instruction.inputs[i]), overwritten_[i].size(), overwritten_[i].data());
  }
}

std::vector<float> AnomalyFinder::operands_of(const Chain& chain, const Instruction& instruction,
                                              int64_t index) const {
  std::vector<float> operands(chain.sources.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const DType dtype = chain.sources[i].spec.dtype;
    const size_t offset = chain.sources[i].walk.offset(index) * size_of(dtype);
    std::array<std::byte, sizeof(float)> element{};
    if (overwritten_.contains(i)) {
      std::copy_n(&overwritten_.at(i)[offset], size_of(dtype), element.begin());
    } else {
      engine_.executor.read(engine_.executor.locate(instruction.inputs[i]) + offset, size_of(dtype),
                            element.data());
    }
    convert(element.data(), dtype, &operands[i], DType::f32, 1);
  }
  return operands;
}

void AnomalyFinder::after(const Instruction& instruction) {
  if (moves_host_state(instruction.stream)) return;
  const auto* op = dynamic_cast<const SortedRowsOp*>(instruction.op.get());
  for (size_t i = 0; !finding_ && i < instruction.outputs.size(); ++i) {
    const TensorSpec& spec = instruction.signature.outputs[i];
    const Extreme found =
        scan(instruction.outputs[i],
             op != nullptr && op->sorts_outputs() ? filled_part(engine_.executor, instruction, spec) : spec);
    if (std::isfinite(found.value)) continue;
    finding_ = describe_finding(instruction, i, found);
    found_in_collective_ = instruction.stream == Stream::communication;
  }
}

std::string AnomalyFinder::describe_input(const Instruction& instruction, size_t input) const {
  const Access& access = instruction.inputs[input];
  const TensorSpec& spec = instruction.signature.inputs[input];
  const Extreme extreme = inputs_[input];
  const std::string verdict = std::isfinite(extreme.value)
                                  ? fmt::format("has at most {:.3g} in magnitude,", std::abs(extreme.value))
                                  : fmt::format("already has {}", kind_of(extreme.value));

  // A weight is shown as files hold it, and not as this rank's fused, padded share.
  for (const ParameterStore* store :
       {&engine_.program.weights().trained, &engine_.program.weights().frozen}) {
    if (const std::optional<Piece> piece = weight_at(*store, access, extreme.index)) {
      const int64_t index =
          piece->rectangle.rows.first * piece->tensor.columns() + piece->rectangle.columns.first;
      return fmt::format("input {}, {} {}, {} at {}", input, piece->tensor.name,
                         to_string({spec.dtype, piece->tensor.shape}), verdict,
                         coordinates(index, piece->tensor.shape));
    }
  }
  return fmt::format("input {} {} {} at {}", input, to_string(spec), verdict,
                     coordinates(extreme.index, spec.shape));
}

Error AnomalyFinder::describe_finding(const Instruction& instruction, size_t output, Extreme found) const {
  TensorSpec result = instruction.signature.outputs[output];
  Chain::Part culprit{std::string(instruction.op->name()), instruction.origin};
  if (const auto* chain = dynamic_cast<const Chain*>(instruction.op.get())) {
    const std::vector<float> operands = operands_of(*chain, instruction, found.index);
    for (size_t step = 0; step < chain->parts.size(); ++step) {
      const float value = result_of_step(*chain, step, operands);
      if (std::isfinite(value)) continue;
      culprit = chain->parts[step];
      found.value = value;
      result.dtype = chain->steps[step].dtype;
      break;
    }
  }
  const bool inputs_were_finite =
      std::ranges::all_of(inputs_, [](Extreme input) { return std::isfinite(input.value); });
  std::string message =
      fmt::format("{} {} {}\nat element {} of its result {}", culprit.name,
                  inputs_were_finite ? "made" : "is the first op to give", kind_of(found.value),
                  coordinates(found.index, result.shape), to_string(result));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (is_floating(instruction.signature.inputs[i].dtype)) message += "\n" + describe_input(instruction, i);
  }
  if (const CallSite& origin = culprit.origin; !origin.rule_of.empty()) {
    message += fmt::format("\nIt is part of the gradient rule of {} at {}:{}", origin.rule_of,
                           origin.rule.file_name(), origin.rule.line());
  }
  Error error(Category::numerical, message);
  error.operation = describe_with_source(culprit.name, culprit.origin);
  return error;
}

void AnomalyFinder::raise_first() const {
  // A collective mostly passes on what a kernel made on another rank, so it is blamed only if no kernel is.
  struct Rank {
    bool is_clean, in_collective;
    int64_t instruction;
    auto operator<=>(const Rank&) const = default;
  };
  const World& world = engine_.world;
  const std::vector<Rank> ranks =
      world.all_gather_values(Rank{!finding_, found_in_collective_, instructions_seen_});
  const auto first = std::ranges::min_element(ranks);
  if (first->is_clean) return;
  if (first - ranks.begin() == world.rank()) throw Error(*finding_);
  world.barrier();  // which that rank never joins: its error ends the job
}

}  // namespace lockstep
