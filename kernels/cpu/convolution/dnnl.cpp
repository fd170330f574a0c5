#include <algorithm>
#include <map>
#include <mutex>

#include <lockstep/kernels/cpu/convolution/descriptors.h>
#include <lockstep/kernels/cpu/convolution/dnnl.h>
#include <lockstep/kernels/cpu/dnnl_threads.h>
#include <lockstep/kernels/cpu/matmul/product_unit.h>

namespace lockstep::cpu {
namespace dnnl {
namespace {

constexpr int kWidestVector = 16;

/// oneDNN lists sizes as PyTorch does whatever the layout, and gives groups an axis of their own.
ConvLayouts conv_layouts(const ConvProblem& problem, dnnl_format_tag_t images, bool any_weight) {
  const ConvShape& shape = problem.shape;
  const auto& [batch, in_channels, out_channels, groups, height, width] = shape;
  const Shape weight =
      groups == 1 ? shape.weight()
                  : Shape{groups, shape.group_outputs(), shape.group_inputs(), height.kernel, width.kernel};
  const dnnl_format_tag_t dense = groups == 1 ? dnnl_oihw : dnnl_goihw;
  const auto type_of = [&](ConvPass as_result) {
    return problem.pass == as_result ? DType::f32 : problem.dtype;
  };
  return {.x = make_layout(Shape{batch, in_channels, height.input, width.input},
                           type_of(ConvPass::input_gradient), images),
          .weight = make_layout(weight, type_of(ConvPass::weight_gradient),
                                any_weight ? dnnl_format_tag_any : dense),
          .bias = problem.has_bias ? make_layout(Shape{out_channels}, DType::f32, dnnl_x) : nullptr,
          .y = make_layout(Shape{batch, out_channels, height.output, width.output},
                           type_of(ConvPass::forward), images)};
}

/// For the weight's gradient of a strided 1 by 1 convolution on NHWC images, oneDNN 2.6 gives wrong sums and
/// writes out of bounds if the channels do not fill whole vectors.
bool is_safe_in_nhwc(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  return problem.pass != ConvPass::weight_gradient || shape.taps() > 1 ||
         (shape.height.stride == 1 && shape.width.stride == 1) || shape.group_inputs() % kWidestVector == 0;
}

bool is_fast(const Choice& choice) {
  return choice && !implementation_of(choice).starts_with("ref");
}

/// Blocked images seldom gain as much as their reorders cost, so images stay as they are unless that leaves
/// oneDNN with nothing but its reference loops. The weight's layout is always oneDNN's choice.
Choice choose_fastest(const ConvProblem& problem) {
  const auto choose_for = [&](dnnl_format_tag_t images) {
    return choose_convolution(problem.pass, problem.shape,
                              conv_layouts(problem, images, /*any_weight=*/true));
  };
  if (is_safe_in_nhwc(problem)) {
    Choice in_place = choose_for(dnnl_nhwc);
    if (is_fast(in_place)) return in_place;
  }
  return choose_for(dnnl_format_tag_any);
}

/// The problem with the type that oneDNN is to take. BF16 gains little on channels that do not fill vectors.
ConvProblem as_given(ConvProblem problem) {
  const ConvShape& shape = problem.shape;
  const bool is_native = problem.dtype == DType::bf16 && has_native_bf16() && shape.groups == 1 &&
                         shape.in_channels % kWidestVector == 0 && shape.out_channels % kWidestVector == 0 &&
                         is_fast(choose_fastest(problem));
  if (!is_native) problem.dtype = DType::f32;
  return problem;
}

/// Where a step finds an argument: in one of the caller's tensors, or in a copy in scratch memory.
struct Binding {
  int argument;
  size_t buffer;
};

struct Step {
  Choice choice;
  std::vector<Binding> bindings;
};

/// The convolution, between the reorders of those operands that it wants in other layouts than ours.
class Recipe {
 public:
  /// The buffers are the three inputs, the result, the scratchpad that all steps share, and then the copies.
  static constexpr size_t kResult = 3;
  static constexpr size_t kScratchpad = 4;

  explicit Recipe(const ConvProblem& problem) : convolution_{choose_fastest(problem)} {
    if (!convolution_.choice) check(dnnl_unimplemented, "plan a convolution");
    const ConvLayouts ours = conv_layouts(problem, dnnl_nhwc, /*any_weight=*/false);
    if (problem.pass == ConvPass::forward) {
      read(0, DNNL_ARG_SRC, ours.x);
      read(1, DNNL_ARG_WEIGHTS, ours.weight);
      if (problem.has_bias) read(2, DNNL_ARG_BIAS, ours.bias);
      convolve_into(DNNL_ARG_DST, ours.y);
    } else if (problem.pass == ConvPass::input_gradient) {
      read(0, DNNL_ARG_DIFF_DST, ours.y);
      read(1, DNNL_ARG_WEIGHTS, ours.weight);
      convolve_into(DNNL_ARG_DIFF_SRC, ours.x);
    } else {
      read(0, DNNL_ARG_DIFF_DST, ours.y);
      read(1, DNNL_ARG_SRC, ours.x);
      convolve_into(DNNL_ARG_DIFF_WEIGHTS, ours.weight);
    }
  }

  const std::vector<Step>& steps() const { return steps_; }

  /// The sizes of the buffers from the scratchpad on.
  const std::vector<int64_t>& scratch_bytes() const { return scratch_bytes_; }

