#include <map>
#include <set>
#include <string>

#include <lockstep/core/base/log.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/convolution/cudnn_convolution.h>
#include <lockstep/kernels/cuda/convolution/direct.h>
#include <lockstep/kernels/cuda/grid.h>

namespace lockstep::cuda {

/// Layers repeat the same few shapes, so each plan is made once.
class CudnnConvolutions {
 public:
  struct Route {
    ConvCall call;
    ConvPlan plan;
  };

  explicit CudnnConvolutions(const Context& context)
      : planner_(open_cudnn_convolutions(context.stream, context.compute_capability)) {}

  /// The first of the problem's calls that cuDNN accepts, or else the last with its refusal.
  const Route& route(const ConvProblem& problem) {
    if (const auto found = routes_.find(problem); found != routes_.end()) return found->second;
    Route route{};
    for (const ConvCall& call : conv_calls(problem)) {
      if (!route.plan.run) route = {call, planner_(call)};
    }
    if (!route.plan.run) report_refusal(problem, route.plan.refusal);
    return routes_[problem] = std::move(route);
  }

 private:
  void report_refusal(const ConvProblem& problem, const std::string& reason) {
    if (!reported_.insert(problem.shape).second) return;
    notice(fmt::format("cuDNN refuses {}the {} convolution of {} by {}, so slower kernels run it: {}",
                       problem.pass == ConvPass::forward ? "" : "a gradient of ", name_of(problem.dtype),
                       to_string(problem.shape.x()), to_string(problem.shape.weight()), reason));
  }

  ConvPlanner planner_;
  std::map<ConvProblem, Route> routes_;
  std::set<ConvShape> reported_;
};

namespace {

/// Where an element of [filters, taps, depth], which is cuDNN's weight, lies in ours: [filters, depth, taps].
__device__ int64_t index_in_our_weight(int64_t at, const ConvShape& shape) {
  const int64_t depth = shape.group_inputs();
  const int64_t filter = at / depth / shape.taps();
  return (filter * depth + at % depth) * shape.taps() + at / depth % shape.taps();
}

// Accesses: exempt (it permutes the taps of filters, which are small beside the images).
template <class T, class Staged>
__global__ void stage_weight(const T* weight, Staged* staged, ConvShape shape) {
  const int64_t at = thread_index();
  if (at < shape.weight_elements())
    staged[at] = from_float<Staged>(to_float(weight[index_in_our_weight(at, shape)]));
}

// Accesses: exempt (it permutes the taps of filters, which are small beside the images).
template <class Staged>
__global__ void store_weight_gradient(const Staged* staged, float* gradient, ConvShape shape,
                                      bool accumulates) {
  const int64_t at = thread_index();
  if (at >= shape.weight_elements()) return;
  float& element = gradient[index_in_our_weight(at, shape)];
  element = accumulates ? element + to_float(staged[at]) : to_float(staged[at]);
}

// Accesses: reads 1, writes 1.
template <class P>
__global__ void widen_images(const P* images, Floats<P>* widened, int64_t packs) {
  const int64_t at = thread_index();
  if (at < packs) widened[at] = to_floats(images[at]);
}

// sums [pixels, channels] + bias [channels] -> y, in packs. In FP32 the sums are already in y.
// Accesses: reads 2, writes 1.
template <class P>
__global__ void add_channel_bias(const Floats<P>* sums, const P* bias, P* y, int64_t pixels,
                                 int64_t channels) {
  const int64_t at = thread_index();
  if (at < pixels * channels) y[at] = from_floats<P>(sums[at] + to_floats(bias[at % channels]));
}

/// One call of cuDNN on operands of the type T, between the kernels that bridge its types and layouts.
template <class T>
class StagedConvolution {
 public:
  StagedConvolution(const ConvProblem& problem, const CudnnConvolutions::Route& route, const KernelArgs& args,
                    cudaStream_t stream)
      : problem_(problem), route_(route), args_(args), stream_(stream), scratch_(args.workspace) {}

