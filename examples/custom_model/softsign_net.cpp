// A model with an op of its own. The program is `lockstep` with one more model_type, so it has every command,
// parallel mode, checkpoint and diagnostic.
#include <cmath>

#include <lockstep/lockstep.h>

using namespace lockstep;

#ifdef __CUDACC__
__global__ void softsign_on_gpu(const float* x, float* y, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] / (1 + fabsf(x[i]));
}
#endif

/// x / (1 + |x|)
struct Softsign final : Op {
  std::string_view name() const override { return "softsign"; }

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override {
    require(inputs.size() == 1 && inputs[0].dtype == DType::f32, "one fp32 tensor", inputs);
    return {inputs[0]};
  }

  void backward(Backward& pass) const override {
    const Tensor root_of_slope = 1 - abs(pass.output());
    pass.add_gradient(0, pass.output_gradient() * root_of_slope * root_of_slope);
  }

  Kernel kernel(const Signature& signature, const KernelContext& context) const override {
    const int64_t count = signature.inputs[0].elements();
#ifdef __CUDACC__
    if (context.target.kind == DeviceKind::cuda) {
      return [count, stream = static_cast<cudaStream_t>(context.stream)](const KernelArgs& args) {
        softsign_on_gpu<<<(count + 255) / 256, 256, 0, stream>>>(args.in<float>(0), args.out<float>(0),
                                                                 count);
      };
    }
#endif
    if (context.target.kind != DeviceKind::cpu) return {};
    return [count](const KernelArgs& args) {
      const auto* x = args.in<float>(0);
      for (int64_t i = 0; i < count; ++i) args.out<float>(0)[i] = x[i] / (1 + std::abs(x[i]));
    };
  }
};

class SoftsignBlock final : public Module {
 public:
  SoftsignBlock(const Scope& scope, int64_t width)
      : Module(scope),
        norm_(scope / "norm", width),
        up_(scope / "up", width, 4 * width),
        down_(scope / "down", 4 * width, width) {}

 private:
  Tensor forward(Tensor x) const override {
    const Tensor y = record(Softsign(), {cast(up_(norm_(x)), DType::f32)})[0];
    return x + down_(cast(y, x.dtype()));
  }

  LayerNorm norm_;
  ColumnLinear up_;
  RowLinear down_;
};

class SoftsignNet final : public Model {
 public:
  SoftsignNet(const Settings& settings, const Scope& root)
      : Model({.task = Task::classification, .outputs = read_label_count(settings, Task::classification)}),
        width_(settings.get<int64_t>("width", 128, at_least(1))),
        input_(root / "input", element_count(read_input_shape(settings, root, Inputs::values)), width_),
        blocks_(root / "blocks", settings.get<int64_t>("depth", 2, at_least(1)),
                [&](const Scope& scope, int64_t) { return SoftsignBlock(scope, width_); }),
        head_(root / "head", width_, traits().outputs) {}

  Tensor predict(const Batch& batch) const override {
    return head_(blocks_(input_(reshape(batch.inputs, {batch.inputs.size(0), -1}))));
  }

 private:
  int64_t width_;
  Linear input_;
  Stack blocks_;
  Linear head_;
};

int main(int argc, char** argv) {
  register_model<SoftsignNet>("softsign_net");
  return lockstep::main(argc, argv);
}
