#include <algorithm>
#include <map>
#include <set>
#include <string>

#include <lockstep/core/base/log.h>
#include <lockstep/kernels/cuda/attention/attention.h>
#include <lockstep/kernels/cuda/attention/cudnn_attention.h>
#include <lockstep/kernels/cuda/attention/flash.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/cuda/launch.h>

namespace lockstep::cuda {

/// Every layer asks for the same few plans, so each is made once.
class Cudnn {
 public:
  explicit Cudnn(const Context& context) : planner_(open_cudnn(context.stream, context.compute_capability)) {}

  const SdpaPlan& plan(const Sdpa& sdpa) {
    if (const auto found = plans_.find(sdpa); found != plans_.end()) return found->second;
    const SdpaPlan& made = plans_.emplace(sdpa, planner_(sdpa)).first->second;
    if (!made.run) report_refusal(sdpa, made.refusal);
    return made;
  }

 private:
  void report_refusal(const Sdpa& sdpa, const std::string& reason) {
    const int64_t length = sdpa.q.dims[2];
    const int64_t head_dim = sdpa.q.dims[3];
    if (!reported_.emplace(length, head_dim).second) return;
    notice(fmt::format(
        "cuDNN refuses {} attention{} at length {} with heads of {}, so slower kernels run it: {}",
        name_of(sdpa.dtype), sdpa.direction == Direction::backward ? "'s gradient" : "", length, head_dim,
        reason));
  }

