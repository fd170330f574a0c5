// How the back end drives cuDNN: slices, seeds and fallback. Runs on the emulator, and on a GPU if there is
// one.

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include <gmock/gmock.h>

#include <lockstep/core/settings/tree.h>
#include <lockstep/kernels/cuda/attention/attention.h>
#include <lockstep/kernels/cuda/device.h>

namespace lockstep::cuda {
namespace {

using Floats = std::vector<float>;

constexpr int kBatch = 4;
constexpr size_t kHeadMatrixBytes = size_t{128} * 128 * 2;
constexpr size_t kWorkspaceBytes = size_t{16} << 20;

struct Setting {
  DType dtype = DType::f16;
  int length = 24;
  AttentionOptions options{.layout = {4, 2, 16}, .scale = 0.25F};
  DropoutCounters counters{1, 2, 3, 4};
  std::array<int32_t, kBatch> lengths{7, 1000, 0, 23};  ///< If the options ask for them.
  size_t matrix_budget = kSdpaMatrixBudget;
  bool equal_samples = false;

  AttentionProblem problem(int compute_capability = 90) const {
    return {options, {dtype, {kBatch, length, options.layout.packed_width()}}, compute_capability};
  }

  /// Multiples of 1/32, which every type holds exactly.
  Floats qkv() const {
    const size_t per_sample = length * options.layout.packed_width();
    std::mt19937 random(1);
    Floats values(kBatch * per_sample);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = equal_samples && i >= per_sample ? values[i - per_sample]
                                                   : static_cast<float>(random() % 65) / 32 - 1;
    }
    return values;
  }
};

Setting with_vendor_dropout(size_t matrix_budget = kSdpaMatrixBudget) {
  Setting setting{.matrix_budget = matrix_budget};
  setting.options.dropout = {0.5F, 1};
  setting.options.vendor_dropout = true;
  return setting;
}

struct Results {
  Floats out, dqkv;
};

class CudnnCalls : public testing::Test {
 protected:
  void SetUp() override {
    if (const Inventory gpus = find_gpus(); gpus.count == 0)
      GTEST_SKIP() << "needs hardware: a GPU (" << gpus.problem << ")";
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0), "cudaGetDeviceProperties");
    context_.stream = device_.emplace(0).native(Stream::compute);
    context_.compute_capability = properties.major * 10 + properties.minor;
  }

  /// The output, and the gradient of half its sum of squares.
  Results results(const Setting& setting) {
    const AttentionProblem problem = setting.problem(context_.compute_capability);
    const Floats values = setting.qkv();
    const size_t out_count = problem.queries() * setting.options.layout.head_dim;
    std::vector<std::byte> encoded(values.size() * size_of(setting.dtype));
    convert(values.data(), DType::f32, encoded.data(), setting.dtype, values.size());

    const Memory qkv = upload(encoded.data(), encoded.size());
    const Memory counters = upload(&setting.counters, sizeof(setting.counters));
    const Memory lengths = upload(setting.lengths.data(), sizeof(setting.lengths));
    const Memory out = device_->allocate(out_count * size_of(setting.dtype));
    const Memory lse = device_->allocate(problem.queries() * sizeof(float));
    const Memory dqkv = device_->allocate(encoded.size());
    const Memory workspace = device_->allocate(kWorkspaceBytes);
    const auto call = [&](Direction direction, std::vector<const void*> inputs, std::vector<void*> outputs) {
      if (setting.options.dropout.active()) inputs.push_back(counters.get());
      if (setting.options.padded) inputs.push_back(lengths.get());
      compile_attention(problem, direction, context_,
                        setting.matrix_budget)({inputs, outputs, {workspace.get(), kWorkspaceBytes}});
    };
    call(Direction::forward, {qkv.get()}, {out.get(), lse.get()});
    call(Direction::backward, {qkv.get(), out.get(), lse.get(), out.get()}, {dqkv.get()});
    return {download(out, setting.dtype, out_count), download(dqkv, setting.dtype, values.size())};
  }

  Context& context() { return context_; }

  /// Whether cuDNN has a deterministic backward pass with dropout on this GPU.
  bool has_vendor_dropout() const { return context_.compute_capability / 10 != 10; }

 private:
  void copy(void* to, const void* from, size_t bytes) {
    device_->copy(to, from, bytes);
    check(cudaStreamSynchronize(context_.stream), "cudaStreamSynchronize");
  }

  Memory upload(const void* from, size_t bytes) {
    Memory memory = device_->allocate(bytes);
    copy(memory.get(), from, bytes);
    return memory;
  }

  Floats download(const Memory& memory, DType dtype, size_t count) {
    std::vector<std::byte> encoded(count * size_of(dtype));
    copy(encoded.data(), memory.get(), encoded.size());
    Floats values(count);
    convert(encoded.data(), dtype, values.data(), DType::f32, count);
    return values;
  }

  std::optional<CudaDevice> device_;
  Context context_;
};

