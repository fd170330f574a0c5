// Each of these computes what something built in does, or else makes a mistake that a user might.

#include <cstdlib>
#include <cstring>
#include <thread>

#ifdef LOCKSTEP_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#include <lockstep/lockstep.h>

#include "objective.h"

namespace {

using namespace lockstep;

struct Copy final : Op {
  explicit Copy(bool has_gpu_kernel) : has_gpu_kernel(has_gpu_kernel) {}

  std::string_view name() const override { return "own_copy"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }
  void backward(Backward& pass) const override {
    pass.add_gradient(0, record(*this, {pass.output_gradient()})[0]);
  }

  Kernel kernel(const Signature& signature, const KernelContext& context) const override {
    const size_t bytes = signature.inputs[0].bytes();
    if (context.target.kind == DeviceKind::cpu)
      return [bytes](const KernelArgs& args) { std::memcpy(args.outputs[0], args.inputs[0], bytes); };
#ifdef LOCKSTEP_HAS_CUDA
    if (has_gpu_kernel) {
      return [bytes, stream = static_cast<cudaStream_t>(context.stream)](const KernelArgs& args) {
        cudaMemcpyAsync(args.outputs[0], args.inputs[0], bytes, cudaMemcpyDeviceToDevice, stream);
      };
    }
#endif
    return {};
  }

  bool has_gpu_kernel;
};

struct Endless final : Op {
  std::string_view name() const override { return "own_loop"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }
  Kernel kernel(const Signature& /*signature*/, const KernelContext& /*context*/) const override {
    return [](const KernelArgs& /*args*/) { std::this_thread::sleep_for(std::chrono::hours(1)); };
  }
};

/// Faulty hardware: a copy of its first input that once, on rank 1, flips a bit of that copy or of its
/// second.
struct Faulty final : Op {
  Faulty(int64_t at_call, bool hits_input) : at_call(at_call), hits_input(hits_input) {}

  std::string_view name() const override { return "own_faulty"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }
  void backward(Backward& pass) const override { pass.add_gradient(0, pass.output_gradient()); }

  Kernel kernel(const Signature& signature, const KernelContext& /*context*/) const override {
    const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
    return [this, bytes = signature.inputs[0].bytes(), is_hit = rank != nullptr && rank == std::string("1"),
            calls = std::make_shared<int64_t>()](const KernelArgs& args) {
      std::memcpy(args.outputs[0], args.inputs[0], bytes);
      void* victim = hits_input ? const_cast<void*>(args.inputs[1]) : args.outputs[0];
      if (++*calls == at_call && is_hit) *static_cast<uint8_t*>(victim) ^= 1;
    };
  }

  int64_t at_call;
  bool hits_input;
};

/// The built-in MLP's regressor with one hidden layer, from bare parameters and general ops.
class OwnMlp final : public Model {
 public:
  OwnMlp(const Settings& settings, const Scope& root)
      : Model({.task = Task::regression, .outputs = read_label_count(settings, Task::regression)}),
        mistake_(settings.get<std::string>("mistake", "")),
        faulty_call_(settings.get<int64_t>("faulty_call", 0)),
        penalty_(settings.get<double>("penalty", 0)),
        dropout_(root / "dropout", 0.5),
        layers_(root / "layers") {
    const int64_t hidden = settings.require<int64_t>("hidden");
    add_layer(root / "layers.0", element_count(read_input_shape(settings, root, Inputs::values)), hidden,
              true);
    add_layer(root / (mistake_ == "same_name" ? "layers.0" : "layers.1"), hidden, traits().outputs, false);
    if (mistake_ == "no_inputs") layers_.add(Linear(root / "empty", 0, 2, {.bias = false}));
    if (mistake_ == "rope")
      layers_.add(SelfAttention(root / "attention", {.layout = {1, 1, 8}, .rope_frequencies = {1, 2}}));
  }

  Tensor predict(const Batch& batch) const override {
    const Tensor y = record(Copy(mistake_ != "no_gpu_kernel"), {layers_(batch.inputs)})[0];
    if (mistake_ == "one_dropout_twice")
      return y * 0 + (dropout_(detach(y) * 0 + 1) - dropout_(detach(y) * 0 + 1));
    if (mistake_ == "endless") return y + record(Endless(), {detach(y)})[0];
    if (mistake_ == "along_the_batch") return y - mean(y, {0});
    if (mistake_ == "shapes") return y + batch.inputs;
    if (mistake_ == "skips_a_block") return y + sum(first_result_, {1}) + sum(detach(y), {1});
    return mistake_ == "drops_an_axis" ? reshape(y, {-1}) : y;
  }

  Losses losses(const Batch& batch, const Loss& loss) const override {
    return {Model::losses(batch, loss).values + penalty_};
  }

 private:
  void add_layer(const Scope& scope, int64_t inputs, int64_t outputs, bool is_hidden) {
    const Parameter weight = scope.parameter("weight", {outputs, inputs}, Init::for_inputs(inputs));
    const Parameter bias = scope.parameter("bias", {outputs}, Init::for_inputs(inputs));
    layers_.add([=, this](Tensor x) {
      if (faulty_call_ > 0 && !is_hidden)
        x = record(Faulty(faulty_call_, mistake_ == "weight"), {x, weight})[0];
      const Tensor y = matmul(reshape(x, x.shape()), transpose(weight, 0, 1)) + bias;
      if (is_hidden) first_result_ = y;
      return is_hidden ? maximum(y, 0) : y + sum(detach(x), {1}) * 0;
    });
  }

  std::string mistake_;
  int64_t faulty_call_;
  double penalty_;
  DropoutLayer dropout_;
  Stack layers_;
  mutable Tensor first_result_;
};

Loss own_mse(const Settings& settings, const Scope& /*scope*/) {
  const double factor = settings.get<double>("factor", 1);
  return {Loss::Targets::values, [factor](Tensor predictions, const Batch& batch) {
            const Tensor error = predictions - batch.targets;
            return Losses{error * error * factor};
          }};
}

// Heavy-ball momentum, from the weights of the step before. That state is the old weight's very memory.
UpdateRule own_sgd(const Settings& settings) {
  const double momentum = settings.require<double>("momentum");
  return {{"former_weight"}, [momentum](Update& update) {
            const Tensor travel = if_else(greater(update.count, 1), update.weight - update.state[0], 0);
            update.state[0] = update.weight;
            update.weight = update.weight - update.gradient * update.learning_rate + travel * momentum;
          }};
}

}  // namespace

int main(int argc, char** argv) {
  register_model<OwnMlp>("own_mlp");
  register_model<OwnMlp>("resnet");
  register_loss("own_mse", own_mse);
  register_optimizer("own_sgd", own_sgd);
  register_objectives();
  return lockstep::main(argc, argv);
}
