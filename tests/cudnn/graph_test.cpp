// The graphs that the back end gives cuDNN, checked by cuDNN's real frontend. That needs no GPU.

#include <gmock/gmock.h>

#include <lockstep/kernels/cuda/attention/cudnn_attention.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/cuda/device.h>

namespace lockstep::cuda {
namespace {

using testing::HasSubstr;
using testing::Optional;

AttentionProblem problem(DType dtype, int batch, int length, HeadLayout layout, float dropout = 0) {
  return {{.layout = layout, .scale = 0.125F, .dropout = {dropout, 1}, .vendor_dropout = true},
          {dtype, {batch, length, layout.packed_width()}}};
}

std::optional<std::string> refusal(const AttentionProblem& problem, Direction direction, int sm) {
  return broken_sdpa_rule(sdpa_calls(problem, direction).sdpa, sm);
}

TEST(CudnnGraph, ValidatesForRealModels) {
  for (const int sm : {80, 90}) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      for (const float dropout : {0.0F, 0.1F}) {
        for (const Direction direction : {Direction::forward, Direction::backward}) {
          SCOPED_TRACE(fmt::format("sm_{}, {}, dropout {}, {}", sm, name_of(dtype), dropout,
                                   direction == Direction::forward ? "forward" : "backward"));
          EXPECT_EQ(refusal(problem(dtype, 8, 1024, {12, 12, 64}, dropout), direction, sm), std::nullopt);
          EXPECT_EQ(refusal(problem(dtype, 2, 8192, {32, 8, 128}, dropout), direction, sm), std::nullopt);
        }
      }
    }
  }
}

TEST(CudnnGraph, ValidatesWithAWindow) {
  for (const int sm : {80, 90}) {
    for (const float dropout : {0.0F, 0.1F}) {
      for (const Direction direction : {Direction::forward, Direction::backward}) {
        AttentionProblem mistral = problem(DType::bf16, 2, 8192, {32, 8, 128}, dropout);
        mistral.options.window = 4096;
        EXPECT_EQ(sdpa_calls(mistral, direction).sdpa.window, 4096);
        EXPECT_EQ(refusal(mistral, direction, sm), std::nullopt) << "sm_" << sm << ", dropout " << dropout;
      }
    }
  }
}

TEST(CudnnGraph, ValidatesForEncodersWithAndWithoutPadding) {
  for (const int sm : {80, 90}) {
    for (const bool padded : {false, true}) {
      for (const float dropout : {0.0F, 0.1F}) {
        for (const Direction direction : {Direction::forward, Direction::backward}) {
          SCOPED_TRACE(fmt::format("sm_{}, padded {}, dropout {}", sm, padded, dropout));
          AttentionProblem bert = problem(DType::bf16, 32, padded ? 100 : 512, {12, 4, 64}, dropout);
          bert.options.bidirectional = true;
          bert.options.padded = padded;
          EXPECT_FALSE(sdpa_calls(bert, direction).sdpa.causal);
          EXPECT_TRUE(sdpa_calls(bert, direction).sdpa.padded);
          EXPECT_EQ(refusal(bert, direction, sm), std::nullopt);
        }
      }
    }
  }
}

TEST(CudnnGraph, HasNoPartInDocumentsOrAWindowThatHidesNothing) {
  AttentionProblem shape = problem(DType::bf16, 2, 128, {4, 4, 64});
  shape.options.window = 128;
  EXPECT_EQ(sdpa_calls(shape, Direction::forward).sdpa.window, 0);
  EXPECT_EQ(attention_route(shape, Direction::forward).route, AttentionRoute::cudnn);
  shape.options.in_documents = true;
  EXPECT_EQ(attention_route(shape, Direction::forward).route, AttentionRoute::flash);
}

TEST(CudnnGraph, RefusesHeadsOf60AndFp32) {
  for (const int sm : {80, 90}) {
    for (const Direction direction : {Direction::forward, Direction::backward}) {
      EXPECT_THAT(refusal(problem(DType::bf16, 2, 128, {4, 4, 60}), direction, sm),
                  Optional(HasSubstr("multiple of 8")));
      EXPECT_THAT(refusal(problem(DType::f32, 2, 128, {4, 4, 64}), direction, sm),
                  Optional(HasSubstr("bf16 and fp16")));
    }
  }
}

TEST(CudnnGraph, SomeShapesRunOnlyForward) {
  const std::pair<AttentionProblem, int> cases[] = {{problem(DType::bf16, 2, 128, {4, 4, 256}), 80},
                                                    {problem(DType::bf16, 2, 1, {4, 4, 64}), 90},
                                                    {problem(DType::bf16, 2, 128, {4, 4, 64}, 0.1F), 100},
                                                    {problem(DType::bf16, 1, 1023, {6, 6, 64}), 90}};
  for (const auto& [shape, sm] : cases) {
    EXPECT_EQ(refusal(shape, Direction::forward, sm), std::nullopt) << sm;
    EXPECT_NE(refusal(shape, Direction::backward, sm), std::nullopt) << sm;
  }
  EXPECT_EQ(refusal(cases[0].first, Direction::backward, 90), std::nullopt);
}

TEST(CudnnGraph, TheRouteForeseesEveryRefusal) {
  for (const int sm : {80, 89, 90, 100, 120}) {
    for (const int head_dim : {60, 64, 256}) {
      for (const int length : {1, 127, 128}) {
        for (const float dropout : {0.0F, 0.1F}) {
          AttentionProblem shape = problem(DType::bf16, 1, length, {6, 2, head_dim}, dropout);
          shape.compute_capability = sm;
          const auto refused = refusal(shape, Direction::backward, sm);
          EXPECT_EQ(attention_route(shape, Direction::backward).route == AttentionRoute::cudnn, !refused)
              << "sm_" << sm << ", heads of " << head_dim << ", length " << length << ", dropout " << dropout
              << ": " << refused.value_or("");
        }
      }
    }
  }
}

TEST(CudnnGraph, LongSequencesGoBackwardAFewHeadsAtATime) {
  // A head's matrix is 8192² · 2 bytes = 128 MiB, so the budget holds 8 of the 2 · 32.
  const AttentionProblem llama = problem(DType::bf16, 2, 8192, {32, 8, 128});
  const SdpaCalls backward = sdpa_calls(llama, Direction::backward);
  EXPECT_THAT(backward.sdpa.q.dims, testing::ElementsAre(1, 8, 8192, 128));
  EXPECT_EQ(backward.slices.size(), 8);
  EXPECT_LT(backward.sdpa.workspace_bytes, kSdpaMatrixBudget / 8 * 9);
  EXPECT_EQ(sdpa_calls(llama, Direction::forward).slices.size(), 1);
}

TEST(CudnnHandle, FailureIsADeviceError) {
  if (find_gpus().count > 0) GTEST_SKIP() << "needs hardware: a machine without a GPU";
  try {
    open_cudnn(nullptr, 90);
    FAIL() << "made a handle without a GPU";
  } catch (const Error& error) {
    EXPECT_EQ(error.category, Category::device);
    EXPECT_THAT(error.message, HasSubstr("cudnnCreate"));
  }
}

}  // namespace
}  // namespace lockstep::cuda
