// What fuzzing has found in manifests whose checksum is right.

#include <algorithm>

#include <gtest/gtest.h>

#include "targets.h"

namespace lockstep {
namespace {

bool accepts_manifest_with(std::string_view original, std::string_view replacement) {
  const std::vector<FuzzTarget> targets = train_targets();
  const FuzzTarget& target = *std::ranges::find(targets, "manifest", &FuzzTarget::name);
  std::string text = target.valid[0];
  return target.accepts(text.replace(text.find(original), original.size(), replacement));
}

TEST(ManifestFindings, AShardsChecksumMustBeA64BitNumber) {
  EXPECT_TRUE(accepts_manifest_with("5f15b943002716c8", "ffffffffffffffff"));
  EXPECT_FALSE(accepts_manifest_with("5f15b943002716c8", "10000000000000000"));
  EXPECT_FALSE(accepts_manifest_with("5f15b943002716c8", "x"));
}

TEST(ManifestFindings, OnlyTheLossAndItsScaleMayBeFloats) {
  EXPECT_TRUE(accepts_manifest_with("2.5", "1e30"));
  EXPECT_TRUE(accepts_manifest_with("65536.0", "0.5"));
  for (const char* count : {"150", "123", "352469155", "11080"}) {
    EXPECT_FALSE(accepts_manifest_with(count, "1e30")) << count;
  }
}

}  // namespace
}  // namespace lockstep
