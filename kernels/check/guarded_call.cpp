#include <algorithm>

#include <lockstep/core/base/clock.h>
#include <lockstep/kernels/check/guarded_call.h>
#include <lockstep/kernels/ops/experts/sorted_rows.h>

namespace lockstep::cases {
namespace {

constexpr size_t kGuardBytes = 4 * kAlignment;

// Repeated, these are a NaN, a number above 1e38 (a NaN in FP16), and an ordinary number, in every type.
constexpr std::byte kNan{0xFF};
constexpr std::byte kHuge{0x7E};
constexpr std::byte kOrdinary{0xBD};

void wait_for(Device& device) {
  const Event done = device.create_event();
  device.record(done, Stream::compute);
  poll_until([&] { return device.reached(done); });
}

}  // namespace

GuardedCall::GuardedCall(Device& device, const Call& call, const Placement& placement)
    : device_(device),
      kernel_(device.compile(*call.op, call.signature)),
      output_specs_(call.signature.outputs) {
  const Signature& signature = call.signature;
  if (const auto* op = dynamic_cast<const SortedRowsOp*>(call.op); op != nullptr && op->sorts_outputs())
    filled_rows_ = static_cast<size_t>(decode(call.inputs[0], DType::i32).back());
  const auto& overwrite = placement.overwrite;
  const auto shift = [&](size_t operand, const TensorSpec& spec) {
    return (placement.misaligned >> operand & 1) * size_of(spec.dtype);
  };
  const auto address = [&](size_t buffer) { return buffers_[buffer].memory.get() + buffers_[buffer].start; };

  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    inputs_.push_back(address(add_buffer(fmt::format("input {}", i), call.inputs[i],
                                         shift(i, signature.inputs[i]), overwrite && overwrite->input == i)));
  }
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const TensorSpec& spec = signature.outputs[i];
    const Bytes contents = signature.accumulates[i] ? call.outputs[i] : Bytes(spec.bytes(), kNan);
    output_buffers_.push_back(
        overwrite && overwrite->output == i
            ? overwrite->input
            : add_buffer(fmt::format("output {}", i), contents, shift(inputs_.size() + i, spec), true));
    outputs_.push_back(address(output_buffers_.back()));
  }
  const Bytes garbage(call.op->workspace_bytes(signature, device.target()), kNan);
  args_ = {inputs_, outputs_, {address(add_buffer("the workspace", garbage, 0, true)), garbage.size()}};
}

size_t GuardedCall::add_buffer(std::string name, const Bytes& contents, size_t shift, bool writable) {
  // A read past an input then spoils the result. Around an output, a NaN could hide a stray write or add.
  const size_t start = kGuardBytes + shift;
  Bytes before(start + contents.size() + kGuardBytes, writable ? kOrdinary : kNan);
  std::ranges::copy(contents, before.data() + start);
  Memory memory = device_.allocate(before.size());
  buffers_.push_back(
      {std::move(name), std::move(before), start, contents.size(), writable, std::move(memory)});
  return buffers_.size() - 1;
}

std::vector<Bytes> GuardedCall::run() {
  return execute([&] { kernel_(args_); });
}

std::vector<Bytes> GuardedCall::replay() {
  Buffer& workspace = buffers_.back();
  std::fill_n(workspace.before.data() + workspace.start, workspace.size, kHuge);
  return execute(device_.capture([&] { kernel_(args_); }));
}

std::vector<Bytes> GuardedCall::execute(const std::function<void()>& launch) {
  size_t total = 0;
  for (const Buffer& buffer : buffers_) total += buffer.before.size();
  const Memory staging = device_.allocate_staging(total);

  std::vector<std::byte*> copies;
  std::byte* next = staging.get();
  for (const Buffer& buffer : buffers_) {
    copies.push_back(next);
    next = std::ranges::copy(buffer.before, next).out;
    device_.copy(buffer.memory.get(), copies.back(), buffer.before.size());
  }
  try {
    launch();
  } catch (...) {
    wait_for(device_);  // the queued copies still use this memory
    throw;
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    device_.copy(copies[i], buffers_[i].memory.get(), buffers_[i].before.size());
  }
  wait_for(device_);

  for (size_t i = 0; i < buffers_.size(); ++i) check_untouched(buffers_[i], copies[i]);
  std::vector<Bytes> outputs;
  for (const size_t i : output_buffers_) {
    const std::byte* start = copies[i] + buffers_[i].start;
    const size_t row_bytes = buffers_[i].size / std::max<int64_t>(output_specs_[outputs.size()].rows(), 1);
    outputs.emplace_back(start, start + (filled_rows_ ? *filled_rows_ * row_bytes : buffers_[i].size))
        .resize(buffers_[i].size, kNan);
  }
  return outputs;
}

void GuardedCall::check_untouched(const Buffer& buffer, const std::byte* after) {
  const auto check = [&](size_t first, size_t last) {
    const std::byte* changed = std::mismatch(after + first, after + last, buffer.before.data() + first).first;
    if (changed == after + last) return;
    fail(Category::device, "the kernel changed byte {} of {}, which has {} bytes",
         changed - (after + buffer.start), buffer.name, buffer.size);
  };
  check(0, buffer.start);
  if (!buffer.writable) check(buffer.start, buffer.start + buffer.size);
  check(buffer.start + buffer.size, buffer.before.size());
}

}  // namespace lockstep::cases
