#include <memory>
#include <unordered_map>

#include <lockstep/kernels/cuda/attention/cudnn_attention.h>
#include <lockstep/kernels/cuda/cudnn_handle.h>

namespace lockstep::cuda {
namespace {

using SdpaGraph = fe::graph::Graph;
using Operand = fe::graph::Tensor_attributes;

enum Uid : int64_t {
  kQ = 1,
  kK,
  kV,
  kOut,
  kStats,
  kDout,
  kDq,
  kDk,
  kDv,
  kSeed,
  kOffset,
  kQueryCounts,
  kKeyCounts
};

Operand& describe(Operand& operand, Uid uid, const SdpaView& view, fe::DataType_t type) {
  return operand.set_uid(uid)
      .set_dim({view.dims.begin(), view.dims.end()})
      .set_stride({view.strides.begin(), view.strides.end()})
      .set_data_type(type);
}

std::shared_ptr<SdpaGraph> make_graph(const Sdpa& sdpa, int compute_capability) {
  constexpr fe::DataType_t kFloat = fe::DataType_t::FLOAT;
  const fe::DataType_t element = cudnn_type(sdpa.dtype);
  auto graph = std::make_shared<SdpaGraph>();
  graph->set_sm_version(compute_capability);
  graph->set_io_data_type(element).set_intermediate_data_type(kFloat).set_compute_data_type(kFloat);

  const auto input = [&](Uid uid, const SdpaView& view, fe::DataType_t type) {
    Operand operand;
    return graph->tensor(describe(operand, uid, view, type));
  };
  const auto configured = [&](auto attributes) {
    attributes.set_name("attention").set_attn_scale(sdpa.scale).set_causal_mask(sdpa.causal);
    if (sdpa.padded) {
      const SdpaView each_sample{{sdpa.q.dims[0], 1, 1, 1}, {1, 1, 1, 1}};
      attributes.set_padding_mask(true)
          .set_seq_len_q(input(kQueryCounts, each_sample, fe::DataType_t::INT32))
          .set_seq_len_kv(input(kKeyCounts, each_sample, fe::DataType_t::INT32));
    }
    if (sdpa.window > 0) attributes.set_diagonal_band_left_bound(sdpa.window);
    if (sdpa.dropout > 0) {
      constexpr SdpaView kScalar{{1, 1, 1, 1}, {1, 1, 1, 1}};
      attributes.set_dropout(sdpa.dropout, input(kSeed, kScalar, fe::DataType_t::INT64),
                             input(kOffset, kScalar, fe::DataType_t::INT64));
    }
    return attributes;
  };

  const auto q = input(kQ, sdpa.q, element);
  const auto k = input(kK, sdpa.kv, element);
  const auto v = input(kV, sdpa.kv, element);
  if (sdpa.direction == Direction::forward) {
    const auto [out, stats] =
        graph->sdpa(q, k, v, configured(fe::graph::SDPA_attributes().set_generate_stats(true)));
    describe(out->set_output(true), kOut, sdpa.out, element);
    describe(stats->set_output(true), kStats, sdpa.stats, kFloat);
  } else {
    const auto [dq, dk, dv] = graph->sdpa_backward(
        q, k, v, input(kOut, sdpa.out, element), input(kDout, sdpa.out, element),
        input(kStats, sdpa.stats, kFloat),
        configured(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(true)));
    describe(dq->set_output(true), kDq, sdpa.q, element);
    describe(dk->set_output(true), kDk, sdpa.kv, element);
    describe(dv->set_output(true), kDv, sdpa.kv, element);
  }
  return graph;
}

/// Finds and compiles a plan that fits the workspace.
fe::error_t build(SdpaGraph& graph, const Sdpa& sdpa, cudnnHandle_t handle) {
  // The frontend puts a float for each query ahead of the engine's workspace, and its filter omits them.
  const auto [samples, heads, length, head_dim] = sdpa.q.dims;
  const auto allowed = narrow<int64_t>(sdpa.workspace_bytes);
  const int64_t ahead = sdpa.direction == Direction::backward ? samples * heads * length * 4 : 0;

  fe::error_t status = graph.validate();
  if (status.is_good()) status = graph.build_operation_graph(handle);
  if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A});
  if (status.is_good()) status = graph.deselect_workspace_greater_than(allowed - ahead).check_support();
  if (status.is_good()) status = graph.build_plans();
  int64_t needed = 0;
  if (status.is_good()) status = graph.get_workspace_size(needed);
  if (needed <= allowed) return status;
  return {fe::error_code_t::GRAPH_NOT_SUPPORTED,
          fmt::format("its plan needs {} bytes of workspace, and {} are set aside", needed, allowed)};
}

