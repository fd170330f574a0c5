#include <cmath>
#include <numbers>

#include <lockstep/nn/recording.h>

namespace lockstep {

Init Init::constant(double value) {
  return {.mean = static_cast<float>(value)};
}

Init Init::normal(double deviation) {
  return {.deviation = static_cast<float>(deviation)};
}

Init Init::uniform(double bound) {
  return {.deviation = static_cast<float>(bound / std::numbers::sqrt3), .is_uniform = true};
}

Init Init::for_inputs(int64_t inputs) {
  return uniform(1 / std::sqrt(static_cast<double>(inputs)));
}

Parameter::operator Tensor() const {
  if (blueprint_ == nullptr) return {};
  const Recording* recording = blueprint_->recording;
  if (recording == nullptr || index_ >= recording->parameters.size()) {
    fail(Category::config, "{} is used outside a forward pass, or was declared in one",
         blueprint_->parameters[index_].name());
  }
  return recording->parameters[index_];
}

Scope Scope::operator/(std::string_view child) const {
  Scope inner = *this;
  inner.path_.append(path_.empty() || child.empty() ? "" : ".").append(child);
  return inner;
}

Parameter Scope::parameter(std::string_view name, const Shape& shape, Init init) const {
  return blueprint_->declare(ParameterSpec::replicated({(*this / name).path(), shape, std::move(init)}));
}

bool Scope::is_training() const {
  return blueprint_->recording != nullptr && blueprint_->recording->dropout_counters;
}

Tensor Scope::constant(std::string_view name, const Shape& shape, std::vector<float> values) const {
  const std::string path = (*this / name).path();
  if (element_count(shape) != std::ssize(values))
    fail(Category::config, "{} has the shape {}, but {} values", path, to_string(shape), values.size());
  if (blueprint_->recording == nullptr)
    fail(Category::config, "{} is asked for outside a forward pass", path);
  return blueprint_->recording->constant(path, {DType::f32, shape},
                                         [values = std::move(values)](void* elements) {
                                           std::ranges::copy(values, static_cast<float*>(elements));
                                         });
}

Tensor Module::operator()(Tensor x, Where where) const {
  const ModuleScope inside(x.graph(), scope_.path(), where);
  return forward(x);
}

Tensor Stack::forward(Tensor x) const {
  for (const auto& block : blocks_) {
    const BlockScope inside(x.graph());
    x = block(x);
  }
  return x;
}

}  // namespace lockstep
