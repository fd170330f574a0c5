#include <cmath>

#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/nn/layers/by_heads.h>
#include <lockstep/nn/layers/linear.h>
#include <lockstep/nn/layers/recurrence.h>
#include <lockstep/nn/layers/shared_heads.h>

namespace lockstep {

namespace {

Init mapped(Init drawn, std::function<double(double value, int64_t index)> map) {
  drawn.map = std::move(map);
  return drawn;
}

int64_t key_width(const RecurrentOptions& options) {
  return int64_t{options.key_heads} * options.key_dim;
}

int64_t value_width(const RecurrentOptions& options) {
  return int64_t{options.heads} * options.value_dim;
}

/// The last axis as groups of `size`.
Tensor in_groups(Tensor x, int64_t size) {
  return reshape(x, {x.size(0), x.size(1), -1, size});
}

}  // namespace

struct GatedDeltaNet::Parts {
  Parts(const Scope& scope, int64_t width, const RecurrentOptions& o)
      : options(o),
        own{own_heads(scope, o.heads, "heads"), own_heads(scope, o.key_heads, "key heads"), o.key_dim,
            o.value_dim,
            /*is_delta=*/true},
        input(scope, width,
              {{"in_proj_qkv", key_width(o)},
               {"in_proj_qkv", key_width(o)},
               {"in_proj_qkv", value_width(o)},
               {"in_proj_z", value_width(o)},
               {"in_proj_b", o.heads},
               {"in_proj_a", o.heads}},
              {o.init, false}),
        recurrence(scope, o, {key_width(o), key_width(o), value_width(o)}, o.init, false, Init::constant(1),
                   mapped(Init::uniform(1),
                          [](double x, int64_t) { return std::log(std::lerp(0.01, 16, (x + 1) / 2)); })),
        gain(scope.parameter("norm.weight", {o.value_dim}, Init::constant(1))),
        output(scope / "out_proj", value_width(o), width, {o.init, false}) {}

  RecurrentOptions options;
  ScanOptions own;
  ColumnLinear input;
  Recurrence recurrence;
  Parameter gain;
  RowLinear output;
};

GatedDeltaNet::GatedDeltaNet(const Scope& scope, int64_t width, const RecurrentOptions& options)
    : Module(scope), parts_(std::make_shared<Parts>(scope, width, options)) {}

Tensor GatedDeltaNet::forward(Tensor x) const {
  const Parts& p = *parts_;
  const Tensor projected = p.input(x);
  return p.output(record_by_heads(scope(), "GatedDeltaNet", {projected, p.gain}, value_width(p.options), [&] {
    const int64_t heads = p.own.heads;
    const auto [qkv, gate, b, a] =
        split_columns(projected, int64_t{p.own.width()}, heads * p.own.value_dim, heads, heads);
    const Tensor mixed = p.recurrence.convolve(qkv);
    const Tensor steps = p.recurrence.time_steps(a);
    const Tensor out = p.recurrence.scan(p.own, mixed, steps, sigmoid(cast(b, DType::f32)));
    const Tensor normed =
        rms_norm(in_groups(out, p.own.value_dim), p.gain, static_cast<float>(p.options.norm_epsilon));
    return reshape(normed, gate.shape()) * silu(gate);
  }));
}

struct Mamba2Mixer::Parts {
  Parts(const Scope& scope, int64_t width, const Options& o)
      : options(o),
        sharers(sharers_of_head(scope, o.key_heads, o.key_dim)),
        own{own_heads(scope, o.heads, "heads"),
            ceil_div(o.key_heads, scope.blueprint().options.tensor.size()), o.key_dim, o.value_dim},
        input(scope, width,
              {{"in_proj", value_width(o)},
               {"in_proj", value_width(o)},
               {"in_proj", key_width(o)},
               {"in_proj", key_width(o)},
               {"in_proj", o.heads}},
              {o.init, o.bias}),
        recurrence(scope, o, {value_width(o), key_width(o), key_width(o)}, Init::for_inputs(o.convolution),
                   o.convolution_bias, fresh_step_bias(o),
                   mapped({}, [](double, int64_t head) { return std::log(head + 1); })),
        skip(declare_by_heads(scope, "D", {o.heads}, Init::constant(1))),
        gain(declare_by_heads(scope, "norm.weight", {value_width(o)}, Init::constant(1))),
        output(scope / "out_proj", value_width(o), width,
               {Init::uniform(o.output_init_scale / std::sqrt(value_width(o))), o.bias}) {}

  static Init fresh_step_bias(const Options& o) {
    return mapped(Init::uniform(1), [o](double x, int64_t /*head*/) {
      const double step =
          std::max(o.least_fresh_step * std::pow(o.most_fresh_step / o.least_fresh_step, (x + 1) / 2),
                   o.fresh_step_floor);
      return std::log(std::expm1(step));  // which softplus undoes
    });
  }

  /// Over each group of heads, which the sharers have a part of each.
  Tensor normalise(const Scope& scope, Tensor x) const {
    const int64_t size = x.size(-1) / own.key_heads;
    if (sharers.size() == 1) {
      const Tensor ones = cast(scope.constant("ones", {size}, std::vector<float>(size, 1)), x.dtype());
      return reshape(rms_norm(in_groups(x, size), ones, static_cast<float>(options.norm_epsilon)),
                     x.shape()) *
             gain;
    }
    const Tensor wide = cast(x, DType::f32);
    const Tensor squares = sum_among(sum(wide * wide, {-1}), sharers);
    return cast(wide / sqrt(squares / static_cast<double>(size * sharers.size()) + options.norm_epsilon),
                x.dtype()) *
           gain;
  }

  Options options;
  Axis sharers;  // the ranks whose heads use the same B and C
  ScanOptions own;
  ColumnLinear input;
  Recurrence recurrence;
  Parameter skip;
  Parameter gain;
  RowLinear output;
};

Mamba2Mixer::Mamba2Mixer(const Scope& scope, int64_t width, const Options& options)
    : Module(scope), parts_(std::make_shared<Parts>(scope, width, options)) {}

Tensor Mamba2Mixer::forward(Tensor x) const {
  const Parts& p = *parts_;
  const Tensor projected = p.input(x);
  return p.output(record_by_heads(scope(), "Mamba2Mixer", {projected}, value_width(p.options), [&] {
    const int64_t heads = p.own.heads;
    const int64_t values = heads * p.own.value_dim;
    const auto [gate, vkq, dt] = split_columns(projected, values, projected.size(-1) - values - heads, heads);
    Tensor mixed = p.recurrence.convolve(vkq);
    if (p.sharers.size() > 1) mixed = gather_shared_head(mixed, values, p.own.key_dim, p.sharers);
    Tensor steps = p.recurrence.time_steps(dt);
    if (p.options.least_step > 0) steps = maximum(steps, p.options.least_step);
    if (std::isfinite(p.options.most_step)) steps = minimum(steps, p.options.most_step);
    const Tensor out = p.recurrence.scan(p.own, mixed, steps, steps);
    const Tensor skipped =
        in_groups(slice(mixed, -1, 0, values), p.own.value_dim) * reshape(p.skip, {heads, 1});
    const Tensor sum = out + reshape(skipped, out.shape());
    return p.normalise(scope(), sum * silu(gate));
  }));
}

}  // namespace lockstep
