#include <lockstep/kernels/ops/attention/sinks.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>

namespace lockstep {

Tensor attention_with_sinks(Tensor qkv, Tensor sinks, AttentionOptions options, Tensor counters,
                            Tensor positions, Tensor packed_rows) {
  if (!counters) options.dropout = {};
  options.in_documents = static_cast<bool>(positions);
  const std::vector tables{options.dropout.active() ? counters : Tensor(), positions, packed_rows};
  const std::vector<Tensor> plain = record(Attention(options), {qkv, tables[0], tables[1], tables[2]});
  const Shape by_head{qkv.size(0), qkv.size(1), options.layout.heads, options.layout.head_dim};
  const Tensor lead = transpose(plain[1], 1, 2) - sinks;
  const Tensor kept = reshape(sigmoid(lead), {by_head[0], by_head[1], by_head[2], 1});
  const Tensor out = elementwise(Formula::multiply, {reshape(plain[0], by_head), kept}, qkv.dtype());

  // With the sink in the denominator, the usual backward pass is right for the queries, keys and values.
  const auto rule = [=, lse = plain[1]](Backward& pass) {
    const Tensor dout = pass.output_gradient();
    const Tensor with_sink = lse + transpose(softplus(-lead), 1, 2);
    pass.add_gradient(1, record(AttentionBackward(options), {pass.input(1), pass.output(), with_sink, dout,
                                                             tables[0], tables[1], tables[2]})[0]);
    if (!pass.needs_gradient(2)) return;
    const Tensor along = sum(elementwise(Formula::multiply, {reshape(dout, by_head), out}, DType::f32), {-1});
    pass.add_gradient(2, reshape(-sum(reshape(along, lead.shape()) * sigmoid(-lead), {0, 1}), {-1}));
  };
  return with_gradient(reshape(out, plain[0].shape()), {qkv, sinks}, rule);
}

}  // namespace lockstep