  SdpaPlanner planner_;
  std::map<Sdpa, SdpaPlan> plans_;
  std::set<std::pair<int64_t, int64_t>> reported_;
};

namespace {

/// Gives each slice of each site, micro-batch and step a seed of its own, so that no offset has to advance.
// Accesses: exempt (it writes two numbers).
__global__ void draw_seed(SdpaSeed* result, const DropoutCounters* counters, uint32_t site, uint32_t sample,
                          uint32_t head) {
  constexpr uint32_t kBeyondAnyGroup = 0xFFFF;  // keeps these draws apart from those of DropoutSite::kept
  const Words4 bits =
      philox(uint64_t{counters->seed_high} << 32 | counters->seed_low,
             {{head, site << 16 | kBeyondAnyGroup, counters->first_sample + sample, counters->step}});
  *result = {uint64_t{bits.word[1]} << 32 | bits.word[0], 0};
}

AttentionTensors tensors_of(const AttentionOptions& options, Direction direction, const KernelArgs& args) {
  AttentionTensors tensors{.qkv = args.inputs[0]};
  size_t next = 1;
  if (direction == Direction::forward) {
    tensors.out = args.outputs[0];
    tensors.lse = args.out<float>(1);
  } else {
    tensors.out = const_cast<void*>(args.inputs[next++]);
    tensors.lse = const_cast<float*>(args.in<float>(next++));
    tensors.dout = args.inputs[next++];
    tensors.dqkv = args.outputs[0];
  }
  if (options.dropout.active()) tensors.counters = args.in<DropoutCounters>(next++);
  if (options.in_documents) tensors.positions = args.in<int32_t>(next++);
  if (options.padded) tensors.lengths = args.in<int32_t>(next++);
  if (options.packing.active()) tensors.packed_rows = args.in<PackedRow>(next);
  return tensors;
}

/// As cuDNN and our flash kernels need them.
bool are_aligned(const AttentionTensors& tensors) {
  const std::array<const void*, 5> addresses{tensors.qkv, tensors.out, tensors.lse, tensors.dout,
                                             tensors.dqkv};
  static_assert(kSdpaAlignment == 16);
  return std::ranges::all_of(addresses, is_chunk_aligned);
}

void run_cudnn(const SdpaPlan& plan, const SdpaCalls& calls, const AttentionOptions& options,
               const AttentionTensors& tensors, Scratch scratch, cudaStream_t stream) {
  auto* seed = scratch.take<SdpaSeed>(1);
  const int64_t samples = calls.sdpa.q.dims[0];
  auto* lengths = calls.sdpa.padded ? scratch.take<int32_t>(samples) : nullptr;
  void* workspace = scratch.take<std::byte>(narrow<int64_t>(calls.sdpa.workspace_bytes));
  const auto at = [](const void* tensor, size_t offset) -> void* {
    return tensor ? static_cast<std::byte*>(const_cast<void*>(tensor)) + offset : nullptr;
  };
  for (const SdpaSlice& slice : calls.slices) {
    if (options.dropout.active()) {
      launch(draw_seed, {1, 1}, stream, seed, tensors.counters, options.dropout.id, slice.sample,
             options.first_head + slice.head);
    }
    if (calls.sdpa.padded) {
      clamp_lengths(options.padded ? tensors.lengths + slice.sample : nullptr, samples,
                    narrow<int>(calls.sdpa.q.dims[2]), lengths, stream);
    }
    plan.run({.q = at(tensors.qkv, slice.q),
              .k = at(tensors.qkv, slice.k),
              .v = at(tensors.qkv, slice.v),
              .out = at(tensors.out, slice.out),
              .stats = at(tensors.lse, slice.stats),
              .dout = at(tensors.dout, slice.out),
              .dq = at(tensors.dqkv, slice.q),
              .dk = at(tensors.dqkv, slice.k),
              .dv = at(tensors.dqkv, slice.v),
              .seed = seed,
              .lengths = lengths,
              .workspace = workspace});
  }
}

Kernel own_kernel(const AttentionProblem& problem, Direction direction, bool may_use_flash,
                  cudaStream_t stream) {
  return [=](const KernelArgs& args) {
    const AttentionTensors tensors = tensors_of(problem.options, direction, args);
    const bool flash = may_use_flash && are_aligned(tensors);
    clear_padding(problem, direction, tensors, stream);
    if (direction == Direction::forward)
      return (flash ? flash_attention : tiled_attention)(problem, tensors, stream);
    auto* deltas = Scratch(args.workspace).take<float>(problem.queries());
    (flash ? flash_attention_backward : tiled_attention_backward)(problem, tensors, deltas, stream);
  };
}

bool cudnn_accepts(const AttentionProblem& problem, Direction direction, Context& context,
                   size_t matrix_budget) {
  if (!context.cudnn) context.cudnn = std::make_shared<Cudnn>(context);
  const auto accepts = [&](Direction asked) {
    return context.cudnn->plan(sdpa_calls(problem, asked, matrix_budget).sdpa).run != nullptr;
  };
  // With dropout both directions must draw the same masks.
  return problem.options.dropout.active() ? accepts(Direction::backward) && accepts(Direction::forward)
                                          : accepts(direction);
}

Kernel compile_forward(const Attention& op, const Signature& signature, Context& context) {
  return compile_attention({op.options, signature, context.compute_capability}, Direction::forward, context);
}

Kernel compile_backward(const AttentionBackward& op, const Signature& signature, Context& context) {
  return compile_attention({op.options, signature, context.compute_capability}, Direction::backward, context);
}

}  // namespace

Kernel compile_attention(const AttentionProblem& problem, Direction direction, Context& context,
                         size_t matrix_budget) {
  RouteSet allowed = context.routes.allowed;
  const auto route = [&] { return attention_route(problem, direction, allowed).route; };
  if (route() == AttentionRoute::cudnn && !cudnn_accepts(problem, direction, context, matrix_budget)) {
    allowed.remove(FastRoute::cudnn_attention);
  }
  if (route() != AttentionRoute::cudnn) {
    const bool flash = route() == AttentionRoute::flash && context.routes.take(FastRoute::flash_attention);
    return own_kernel(problem, direction, flash, context.stream);
  }

  context.routes.take(FastRoute::cudnn_attention);
  const Kernel tiled = own_kernel(problem, direction, /*may_use_flash=*/false, context.stream);
  const SdpaCalls calls = sdpa_calls(problem, direction, matrix_budget);
  return [=, plan = context.cudnn->plan(calls.sdpa), stream = context.stream](const KernelArgs& args) {
    const AttentionTensors tensors = tensors_of(problem.options, direction, args);
    if (are_aligned(tensors)) {
      run_cudnn(plan, calls, problem.options, tensors, Scratch(args.workspace), stream);
      return clear_padding(problem, direction, tensors, stream);
    }
    expect(!problem.options.dropout.active(),
           "attention with cuDNN's dropout is given 16-byte aligned tensors");
    tiled(args);
  };
}

void add_attention_kernels(KernelTable<Context>& table) {
  table.add(compile_forward);
  table.add(compile_backward);
}

}  // namespace lockstep::cuda
