#include <unordered_map>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/cuda/convolution/cudnn_convolution.h>
#include <lockstep/kernels/cuda/cudnn_handle.h>

namespace lockstep::cuda {
namespace {

using ConvGraph = fe::graph::Graph;

enum ConvUid : int64_t { kConvFirst = 1, kConvSecond, kConvResult };

fe::graph::Tensor_attributes& describe_view(fe::graph::Tensor_attributes& tensor, ConvUid uid,
                                            const ConvView& view) {
  return tensor.set_uid(uid)
      .set_dim({view.dims.begin(), view.dims.end()})
      .set_stride({view.strides.begin(), view.strides.end()})
      .set_data_type(cudnn_type(view.dtype));
}

std::shared_ptr<ConvGraph> make_conv_graph(const ConvCall& call, int compute_capability) {
  auto graph = std::make_shared<ConvGraph>();
  graph->set_sm_version(compute_capability);
  graph->set_intermediate_data_type(fe::DataType_t::FLOAT).set_compute_data_type(fe::DataType_t::FLOAT);

  const auto input = [&](ConvUid uid, const ConvView& view) {
    fe::graph::Tensor_attributes tensor;
    return graph->tensor(describe_view(tensor, uid, view));
  };
  const auto configured = [&](auto attributes) {
    attributes.set_name("convolution")
        .set_convolution_mode(fe::ConvolutionMode_t::CROSS_CORRELATION)
        .set_stride({call.stride.begin(), call.stride.end()})
        .set_padding({call.padding.begin(), call.padding.end()})
        .set_dilation({call.dilation.begin(), call.dilation.end()});
    return attributes;
  };

  const auto first = input(kConvFirst, call.first());
  const auto second = input(kConvSecond, call.second());
  std::shared_ptr<fe::graph::Tensor_attributes> result;
  if (call.pass == ConvPass::forward) {
    result = graph->conv_fprop(first, second, configured(fe::graph::Conv_fprop_attributes()));
  } else if (call.pass == ConvPass::input_gradient) {
    result = graph->conv_dgrad(first, second, configured(fe::graph::Conv_dgrad_attributes()));
  } else {
    result = graph->conv_wgrad(first, second, configured(fe::graph::Conv_wgrad_attributes()));
  }
  describe_view(result->set_output(true), kConvResult, call.result());
  return graph;
}

/// What rules out an engine. Winograd's and Fourier's transforms lose digits that a direct sum keeps.
std::vector<fe::NumericalNote_t> unwanted_notes(const ConvCall& call) {
  using enum fe::NumericalNote_t;
  std::vector notes{NONDETERMINISTIC, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, WINOGRAD, FFT};
  if (!call.tensor_cores) notes.push_back(TENSOR_CORE);
  return notes;
}

/// Compiles the first plan in the heuristics' order that is exact enough and fits the workspace. Nothing is
/// timed, so every run makes the same choice.
fe::error_t build_conv_plan(ConvGraph& graph, const ConvCall& call, cudnnHandle_t handle) {
  const auto allowed = narrow<int64_t>(call.workspace_bytes);
  fe::error_t status = graph.validate();
  if (status.is_good()) status = graph.build_operation_graph(handle);
  if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
  if (status.is_good()) {
    status = graph.deselect_numeric_notes(unwanted_notes(call))
                 .deselect_workspace_greater_than(allowed)
                 .check_support();
  }
  if (status.is_good()) status = graph.build_plans();
  int64_t needed = 0;
  if (status.is_good()) status = graph.get_workspace_size(needed);
  if (needed <= allowed) return status;
  return {fe::error_code_t::GRAPH_NOT_SUPPORTED,
          fmt::format("its plan needs {} bytes of workspace, and {} are set aside", needed, allowed)};
}

/// A missing library leaves cuDNN with no engine to offer, just as an odd shape does. The most ordinary shape
/// tells the two apart.
void require_working_convolutions(cudnnHandle_t handle, int compute_capability) {
  constexpr ConvAxis kAxis{.input = 56, .output = 56, .kernel = 3, .stride = 1, .padding = 1, .dilation = 1};
  const ConvCall ordinary = conv_calls({ConvPass::forward, {8, 64, 64, 1, kAxis, kAxis}, DType::f16}).front();
  const fe::error_t status =
      build_conv_plan(*make_conv_graph(ordinary, compute_capability), ordinary, handle);
  if (status.is_good()) return;
  fail(Category::device,
       "cuDNN {} cannot run any convolution on sm_{}: {}\n"
       "Check that it supports this GPU, and that libnvrtc and all the libcudnn_* libraries can be loaded.",
       cudnnGetVersion(), compute_capability, status.err_msg);
}

void execute_conv(const ConvGraph& graph, cudnnHandle_t handle, const ConvAddresses& at) {
  std::unordered_map<int64_t, void*> addresses{{kConvFirst, const_cast<void*>(at.first)},
                                               {kConvSecond, const_cast<void*>(at.second)},
                                               {kConvResult, at.result}};
  if (const fe::error_t status = graph.execute(handle, addresses, at.workspace); status.is_bad()) {
    fail(Category::device, "cuDNN's convolution failed: {}", status.err_msg);
  }
}

}  // namespace

std::optional<std::string> broken_conv_rule(const ConvCall& call, int compute_capability) {
  const std::shared_ptr<ConvGraph> graph = make_conv_graph(call, compute_capability);
  fe::error_t status = graph->validate();
  // The frontend leaves sizes to cuDNN itself, which needs no handle to check them.
  if (status.is_good()) status = graph->build_operation_graph(nullptr);
  return status.is_bad() ? std::optional(status.err_msg) : std::nullopt;
}

ConvPlanner open_cudnn_convolutions(cudaStream_t stream, int compute_capability) {
  return [handle = make_cudnn_handle(stream), compute_capability](const ConvCall& call) -> ConvPlan {
    const std::shared_ptr<ConvGraph> graph = make_conv_graph(call, compute_capability);
    if (const fe::error_t status = build_conv_plan(*graph, call, handle.get()); status.is_bad()) {
      require_working_convolutions(handle.get(), compute_capability);
      return {.refusal = status.err_msg};
    }
    return {.run = [handle, graph](const ConvAddresses& at) { execute_conv(*graph, handle.get(), at); }};
  };
}

}  // namespace lockstep::cuda
