#include <gtest/gtest.h>

#include <lockstep/kernels/cuda/attention/route.h>

// Which kernels a GPU takes for attention, and the workspace that follows. Neither needs CUDA.
namespace lockstep::cuda {
namespace {

using enum AttentionRoute;

constexpr HeadLayout kLlamaHeads{32, 8, 128};

Signature llama_rows(int64_t length, DType dtype = DType::bf16) {
  return {.inputs = {{dtype, {1, length, kLlamaHeads.packed_width()}}, {DType::i32, {4, 3}}}};
}

/// Forward and backward.
std::pair<AttentionRoute, AttentionRoute> routes(const AttentionOptions& options, const Signature& signature,
                                                 int sm = 90, RouteSet allowed = RouteSet::all()) {
  return {attention_route(Attention(options), signature, sm, allowed).value().route,
          attention_route(AttentionBackward(options), signature, sm, allowed).value().route};
}

TEST(AttentionRoute, FlashTakesWhatCudnnCannot) {
  const Signature rows = llama_rows(2048);
  EXPECT_EQ(routes({kLlamaHeads}, rows), std::pair(cudnn, cudnn));
  EXPECT_EQ(routes({.layout = kLlamaHeads, .in_documents = true}, rows), std::pair(flash, flash));
  EXPECT_EQ(routes({.layout = kLlamaHeads, .packing = {512}}, rows), std::pair(flash, flash));
  EXPECT_EQ(routes({.layout = kLlamaHeads, .dropout = {0.1F}}, rows), std::pair(flash, flash));
  EXPECT_EQ(routes({{16, 4, 256}}, rows, 80), std::pair(cudnn, flash));
}

TEST(AttentionRoute, CudnnsDropoutGoesBothWaysOrNeither) {
  const AttentionOptions options{.layout = kLlamaHeads, .dropout = {0.1F}, .vendor_dropout = true};
  EXPECT_EQ(routes(options, llama_rows(2048)), std::pair(cudnn, cudnn));
  EXPECT_EQ(routes(options, llama_rows(2048), 100), std::pair(flash, flash));
  EXPECT_EQ(routes(options, llama_rows(65536)), std::pair(flash, flash));
}

TEST(AttentionRoute, Fp32AndOddHeadsGetNoTensorCores) {
  EXPECT_EQ(routes({kLlamaHeads}, llama_rows(2048, DType::f32)), std::pair(tiled, tiled));
  EXPECT_EQ(routes({{32, 8, 60}}, llama_rows(2048)), std::pair(tiled, tiled));
}

TEST(AttentionRoute, ARouteThatIsSwitchedOffGivesWayToTheNext) {
  const Signature rows = llama_rows(2048);
  EXPECT_EQ(routes({kLlamaHeads}, rows, 90, {FastRoute::flash_attention}), std::pair(flash, flash));
  EXPECT_EQ(routes({kLlamaHeads}, rows, 90, {FastRoute::cudnn_attention}), std::pair(cudnn, cudnn));
  EXPECT_EQ(routes({kLlamaHeads}, rows, 90, {}), std::pair(tiled, tiled));
}

TEST(AttentionRoute, LongRowsNeedMemoryLinearInTheirLength) {
  const auto workspace = [](int64_t length, int sm) {
    return AttentionBackward({kLlamaHeads})
        .workspace_bytes(llama_rows(length), {.kind = DeviceKind::cuda, .compute_capability = sm});
  };
  // Four heads share a key head, and their matrices would take 4 · 65536² · 2 bytes = 32 GiB.
  EXPECT_EQ(routes({kLlamaHeads}, llama_rows(65536)), std::pair(cudnn, flash));
  EXPECT_EQ(workspace(65536, 90), sizeof(float) * 32 * 65536);
  EXPECT_EQ(routes({kLlamaHeads}, llama_rows(65536), 100), std::pair(cudnn, cudnn));
  EXPECT_LE(workspace(65536, 100), 2 * workspace(32768, 100));
}

}  // namespace
}  // namespace lockstep::cuda