/// A missing library leaves cuDNN with no engine to offer, just as an odd shape does. The most ordinary shape
/// tells the two apart.
void require_working(cudnnHandle_t handle, int compute_capability) {
  const AttentionOptions options{.layout = {.heads = 2, .kv_heads = 2, .head_dim = 64}, .scale = 0.125F};
  const AttentionProblem ordinary(options, {DType::bf16, {2, 256, options.layout.packed_width()}});
  const Sdpa sdpa = sdpa_calls(ordinary, Direction::forward).sdpa;
  if (const fe::error_t status = build(*make_graph(sdpa, compute_capability), sdpa, handle);
      status.is_bad()) {
    fail(Category::device,
         "cuDNN {} cannot run any attention on sm_{}: {}\n"
         "Check that it supports this GPU, and that libnvrtc and all the libcudnn_* libraries can be loaded.",
         cudnnGetVersion(), compute_capability, status.err_msg);
  }
}

/// Passes only the graph's own uids: a frontend before 1.22 would take a spare one for a tensor that it
/// added.
void execute(const SdpaGraph& graph, const Sdpa& sdpa, cudnnHandle_t handle, const SdpaAddresses& at) {
  std::unordered_map<int64_t, void*> addresses{
      {kQ, at.q}, {kK, at.k}, {kV, at.v}, {kOut, at.out}, {kStats, at.stats}};
  if (sdpa.direction == Direction::backward) {
    addresses.insert({{kDout, at.dout}, {kDq, at.dq}, {kDk, at.dk}, {kDv, at.dv}});
  }
  if (sdpa.dropout > 0) addresses.insert({{kSeed, &at.seed->seed}, {kOffset, &at.seed->offset}});
  if (sdpa.padded) addresses.insert({{kQueryCounts, at.lengths}, {kKeyCounts, at.lengths}});
  if (const fe::error_t status = graph.execute(handle, addresses, at.workspace); status.is_bad()) {
    fail(Category::device, "cuDNN's attention failed: {}", status.err_msg);
  }
}

}  // namespace

std::optional<std::string> broken_sdpa_rule(const Sdpa& sdpa, int compute_capability) {
  if (sdpa.dtype != DType::bf16 && sdpa.dtype != DType::f16) return "it takes only bf16 and fp16";
  // The frontend puts a float for each query in front of the engine's workspace, with no padding after them.
  if (sdpa.direction == Direction::backward && sdpa.q.dims[0] * sdpa.q.dims[1] * sdpa.q.dims[2] % 4 != 0) {
    return "samples x heads x length must be a multiple of 4";
  }
  // For these the frontend copies a padding mask from a temporary, which a captured graph would outlive.
  if (sdpa.direction == Direction::backward && !sdpa.padded && cudnnGetVersion() <= 91500 &&
      sdpa.q.dims[2] % 128 != 0) {
    return "before version 9.15.1, the length must be a multiple of 128";
  }
  const fe::error_t status = make_graph(sdpa, compute_capability)->validate();
  return status.is_bad() ? std::optional(status.err_msg) : std::nullopt;
}

SdpaPlanner open_cudnn(cudaStream_t stream, int compute_capability) {
  const CudnnHandle handle = make_cudnn_handle(stream);
  return [handle, compute_capability](const Sdpa& sdpa) -> SdpaPlan {
    if (const auto rule = broken_sdpa_rule(sdpa, compute_capability)) return {.refusal = *rule};
    const std::shared_ptr<SdpaGraph> graph = make_graph(sdpa, compute_capability);
    if (const fe::error_t status = build(*graph, sdpa, handle.get()); status.is_bad()) {
      require_working(handle.get(), compute_capability);
      return {.refusal = status.err_msg};
    }
    return {.run = [=](const SdpaAddresses& at) { execute(*graph, sdpa, handle.get(), at); }};
  };
}

}  // namespace lockstep::cuda
