#pragma once

#include <lockstep/kernels/cuda/elementwise/silu.h>
#include <lockstep/kernels/ops/elementwise/activation.h>

// Activations of one pack.
namespace lockstep::cuda {

/// x (1 + tanh(u)) / 2 is x sigmoid(2u), which does not cancel for negative x.
struct GeluTanh {
  static constexpr float kLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
  static constexpr float kCubic = kLinear * 0.044715F;

  __device__ static float gate(float x) { return sigmoid(x * (kLinear + kCubic * x * x)); }
  __device__ static float value(float x) { return x * gate(x); }
  __device__ static float slope(float x) {
    const float s = gate(x);
    return s + x * s * (1 - s) * (kLinear + 3 * kCubic * x * x);
  }
};

struct GeluErf {
  static constexpr float kSqrtHalf = 0.7071067811865476F;
  static constexpr float kPeakDensity = 0.3989422804014327F;  // 1 / sqrt(2 pi)

  __device__ static float gate(float x) { return 0.5F * (1 + erff(x * kSqrtHalf)); }
  __device__ static float value(float x) { return x * gate(x); }
  __device__ static float slope(float x) { return gate(x) + x * kPeakDensity * __expf(-0.5F * x * x); }
};

/// The comparisons are this way round so that a NaN passes through, as in PyTorch.
struct Relu {
  __device__ static float value(float x) { return x < 0 ? 0 : x; }
  __device__ static float slope(float x) { return x <= 0 ? 0 : 1; }
};

struct LeakyRelu {
  __device__ float value(float x) const { return x * slope(x); }
  __device__ float slope(float x) const { return x > 0 ? 1 : leak; }

  float leak;
};

/// The slopes of this and the next do not cancel far from 0.
struct Sigmoid {
  __device__ static float value(float x) {
    const float tail = expf(-fabsf(x));
    return __fdividef(x < 0 ? tail : 1, 1 + tail);
  }
  __device__ static float slope(float x) {
    const float lower = value(-fabsf(x));
    return lower * (1 - lower);
  }
};

struct Tanh {
  __device__ static float value(float x) { return tanhf(x); }
  __device__ static float slope(float x) { return 4 * Sigmoid::slope(2 * x); }
};

/// x tanh(softplus(x)), which is x n / (n + 2) for n = e^x (e^x + 2).
struct Mish {
  static constexpr float kStraight = 20;  // above this it is x, and n would overflow

  __device__ static float value(float x) {
    const float e = expf(x);
    const float n = e * (e + 2);
    return x > kStraight ? x : x * __fdividef(n, n + 2);
  }
  __device__ static float slope(float x) {
    const float e = expf(x);
    const float n = e * (e + 2);
    const float inverse = __fdividef(1, n + 2);
    return x > kStraight ? 1 : inverse * (n + x * (4 * e * (e + 1) * inverse));
  }
};

/// A whole grid takes one branch here, which costs less than a kernel for each function would to compile.
template <class Visit>
__device__ void with_function(ActivationKind kind, float leak, Visit visit) {
  switch (kind) {
    case ActivationKind::gelu_tanh:
      return visit(GeluTanh());
    case ActivationKind::gelu_erf:
      return visit(GeluErf());
    case ActivationKind::relu:
      return visit(Relu());
    case ActivationKind::silu:
      return visit(Silu());
    case ActivationKind::leaky_relu:
      return visit(LeakyRelu{leak});
    case ActivationKind::sigmoid:
      return visit(Sigmoid());
    case ActivationKind::tanh:
      return visit(Tanh());
    case ActivationKind::mish:
      return visit(Mish());
  }
}

template <class P>
__device__ P activated(P x, ActivationKind kind, float leak) {
  Floats<P> values = to_floats(x);
  with_function(kind, leak, [&](auto function) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) values[i] = function.value(values[i]);
  });
  return from_floats<P>(values);
}

template <class P>
struct GateAndUp {
  __device__ P gated(ActivationKind kind) const {
    const Floats<P> gates = to_floats(gate);
    Floats<P> values = to_floats(up);
    with_function(kind, kUsualLeak, [&](auto f) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) values[i] *= f.value(gates[i]);
    });
    return from_floats<P>(values);
  }

  __device__ GateAndUp gradients(P dy, ActivationKind kind) const {
    const Floats<P> given = to_floats(dy);
    const Floats<P> gates = to_floats(gate);
    const Floats<P> ups = to_floats(up);
    Floats<P> dgate;
    Floats<P> dup;
    with_function(kind, kUsualLeak, [&](auto f) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        dgate[i] = given[i] * ups[i] * f.slope(gates[i]);
        dup[i] = given[i] * f.value(gates[i]);
      }
    });
    return {from_floats<P>(dgate), from_floats<P>(dup)};
  }

  P gate, up;
};

}  // namespace lockstep::cuda
