#include <cmath>
#include <random>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/image_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/attention/attention.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/kernels/ops/attention/head_norm.h>
#include <lockstep/kernels/ops/attention/rope.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>
#include <lockstep/kernels/ops/matmul/quantized.h>
#include <lockstep/kernels/ops/norm/batch_norm.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/kernels/ops/reduction/text_pooling.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/update/update.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>
#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/tools/doctor/rehearsal.h>

namespace lockstep {
namespace {

/// Makes the operands of one rehearsal.
class Props {
 public:
  Props(Rehearsal& rehearsal, DType dtype) : rehearsal_(rehearsal), dtype_(dtype) {}

  DType dtype() const { return dtype_; }
  Tensor blank(TensorSpec spec) const { return Tensor::empty(rehearsal_.graph, std::move(spec)); }

  Tensor holding(const TensorSpec& spec, const void* elements) const {
    const Tensor tensor = blank(spec);
    const auto* bytes = static_cast<const std::byte*>(elements);
    rehearsal_.contents[rehearsal_.graph.values[tensor.id()].storage].assign(bytes, bytes + spec.bytes());
    return tensor;
  }

  std::vector<float> draw(int64_t count, float low, float high) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution(low, high)(random_);
    return values;
  }

  Tensor uniform(const TensorSpec& spec, float low, float high) {
    std::vector<std::byte> elements(spec.bytes());
    convert(draw(spec.elements(), low, high).data(), DType::f32, elements.data(), spec.dtype,
            spec.elements());
    return holding(spec, elements.data());
  }

  Tensor values(const Shape& shape) { return uniform({dtype_, shape}, -1, 1); }

