#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/graph/tensor.h>

// A model's constructor declares its parameters through a Scope, and its forward functions record ops on
// them. Both run several times and on every rank, so they must depend on nothing but their arguments.
namespace lockstep {

struct Blueprint;

/// How a fresh tensor's elements are drawn. Each depends only on the seed, the tensor's name and its index.
struct Init {
  static Init constant(double value);
  static Init normal(double deviation);
  static Init uniform(double bound);

  /// PyTorch's default for the weight and the bias of a layer in which an output sums this many inputs.
  static Init for_inputs(int64_t inputs);

  // No part of the API.
  float mean = 0;
  float deviation = 0;
  bool is_uniform = false;
  std::function<double(double drawn, int64_t index)> map;  ///< May be empty.
};

/// A declared weight. It converts to its tensor, in the run's precision, while a forward pass is being
/// recorded, or to an absent tensor if it is default-constructed.
class Parameter {
 public:
  Parameter() = default;

  operator Tensor() const;

  /// No part of the API.
  Parameter(const Blueprint& blueprint, size_t index) : blueprint_(&blueprint), index_(index) {}

 private:
  const Blueprint* blueprint_ = nullptr;
  size_t index_ = 0;
};

/// A place in a model's tree of modules. Its path names weights in files and modules in messages, as in
/// transformers: `scope / "layers" / 2 / "mlp"` is "layers.2.mlp".
class Scope {
 public:
  Scope operator/(std::string_view child) const;
  Scope operator/(int64_t index) const { return *this / std::to_string(index); }

  const std::string& path() const { return path_; }

  /// Declares a weight, which is then trained, sharded by ZeRO, saved and exported under its path.
  Parameter parameter(std::string_view name, const Shape& shape, Init init) const;

  /// While recording: false in evaluation and prediction.
  bool is_training() const;

  /// While recording: an FP32 table. One name and shape must always have the same values.
  Tensor constant(std::string_view name, const Shape& shape, std::vector<float> values) const;

  /// While recording: a further term of the loss, from any layer and on any stage of a pipeline. A language
  /// model's values are shaped like its targets, and count where there is one. Other models' are [rows, ...].
  /// Their sum is divided by what the loss is divided by. It is trained on, and reported as `model/<name>`
  /// and not as part of `loss`. Terms with one name add up.
  void add_loss(std::string_view name, Tensor values, Where where = Where::current()) const;

  /// The same, but it is only reported.
  void add_metric(std::string_view name, Tensor values, Where where = Where::current()) const;

  // These two are no part of the API.
  explicit Scope(Blueprint& blueprint) : blueprint_(&blueprint) {}
  Blueprint& blueprint() const { return *blueprint_; }

 private:
  Blueprint* blueprint_;
  std::string path_;
};

/// A layer, or a part of a model made of layers. Calling one records its `forward` under its path.
class Module {
 public:
  explicit Module(Scope scope) : scope_(std::move(scope)) {}
  virtual ~Module() = default;

  Tensor operator()(Tensor x, Where where = Where::current()) const;

 protected:
  const Scope& scope() const { return scope_; }

 private:
  virtual Tensor forward(Tensor x) const = 0;

  Scope scope_;
};

/// Modules applied one after another. They are the model's blocks: pipelines cut between them, and ZeRO 3 and
/// recompute work on one at a time. For a pipeline, nothing but a block's result may pass to later ones.
class Stack final : public Module {
 public:
  explicit Stack(const Scope& scope) : Module(scope) {}

  /// Adds `make(scope / i, i)` for each i below `count`.
  template <class Make>
  Stack(const Scope& scope, int64_t count, const Make& make) : Module(scope) {
    for (int64_t i = 0; i < count; ++i) add(make(scope / i, i));
  }

  /// Takes a copy of a module, or any function.
  void add(std::function<Tensor(Tensor)> block) { blocks_.push_back(std::move(block)); }

 private:
  Tensor forward(Tensor x) const override;

  std::vector<std::function<Tensor(Tensor)>> blocks_;
};

}  // namespace lockstep
