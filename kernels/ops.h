#pragma once

#include <concepts>
#include <functional>
#include <vector>

#include <lockstep/core/graph/op.h>

// The ops on tensors. Each runs on CPUs and GPUs, computes in FP32 and rounds its result once, and has a
// gradient unless it says otherwise. Shapes that do not suit an op are a config error that names the call.
namespace lockstep {

/// A tensor or a number, as the operand of an operator. It notes where it was written, since an operator
/// cannot have a defaulted argument for that.
struct Operand {
  template <std::convertible_to<Tensor> T>
  Operand(const T& tensor, Where where = Where::current()) : tensor(tensor), where(where) {
    this->tensor.spec();  // which throws for an absent one
  }
  Operand(double number, Where where = Where::current()) : number(number), where(where) {}

  // No part of the API.
  Tensor tensor;  ///< Absent for a number.
  double number = 0;
  Where where;
};

// Arithmetic. Shapes broadcast as in NumPy. The result has the tensors' type, or FP32 if they differ or are
// int32. At least one operand is a tensor.

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Operand& x);

/// A tie gives each operand half of the gradient, as in PyTorch.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);

/// 1 where it holds and 0 elsewhere. No gradient flows through them.
Tensor greater(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);

/// `a` where the condition, of any type, is not 0, and `b` elsewhere. A NaN on the other side does not
/// spread.
Tensor if_else(Tensor condition, const Operand& a, const Operand& b);

// Functions of each element.

Tensor abs(Tensor x, Where where = Where::current());
Tensor sign(Tensor x, Where where = Where::current());
Tensor sqrt(Tensor x, Where where = Where::current());
Tensor exp(Tensor x, Where where = Where::current());
Tensor expm1(Tensor x, Where where = Where::current());
Tensor log(Tensor x, Where where = Where::current());
Tensor softplus(Tensor x, Where where = Where::current());  ///< log(1 + exp(x)), which does not overflow.

enum class ActivationKind { gelu_tanh, gelu_erf, relu, silu, leaky_relu, sigmoid, tanh, mish };

/// For an activation that a config chooses. Its leaky ReLU has the slope 0.01.
Tensor activate(Tensor x, ActivationKind kind, Where where = Where::current());

Tensor relu(Tensor x, Where where = Where::current());
Tensor leaky_relu(Tensor x, double slope = 0.01, Where where = Where::current());
Tensor sigmoid(Tensor x, Where where = Where::current());
Tensor tanh(Tensor x, Where where = Where::current());
Tensor silu(Tensor x, Where where = Where::current());
Tensor mish(Tensor x, Where where = Where::current());
Tensor gelu(Tensor x, Where where = Where::current());
Tensor gelu_tanh(Tensor x, Where where = Where::current());

/// silu(gate) · up, where each row is its gate half followed by its up half.
Tensor swiglu(Tensor gate_and_up, Where where = Where::current());

/// The same with any activation in place of silu.
Tensor glu(Tensor gate_and_up, ActivationKind kind, Where where = Where::current());

// Along the last axis.

Tensor softmax(Tensor x, Where where = Where::current());
Tensor log_softmax(Tensor x, Where where = Where::current());

/// The int32 index of the first of the largest elements. The axis is dropped, and there is no gradient.
Tensor argmax(Tensor x, Where where = Where::current());

/// FP32 with a new last axis, from int32 classes. A class outside 0 to `classes - 1` gives all zeros.
Tensor one_hot(Tensor indices, int64_t classes, Where where = Where::current());

// Reductions. Each of the axes stays, with the size 1, so that the result broadcasts against x. Terms are
// added in a fixed order.

Tensor sum(Tensor x, const std::vector<int>& axes, Where where = Where::current());
Tensor mean(Tensor x, const std::vector<int>& axes, Where where = Where::current());

/// Ties share the gradient equally, as in torch.amax.
Tensor max(Tensor x, const std::vector<int>& axes, Where where = Where::current());

/// How TextPooling makes one vector of a text's tokens.
enum class TextPoolingKind { first, mean, max };

// Products.

/// [..., m, k] by [..., k, n]. The leading axes broadcast.
Tensor matmul(Tensor a, Tensor b, Where where = Where::current());

/// x·weightᵀ + bias, for a weight of [outputs, inputs]. The bias may be absent.
Tensor linear(Tensor x, Tensor weight, Tensor bias = {}, Where where = Where::current());

// Shapes and types. All but `cast` take int32 too.

/// The same elements, at no cost. One size may be -1, for whatever remains.
Tensor reshape(Tensor x, Shape shape, Where where = Where::current());

/// Axis i of the result is axis `order[i]` of x.
Tensor permute(Tensor x, const std::vector<int>& order, Where where = Where::current());
Tensor transpose(Tensor x, int a, int b, Where where = Where::current());

/// `count` places along an axis, from `first` on.
Tensor slice(Tensor x, int axis, int64_t first, int64_t count, Where where = Where::current());
Tensor concat(const std::vector<Tensor>& parts, int axis, Where where = Where::current());
Tensor broadcast_to(Tensor x, const Shape& shape, Where where = Where::current());

/// x as a floating-point type. It may be int32, and then has no gradient.
Tensor cast(Tensor x, DType dtype, Where where = Where::current());

// Gradients.

/// x, through which no gradient flows.
Tensor detach(Tensor x);

/// Returns `result`, differentiated by `rule` and not through the ops that made it. The rule sees
/// `inputs[i]` as its input i + 1. Only the last inputs may be absent.
Tensor with_gradient(Tensor result, const std::vector<Tensor>& inputs, std::function<void(Backward&)> rule,
                     Where where = Where::current());

}  // namespace lockstep