  /// 0, step, 2 step and so on, modulo `limit`.
  Tensor counting(const Shape& shape, int32_t step, int32_t limit) const {
    std::vector<int32_t> numbers(element_count(shape));
    for (int32_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = i * step % limit;
    return holding({DType::i32, shape}, numbers.data());
  }

  /// Values that get a gradient.
  Tensor trained(const Shape& shape, float bound = 1) {
    leaves_.push_back({uniform({dtype_, shape}, -bound, bound), blank({DType::f32, shape})});
    return leaves_.back().value;
  }

  void go_backward_from(Tensor result) {
    rehearsal_.graph = fuse_residual_norms(std::move(rehearsal_.graph));
    differentiate(result, uniform(result.spec(), -1, 1), leaves_);
  }

 private:
  Rehearsal& rehearsal_;
  DType dtype_;
  std::vector<Leaf> leaves_;
  std::mt19937 random_{1};
};

Tensor some_dropout_counters(const Props& props) {
  return props.counting(dropout_counters_spec().shape, 1, 100);
}

// Its heads are such that cuDNN takes the 16-bit types.
void rehearse_decoder(Props& props) {
  constexpr HeadLayout kHeads{2, 1, 64};
  constexpr int64_t kLength = 48;
  constexpr int64_t kWide = 128;
  Tensor x = embed(props.trained({50, kWide}), props.counting({2, kLength}, 7, 50), {0, 50});
  x = dropout(x, {0.1F}, some_dropout_counters(props));
  Tensor qkv =
      linear(rms_norm(x, props.trained({kWide}), 1e-5F), props.trained({kHeads.packed_width(), kWide}, 0.1F),
             props.trained({kHeads.packed_width()}));
  qkv =
      normalise_heads(qkv, props.trained({kHeads.head_dim}), props.trained({kHeads.head_dim}), kHeads, 1e-5F);
  qkv = rope(qkv, props.uniform({DType::f32, {kLength, kHeads.head_dim}}, -1, 1), kHeads);
  x = x + causal_attention(qkv, {kHeads, 0.125F}, {});
  x = layer_norm(x, props.trained({kWide}), props.trained({kWide}), 1e-5F);
  props.go_backward_from(gelu(swiglu(x)));
}

// And these are such that it does not.
void rehearse_encoder(Props& props) {
  const AttentionOptions options{.layout = {2, 2, 12}, .scale = 0.3F, .dropout = {0.1F}};
  const Tensor qkv = props.trained({3, 21, options.layout.packed_width()});
  const Tensor x =
      bidirectional_attention(qkv, options, some_dropout_counters(props), props.counting({3}, 9, 21));
  constexpr std::array<PackedRow, 3> kTexts{{{0, 21}, {21, 9}, {42, 18}}};
  const Tensor texts = props.holding({DType::i32, {3, PackedRow::kWords}}, kTexts.data());
  const Tensor pooled = record(PoolTexts(TextPoolingKind::mean), {x, texts})[0];
  props.go_backward_from(record(PackedDropout({0.1F}, pooled.size(1)),
                                {pooled, some_dropout_counters(props), props.counting({3, 2}, 3, 7)})[0]);
}

void rehearse_loss(Props& props) {
  constexpr VocabularyShard kShard{0, 1000};
  constexpr int64_t kRows = 20;
  const Tensor logits = props.values({kRows, 1024});
  const Tensor targets = props.counting({kRows}, 37, kShard.count);
  const Tensor seed = props.uniform({DType::f32, {1}}, 1, 2);
  const Tensor stats = record(LogitStats(kShard), {logits, targets})[0];
  const Tensor log_sums = record(TokenLoss(), {reshape(stats, {1, kRows, 2}), targets})[0];
  record(LogitGradient(kShard), {logits, log_sums, targets, seed});
  record(LogitStatsAndGradient(kShard.count), {logits, targets, seed});
  const Tensor tops = record(TopLogit(kShard), {logits, targets})[0];
  record(CountCorrect(), {reshape(tops, {1, kRows, 2}), targets});
}

void rehearse_images(Props& props) {
  constexpr int64_t kChannels = 16;
  const auto gain = [&] { return props.trained({kChannels}); };
  const auto of_one_rank = [](Tensor x) {
    Shape stacked = x.shape();
    stacked.insert(stacked.begin(), 1);
    return reshape(x, stacked);
  };
  Tensor x = conv2d(props.trained({4, 12, 12, 8}), props.trained({kChannels, 8, 3, 3}, 0.2F), gain(),
                    {.padding = 1});
  // Without the ReLU the bias before would have a gradient of 0, and only its rounding would be compared.
  x = batch_norm(relu(x), gain(), gain(), props.uniform({DType::f32, {4}}, 1, 1), 1e-5F, of_one_rank).y;
  x = group_norm(max_pool2d(x), 4, gain(), gain(), 1e-5F);
  props.go_backward_from(avg_pool2d(x));
}

void rehearse_general_ops(Props& props) {
  const Tensor x = props.trained({3, 20, 40});
  const Tensor products = matmul(x, transpose(props.trained({3, 24, 40}), 1, 2));
  one_hot(argmax(products), 24);
  record(JoinColumns({{0, 8, 16}, {1, 0, 24}}), {props.values({6, 40}), props.values({6, 24})});
  fill_with_zeros(props.values({100}));
  props.go_backward_from(softmax(products) * exp(mean(x, {2})) + max(products, {1}));
}

void rehearse_generation(Props& props) {
  const CachedAttention attention({{4, 2, 16}, 0.25F}, /*slots=*/1, /*capacity=*/40);
  constexpr int kTokens = 36;
  record_into({Tensor(), props.blank(attention.cache_spec(props.dtype()))}, Write::accumulate, attention,
              {props.values({1, kTokens, attention.options.layout.packed_width()}),
               props.counting({1, kTokens}, 0, 1), props.counting({1, kTokens}, 1, kTokens)});
  for (const Quantization format : {Quantization::q8_0, Quantization::q4_0}) {
    const QuantizedMatrix matrix{format, 24, 64};
    std::vector<std::byte> bytes(matrix.spec().bytes());
    quantize(format, props.draw(matrix.rows * matrix.columns, -1, 1), bytes.data());
    const Tensor blocks = props.holding(matrix.spec(), bytes.data());
    record(Dequantize(matrix, props.dtype()), {blocks});
    record(QuantizedProduct(matrix, props.dtype()), {props.values({2, matrix.columns}), blocks});
  }
}

void rehearse_update(Props& props) {
  const TensorSpec vector{DType::f32, {5000}};
  const Tensor gradient = props.uniform(vector, -1, 1);
  const UpdateState start{.loss_gradient = 1, .loss_scale = 1};
  const Tensor state = props.holding(update_state_spec(), &start);
  record_into({state}, Write::accumulate, DecideUpdate({.clip_norm = 10}),
              {props.uniform({DType::f32, {2}}, 1, 2), record(SumSquares(), {gradient})[0],
               props.uniform({DType::f32, {1}}, 0.1F, 0.2F)});
  std::vector<Tensor> revised{props.uniform(vector, -1, 1), props.uniform(vector, -1, 1),
                              props.uniform(vector, 0.5F, 1)};
  if (props.dtype() != DType::f32) revised.push_back(props.values(vector.shape));
  record_into(revised, Write::accumulate, AdamW({.weight_decay = 0.1F}, props.dtype()), {gradient, state});
}

}  // namespace

std::vector<Rehearsal> rehearsals(DType dtype) {
  std::vector<Rehearsal> all;
  for (const auto rehearse : {rehearse_decoder, rehearse_encoder, rehearse_loss, rehearse_images,
                              rehearse_general_ops, rehearse_generation, rehearse_update}) {
    Props props(all.emplace_back(), dtype);
    rehearse(props);
  }
  return all;
}

}  // namespace lockstep
