#pragma once

#include <lockstep/kernels/ops/recurrent/causal_conv.h>
#include <lockstep/kernels/ops/recurrent/scan_steps.h>

// The recurrent ops of generation, for both back ends. A task has one slot, and goes through its tokens in
// order. scan_steps.h says what a Team does.
namespace lockstep {

struct SlotTokens {
  /// The slots and positions are the op's last two inputs.
  SlotTokens(const Signature& signature, const KernelArgs& args)
      : count(narrow<int>(signature.inputs[0].rows())),
        slots(args.in<int32_t>(args.inputs.size() - 2)),
        positions(args.in<int32_t>(args.inputs.size() - 1)) {}

  /// Calls `step(token, whether it starts its sequence)` for the slot's tokens. The first slot also has those
  /// of padding, for which it calls `pad(token)`.
  template <class Step, class Pad>
  LOCKSTEP_HOST_DEVICE void for_each_of(int slot, Step step, Pad pad) const {
    for (int64_t token = 0; token < count; ++token) {
      if (slots[token] == slot) step(token, positions[token] == 0);
      if (slots[token] < 0 && slot == 0) pad(token);
    }
  }

  int count;
  const int32_t *slots, *positions;
};

struct CachedScanCall {
  CachedScanCall(const CachedScan& op, const Signature& signature, const KernelArgs& args)
      : tasks(narrow<int>(op.slots * op.options.heads)),
        options(op.options),
        tokens(signature, args),
        qkv(args.in<float>(0)),
        g(args.in<float>(1)),
        beta(args.in<float>(2)),
        out(args.out<float>(0)),
        states(args.out<float>(1)) {}

  template <class Team>
  LOCKSTEP_HOST_DEVICE void run(const Team& team, int task) const {
    const int head = task % options.heads;
    const int keys = options.key_dim, values = options.value_dim;
    const ScanTile state{states + int64_t{task} * keys * values, keys, values, values};
    const auto result_of = [&](int64_t token) { return out + (token * options.heads + head) * values; };
    const auto step = [&](int64_t token, bool starts) {
      const float* row = qkv + token * options.width();
      const float *q = row + options.query(head), *k = row + options.key(head),
                  *v = row + options.value(head);
      const float decay = expf(g[token * options.heads + head]), rate = beta[token * options.heads + head];
      const float of_key = inverse_length(k),
                  of_query = inverse_length(q) / sqrtf(static_cast<float>(options.is_delta ? keys : 1));
      float* u = result_of(token);
      if (starts) team.each(keys, values, [=](int i, int j) { state(i, j) = 0; });
      team.fold_columns(
          options.is_delta ? keys : 0, values,
          [=](int i, int j, float sum) { return sum + k[i] * state(i, j); },
          [=](int j, float sum) { u[j] = rate * (v[j] - decay * of_key * sum) * of_key; });
      team.each(keys, values, [=](int i, int j) { state(i, j) = decay * state(i, j) + k[i] * u[j]; });
      team.fold_columns(
          keys, values, [=](int i, int j, float sum) { return sum + q[i] * state(i, j); },
          [=](int j, float sum) { u[j] = of_query * sum; });
    };
    tokens.for_each_of(task / options.heads, step, [&](int64_t token) {
      team.each(1, values, [result = result_of(token)](int, int j) { result[j] = 0; });
    });
  }

  LOCKSTEP_HOST_DEVICE float inverse_length(const float* x) const {
    if (!options.is_delta) return 1;
    float squares = kScanNormEpsilon;
    for (int i = 0; i < options.key_dim; ++i) squares += x[i] * x[i];
    return 1 / sqrtf(squares);
  }

  int tasks;
  ScanOptions options;
  SlotTokens tokens;
  const float *qkv, *g, *beta;
  float *out, *states;
};

struct CachedConvCall {
  static constexpr int kBand = 128;  ///< The channels of a task.

  CachedConvCall(const CachedCausalConv& op, const Signature& signature, const KernelArgs& args)
      : channels(narrow<int>(signature.inputs[0].columns())),
        bands(ceil_div(channels, kBand)),
        tasks(narrow<int>(op.slots * bands)),
        tokens(signature, args),
        x(args.in<float>(0)),
        taps(args.in<float>(1)),
        out(args.out<float>(0)),
        states(args.out<float>(1)) {}

  template <class Team>
  LOCKSTEP_HOST_DEVICE void run(const Team& team, int task) const {
    const int slot = task / bands, first = task % bands * kBand;
    const int count = channels - first < kBand ? channels - first : kBand;
    const int64_t step = channels;
    float* earlier = states + slot * step * (kConvTaps - 1) + first;
    const auto convolve = [&](int64_t token, bool starts) {
      team.each(1, count, [&](int, int j) {
        const float* own_taps = taps + first + j;
        float sum = own_taps[kConvTaps * step];
        float value = x[token * step + first + j];
        for (int back = 0; back < kConvTaps; ++back) {
          sum += own_taps[back * step] * value;
          if (back + 1 == kConvTaps) break;
          const float older = starts ? 0 : earlier[back * step + j];
          earlier[back * step + j] = value;
          value = older;
        }
        out[token * step + first + j] = sum / (1 + expf(-sum));
      });
    };
    tokens.for_each_of(slot, convolve, [&](int64_t token) {
      team.each(1, count, [result = out + token * step + first](int, int j) { result[j] = 0; });
    });
  }

  int channels, bands, tasks;
  SlotTokens tokens;
  const float *x, *taps;
  float *out, *states;
};

}  // namespace lockstep