 private:
  static int64_t bytes_of(const Layout& layout) {
    return narrow<int64_t>(dnnl_memory_desc_get_size(layout.get()));
  }

  /// Gives the convolution this buffer if the layouts agree, and otherwise a new one. Returns which.
  size_t bind(size_t buffer, int argument, const Layout& ours) {
    const Layout wanted = layout_of(convolution_.choice, argument);
    if (dnnl_memory_desc_equal(ours.get(), wanted.get()) == 0) {
      buffer = kScratchpad + scratch_bytes_.size();
      scratch_bytes_.push_back(bytes_of(wanted));
    }
    convolution_.bindings.push_back({argument, buffer});
    return buffer;
  }

  void read(size_t input, int argument, const Layout& ours) {
    const size_t bound = bind(input, argument, ours);
    if (bound != input) reorder(input, ours, bound, layout_of(convolution_.choice, argument));
  }

  void convolve_into(int argument, const Layout& ours) {
    const size_t bound = bind(kResult, argument, ours);
    append(convolution_);
    if (bound != kResult) reorder(bound, layout_of(convolution_.choice, argument), kResult, ours);
  }

  void reorder(size_t from, const Layout& from_layout, size_t to, const Layout& to_layout) {
    append({choose_reorder(from_layout, to_layout), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}});
  }

  void append(Step step) {
    if (const int64_t bytes = bytes_of(layout_of(step.choice, DNNL_ARG_SCRATCHPAD)); bytes > 0) {
      step.bindings.push_back({DNNL_ARG_SCRATCHPAD, kScratchpad});
      scratch_bytes_[0] = std::max(scratch_bytes_[0], bytes);
    }
    steps_.push_back(std::move(step));
  }

  Step convolution_;
  std::vector<Step> steps_;
  std::vector<int64_t> scratch_bytes_{0};
};

/// A step with its machine code, and with memory objects that each call points at its buffers.
class Primitive {
 public:
  explicit Primitive(const Step& step) : bindings_(step.bindings) {
    dnnl_primitive_t primitive = nullptr;
    check(dnnl_primitive_create(&primitive, step.choice.get()), "compile a convolution");
    primitive_.reset(primitive, dnnl_primitive_destroy);
    for (const Binding& binding : bindings_) {
      dnnl_memory_t memory = nullptr;
      check(dnnl_memory_create(&memory, layout_of(step.choice, binding.argument).get(), engine(),
                               DNNL_MEMORY_NONE),
            "wrap a tensor");
      memories_.emplace_back(memory, dnnl_memory_destroy);
      arguments_.push_back({binding.argument, memory});
    }
  }

  /// On a CPU, the work is done when this returns.
  void run(dnnl_stream_t stream, std::span<void* const> buffers) const {
    for (size_t i = 0; i < bindings_.size(); ++i) {
      check(dnnl_memory_set_data_handle(memories_[i].get(), buffers[bindings_[i].buffer]), "take an address");
    }
    check(dnnl_primitive_execute(primitive_.get(), stream, narrow<int>(arguments_.size()), arguments_.data()),
          "run a convolution");
  }

 private:
  std::vector<Binding> bindings_;
  std::shared_ptr<dnnl_primitive> primitive_;
  std::vector<std::shared_ptr<dnnl_memory>> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

std::shared_ptr<dnnl_stream> make_stream() {
  dnnl_stream_t stream = nullptr;
  check(dnnl_stream_create(&stream, engine(), dnnl_stream_in_order), "make a stream");
  return {stream, dnnl_stream_destroy};
}

}  // namespace
}  // namespace dnnl

DnnlConvolution compile_dnnl_convolution(const ConvProblem& problem, int threads) {
  const dnnl::ThreadCount while_choosing(threads);
  const dnnl::Recipe recipe(dnnl::as_given(problem));
  return [threads, stream = dnnl::make_stream(), sizes = recipe.scratch_bytes(),
          primitives = std::vector<dnnl::Primitive>(recipe.steps().begin(), recipe.steps().end())](
             std::array<const void*, 3> inputs, float* result, Scratch scratch) {
    std::array<void*, 9> buffers{};  // with a copy of every operand
    std::ranges::transform(inputs, buffers.begin(),
                           [](const void* input) { return const_cast<void*>(input); });
    buffers[dnnl::Recipe::kResult] = result;
    for (size_t i = 0; i < sizes.size(); ++i)
      buffers[dnnl::Recipe::kScratchpad + i] = scratch.take<std::byte>(sizes[i]);

    const dnnl::ThreadCount while_running(threads);
    for (const dnnl::Primitive& primitive : primitives) primitive.run(stream.get(), buffers);
  };
}

DnnlNeeds dnnl_convolution_needs(const ConvProblem& problem, int threads) {
  // Planning asks again for every layer, micro-batch and layout that it tries.
  static std::mutex mutex;
  static std::map<std::pair<ConvProblem, int>, DnnlNeeds> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find({problem, threads}); found != known.end()) return found->second;

  const dnnl::ThreadCount while_choosing(threads);
  const ConvProblem given = dnnl::as_given(problem);
  const dnnl::Recipe recipe(given);
  size_t total = 0;
  for (const int64_t bytes : recipe.scratch_bytes()) total += Scratch::bytes<std::byte>(bytes);
  return known[{problem, threads}] = {given.dtype, total};
}

}  // namespace lockstep::cpu
