#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <lockstep/kernels/dropout_mask.h>
#include <lockstep/nn/blueprint.h>

namespace lockstep {

/// A declared weight. It converts to its tensor in the graph that is being recorded, or to an absent tensor
/// if it is default-constructed.
class Parameter {
 public:
  Parameter() = default;
  Parameter(const Blueprint& blueprint, size_t index) : blueprint_(&blueprint), index_(index) {}

  operator Tensor() const {
    return blueprint_ != nullptr ? blueprint_->recording.parameters.at(index_) : Tensor();
  }

  bool is_generating() const { return blueprint_->recording.cache.has_value(); }

 private:
  const Blueprint* blueprint_ = nullptr;
  size_t index_ = 0;
};

/// A place in a model's tree of modules, where layers declare what they need. Paths are those of
/// transformers, so they also name the weights in files: `scope / "layers" / 2 / "mlp"`.
class Scope {
 public:
  explicit Scope(Blueprint& blueprint) : blueprint_(&blueprint) {}

  Scope operator/(std::string_view child) const;
  Scope operator/(int64_t index) const { return *this / std::to_string(index); }

  const std::string& path() const { return path_; }
  const LayerOptions& options() const { return blueprint_->options; }

  Parameter declare(ParameterSpec spec) const;

  /// A parameter that every rank holds whole. It `is_partial` if each uses it on other data.
  Parameter replicated(std::string_view name, const Shape& shape, Init init, bool is_partial = false) const;

  DropoutSite dropout_site(double probability) const;

  // While recording:
  Recording& recording() const { return blueprint_->recording; }
  Tensor constant(Graph& graph, const std::string& name, const TensorSpec& spec,
                  std::function<void(void*)> fill) const;

 private:
  Blueprint* blueprint_;
  std::string path_;
};

/// A layer, or a part of a model made of layers. Calling one records its `forward` under its path.
class Module {
 public:
  explicit Module(Scope scope) : scope_(std::move(scope)) {}
  virtual ~Module() = default;

  Tensor operator()(Tensor x) const {
    const ModuleScope inside(x.graph(), scope_.path());
    return forward(x);
  }

 protected:
  const Scope& scope() const { return scope_; }

 private:
  virtual Tensor forward(Tensor x) const = 0;

  Scope scope_;
};

/// Modules applied one after another. `make(scope, index)` builds each. They are the model's blocks:
/// pipelines cut between them, and ZeRO 3 and recompute work on one at a time.
template <class Layer>
class Stack final : public Module {
 public:
  template <class Make>
  Stack(const Scope& scope, int64_t count, const Make& make) : Module(scope) {
    layers_.reserve(count);
    for (int64_t i = 0; i < count; ++i) layers_.push_back(make(scope / i, i));
  }

 private:
  Tensor forward(Tensor x) const override {
    for (const Layer& layer : layers_) {
      const BlockScope block(x.graph());
      x = layer(x);
    }
    return x;
  }

  std::vector<Layer> layers_;
};

}  // namespace lockstep