TEST_F(CudnnCalls, EverySlicingMatchesOurFp32Kernels) {
  struct Slicing {
    int length;
    size_t heads_in_budget, calls;
  };
  // At length 23, slices of two heads would misalign the statistics, so a whole sample is the least.
  for (const Slicing slicing : {Slicing{24, 0, 8}, {24, 4, 4}, {24, 12, 2}, {24, 16, 1}, {23, 0, 4}}) {
    SCOPED_TRACE(fmt::format("length {} in {} calls", slicing.length, slicing.calls));
    const Setting setting{.length = slicing.length,
                          .matrix_budget = slicing.heads_in_budget * kHeadMatrixBytes};
    EXPECT_EQ(sdpa_calls(setting.problem(), Direction::backward, setting.matrix_budget).slices.size(),
              slicing.calls);
    const Results wanted = results({.dtype = DType::f32, .length = slicing.length});
    const Results got = results(setting);
    EXPECT_THAT(got.out, testing::Pointwise(testing::FloatNear(1e-3F), wanted.out));
    EXPECT_THAT(got.dqkv, testing::Pointwise(testing::FloatNear(1e-2F), wanted.dqkv));
  }
}

// One context runs them all, so a plan that was kept for another window would show.
TEST_F(CudnnCalls, EachWindowMatchesOurFp32Kernels) {
  for (const int window : {0, 1, 7, 23}) {
    SCOPED_TRACE(fmt::format("window {}", window));
    Setting setting;
    setting.options.window = window;
    const Results got = results(setting);
    setting.dtype = DType::f32;
    const Results wanted = results(setting);
    EXPECT_THAT(got.out, testing::Pointwise(testing::FloatNear(1e-3F), wanted.out));
    EXPECT_THAT(got.dqkv, testing::Pointwise(testing::FloatNear(1e-2F), wanted.dqkv));
  }
}

// One context runs them all, so a plan that was kept for another mask would show.
TEST_F(CudnnCalls, EachSliceGetsItsOwnLengths) {
  results({});
  for (const bool padded : {false, true}) {
    for (const size_t heads_in_budget : {0, 4, 8, 16}) {
      SCOPED_TRACE(fmt::format("padded {}, {} heads at a time", padded, heads_in_budget));
      Setting setting{.matrix_budget = heads_in_budget * kHeadMatrixBytes};
      setting.options.bidirectional = true;
      setting.options.padded = padded;
      const Results got = results(setting);
      setting.dtype = DType::f32;
      const Results wanted = results(setting);
      EXPECT_THAT(got.out, testing::Pointwise(testing::FloatNear(1e-3F), wanted.out));
      EXPECT_THAT(got.dqkv, testing::Pointwise(testing::FloatNear(1e-2F), wanted.dqkv));
    }
  }
}

// The output is linear in V, so V · dV = out · dout, but only if both directions drop the same weights.
TEST_F(CudnnCalls, BothDirectionsDrawTheSameMask) {
  for (const size_t matrix_budget : {size_t{0}, kSdpaMatrixBudget}) {
    const Setting setting = with_vendor_dropout(matrix_budget);
    const auto [out, dqkv] = results(setting);
    const Floats qkv = setting.qkv();
    const HeadLayout& layout = setting.options.layout;
    const size_t first_value = static_cast<size_t>(layout.heads + layout.kv_heads) * layout.head_dim;
    double forward = 0;
    double backward = 0;
    for (const float value : out) forward += value * value;
    for (size_t i = 0; i < qkv.size(); ++i) {
      if (i % layout.packed_width() >= first_value) backward += qkv[i] * dqkv[i];
    }
    EXPECT_NEAR(backward / forward, 1, 2e-3);
  }
}

TEST_F(CudnnCalls, TheMaskFollowsTheCountersSiteAndHead) {
  const Floats first = results(with_vendor_dropout()).out;
  EXPECT_EQ(results(with_vendor_dropout()).out, first);

  void (*const changes[])(Setting&) = {[](Setting& setting) { ++setting.counters.seed_low; },
                                       [](Setting& setting) { ++setting.counters.seed_high; },
                                       [](Setting& setting) { ++setting.counters.step; },
                                       [](Setting& setting) { ++setting.counters.first_sample; },
                                       [](Setting& setting) { ++setting.options.dropout.id; },
                                       [](Setting& setting) { ++setting.options.first_head; }};
  for (const auto& change : changes) {
    Setting setting = with_vendor_dropout();
    change(setting);
    EXPECT_NE(results(setting).out, first) << "change " << &change - changes;
  }
}

TEST_F(CudnnCalls, SlicesDoNotShareAMask) {
  Setting setting = with_vendor_dropout(/*matrix_budget=*/0);
  setting.equal_samples = true;
  const Floats out = results(setting).out;
  const auto second_sample = out.begin() + std::ssize(out) / kBatch;
  EXPECT_FALSE(std::equal(out.begin(), second_sample, second_sample));
}

TEST_F(CudnnCalls, DropoutIsCudnnsOnlyOnRequest) {
  if (!has_vendor_dropout())
    GTEST_SKIP() << "needs hardware: a GPU on which cuDNN's dropout is deterministic";
  Setting setting = with_vendor_dropout();
  const Floats vendors = results(setting).out;
  setting.options.vendor_dropout = false;
  const Floats ours = results(setting).out;
  setting.dtype = DType::f32;
  const auto matches_fp32 = testing::Pointwise(testing::FloatNear(1e-3F), results(setting).out);
  EXPECT_THAT(ours, matches_fp32);
  EXPECT_THAT(vendors, testing::Not(matches_fp32));
}

TEST_F(CudnnCalls, ARefusalIsReportedOnceWithItsReason) {
  context().compute_capability = 75;  // The route foresees the refusals of the GPUs that we support.
  testing::internal::CaptureStderr();
  for (const DType dtype : {DType::f16, DType::bf16}) results({.dtype = dtype});
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("note: cuDNN refuses [^\n]*heads of 16[^\n]*80[^\n]*\n"));
}

}  // namespace
}  // namespace lockstep::cuda
