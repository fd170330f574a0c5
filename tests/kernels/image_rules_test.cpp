#include <gtest/gtest.h>

#include <lockstep/kernels/image_ops.h>
#include <lockstep/kernels/ops/attention/attention.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>

// The calls of pooling, the channel norms and bidirectional attention that must be refused.
namespace lockstep::test {
namespace {

class RefusedCalls : public testing::Test {
 protected:
  Tensor tensor(Shape shape, DType dtype = DType::f32) {
    return Tensor::empty(graph_, {dtype, std::move(shape)});
  }

 private:
  Graph graph_;
};

TEST_F(RefusedCalls, APoolingWindowHoldsAPixel) {
  const Tensor x = tensor({2, 7, 4, 3});
  EXPECT_EQ(max_pool2d(x, {3, 2, 1}).shape(), (Shape{2, 4, 2, 3}));
  EXPECT_THROW(max_pool2d(x, {3, 2, 2}), Error);
  EXPECT_THROW(max_pool2d(x, {3, 2, -1}), Error);
  EXPECT_THROW(max_pool2d(x, {5, 1, 0}), Error);
  EXPECT_THROW(avg_pool2d(x, {0, 1, 0}), Error);
  EXPECT_THROW(avg_pool2d(x, {2, {1, 0}, 0}), Error);
  EXPECT_THROW(avg_pool2d(tensor({7, 4, 3})), Error);
  EXPECT_THROW(avg_pool2d(tensor({2, 7, 4, 3}, DType::i32)), Error);
}

TEST_F(RefusedCalls, GroupsDivideTheChannels) {
  const Tensor x = tensor({2, 5, 6});
  const Tensor gain = tensor({6});
  EXPECT_EQ(group_norm(x, 3, gain, gain, 1e-5F).spec(), x.spec());
  EXPECT_THROW(group_norm(x, 4, gain, gain, 1e-5F), Error);
  EXPECT_THROW(group_norm(x, 0, gain, gain, 1e-5F), Error);
  EXPECT_THROW(group_norm(x, 3, tensor({3}), tensor({3}), 1e-5F), Error);
  EXPECT_THROW(group_norm(x, 3, gain, {}, 1e-5F), Error);
  EXPECT_THROW(group_norm(gain, 3, gain, gain, 1e-5F), Error);
}

TEST_F(RefusedCalls, BatchNormTakesFp32StatisticsAndAFlagForEachSample) {
  const Tensor x = tensor({2, 5, 6}, DType::bf16);
  const Tensor gain = tensor({6}, DType::bf16);
  const Tensor statistic = tensor({6});
  EXPECT_EQ(batch_norm_with(x, gain, gain, statistic, statistic, 1e-5F).spec(), x.spec());
  EXPECT_THROW(batch_norm_with(x, gain, gain, gain, gain, 1e-5F), Error);
  EXPECT_THROW(batch_norm_with(x, statistic, statistic, statistic, statistic, 1e-5F), Error);
  EXPECT_EQ(batch_norm(x, gain, gain, tensor({2}), 1e-5F, {}).variance.spec(), statistic.spec());
  EXPECT_THROW(batch_norm(x, gain, gain, tensor({5}), 1e-5F, {}), Error);
  EXPECT_THROW(batch_norm(x, gain, gain, tensor({2}), 1e-5F, [](Tensor own) { return own; }), Error);
}

TEST_F(RefusedCalls, BidirectionalAttentionTakesALengthForEachRowAndNoWindow) {
  const Tensor qkv = tensor({2, 5, 24});
  const HeadLayout layout{1, 1, 8};
  EXPECT_NO_THROW(bidirectional_attention(qkv, {.layout = layout}, {}, tensor({2}, DType::i32)));
  EXPECT_THROW(bidirectional_attention(qkv, {.layout = layout}, {}, tensor({2, 5}, DType::i32)), Error);
  EXPECT_THROW(bidirectional_attention(qkv, {.layout = layout}, {}, tensor({2})), Error);
  EXPECT_THROW(bidirectional_attention(qkv, {.layout = layout, .window = 2}, {}, {}), Error);
}

TEST(BidirectionalAttention, CountsTheFlopsOfAllScores) {
  const AttentionOptions options{.layout = {3, 1, 8}, .bidirectional = true};
  const Signature signature{.inputs = {{DType::f32, {2, 5, 40}}}};
  constexpr double kOneProduct = 2.0 * 2 * 3 * 5 * 5 * 8;
  EXPECT_EQ(Attention(options).flops(signature), 2 * kOneProduct);
  EXPECT_EQ(AttentionBackward(options).flops(signature), 5 * kOneProduct);
}

}  // namespace
}  // namespace lockstep::test
