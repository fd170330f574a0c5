#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/nn/blueprint.h>
#include <lockstep/nn/layers/joint_norm.h>

namespace lockstep {

JointNorm::JointNorm(const Scope& attention, const SelfAttention::Options& options)
    : ranks_(attention.blueprint().options.tensor),
      epsilon_(static_cast<float>(options.head_norm_epsilon.value())),
      gain_offset_(static_cast<float>(options.norm_gain_offset)) {
  const auto declare = [&](const char* name, int64_t heads) {
    const int64_t whole = heads * options.layout.head_dim;
    const Range own = ranks_.share(whole);
    const LogicalTensor gain{(attention / name).path(), {whole}, Init::constant(1 - gain_offset_)};
    return Part{whole, own.count,
                attention.blueprint().declare(
                    {{own.count}, {{gain, {own, {0, 1}}}}, Placement::sharded(0, {{whole, own.count}})})};
  };
  parts_ = {declare("q_norm.weight", options.layout.heads),
            declare("k_norm.weight", options.layout.kv_heads)};
}

Tensor JointNorm::operator()(Tensor qkv) const {
  const int64_t queries = parts_[0].own;
  const int64_t keys = parts_[1].own;
  return record_manually("rms_norm", {qkv}, ShardingRule::elementwise, [&] {
    const auto [q, k] = normalise({slice(qkv, -1, 0, queries), slice(qkv, -1, queries, keys)});
    return concat({q, k, slice(qkv, -1, queries + keys, keys)}, -1);
  });
}

std::array<Tensor, 2> JointNorm::normalise(std::array<Tensor, 2> x) const {
  if (ranks_.size() == 1)
    return {rms_norm(x[0], parts_[0].gain, epsilon_, gain_offset_),
            rms_norm(x[1], parts_[1].gain, epsilon_, gain_offset_)};
  const DType dtype = x[0].dtype();
  std::vector<Tensor> squares;
  for (Tensor& part : x) {
    part = cast(part, DType::f32);
    squares.push_back(sum(part * part, {-1}));
  }
  const Tensor all = sum_among(concat(squares, -1), ranks_);
  for (int i = 0; i < 2; ++i) {
    const Tensor rms = sqrt(slice(all, -1, i, 1) / static_cast<double>(parts_[i].whole) + epsilon_);
    x[i] = cast(x[i] / rms * (cast(parts_[i].gain, DType::f32) + gain_offset_), dtype);
  }
  return x;
}

}  // namespace lockstep