  void run(bool accumulates) {
    const bool of_weight = problem_.pass == ConvPass::weight_gradient;
    const bool in_place = !of_weight && route_.call.result().dtype == problem_.dtype;
    const ConvAddresses at{
        .first = images(0),
        .second = of_weight ? images(1) : weight(),
        .result = in_place ? args_.outputs[0] : scratch_.take<float>(problem_.result_elements()),
        .workspace = scratch_.take<std::byte>(narrow<int64_t>(route_.call.workspace_bytes))};
    route_.plan.run(at);
    if (problem_.has_bias) add_bias(at.result);
    if (!of_weight) return;
    if (route_.call.result().dtype == DType::f32) return store_gradient<float>(at.result, accumulates);
    store_gradient<T>(at.result, accumulates);
  }

 private:
  template <class Staged>
  void store_gradient(const void* staged, bool accumulates) const {
    launch(store_weight_gradient<Staged>, one_thread_each(problem_.result_elements()), stream_,
           static_cast<const Staged*>(staged), args_.out<float>(0), problem_.shape, accumulates);
  }

  bool widens() const { return route_.call.first().dtype != problem_.dtype; }

  const void* images(size_t input) {
    if (!widens()) return args_.inputs[input];
    const int64_t count = problem_.input_elements()[input];
    void* widened = scratch_.take<float>(count);
    with_pack_type<T>(count, {args_.inputs[input]}, [&]<class P>(P) {
      launch(widen_images<P>, one_thread_each(count / P::kSize), stream_, args_.in<P>(input),
             static_cast<Floats<P>*>(widened), count / P::kSize);
    });
    return widened;
  }

  const void* weight() { return widens() ? weight_as<float>() : weight_as<T>(); }

  template <class Staged>
  const void* weight_as() {
    const int64_t count = problem_.shape.weight_elements();
    auto* staged = scratch_.take<Staged>(count);
    launch(stage_weight<T, Staged>, one_thread_each(count), stream_, args_.in<T>(1), staged, problem_.shape);
    return staged;
  }

  void add_bias(const void* sums) const {
    const ConvShape& shape = problem_.shape;
    with_pack_type<T>(shape.out_channels, {args_.inputs[2], args_.outputs[0]}, [&]<class P>(P) {
      launch(add_channel_bias<P>, one_thread_each(shape.y_elements() / P::kSize), stream_,
             static_cast<const Floats<P>*>(sums), args_.in<P>(2), args_.out<P>(0), shape.y_pixels(),
             shape.out_channels / P::kSize);
    });
  }

  const ConvProblem& problem_;
  const CudnnConvolutions::Route& route_;
  const KernelArgs& args_;
  cudaStream_t stream_;
  Scratch scratch_;
};

/// The weight and its gradient reach cuDNN through copies, so they may lie anywhere.
bool images_are_aligned(ConvPass pass, const KernelArgs& args) {
  const auto aligned = [](const void* address) {
    return reinterpret_cast<uintptr_t>(address) % kConvAlignment == 0;
  };
  return aligned(args.inputs[0]) &&
         aligned(pass == ConvPass::weight_gradient ? args.inputs[1] : args.outputs[0]);
}

template <class SomeOp>
Kernel make_convolution(const SomeOp& op, const Signature& signature, Context& context) {
  const ConvProblem problem = op.problem(signature.inputs);
  const bool accumulates = signature.accumulates[0];
  Kernel direct = direct_convolution(problem, accumulates, context.stream);
  if (!context.routes.allows(FastRoute::cudnn_convolution)) return direct;
  if (!context.convolutions) context.convolutions = std::make_shared<CudnnConvolutions>(context);
  const CudnnConvolutions::Route& route = context.convolutions->route(problem);
  if (!route.plan.run || !context.routes.take(FastRoute::cudnn_convolution)) return direct;

  return [=, stream = context.stream](const KernelArgs& args) {
    if (!images_are_aligned(problem.pass, args)) return direct(args);
    with_element_type(problem.dtype, [&]<class T>(T) {
      StagedConvolution<T>(problem, route, args, stream).run(accumulates);
    });
  };
}

}  // namespace

void add_convolution_kernels(KernelTable<Context>& table) {
  table.add(make_convolution<Convolution>);
  table.add(make_convolution<ConvolutionBackward>);
}

}  // namespace lockstep::cuda
