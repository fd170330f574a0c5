// What has been found in manifests whose checksum is right, and in model.cbor.

#include <algorithm>

#include <gtest/gtest.h>

#include "targets.h"

namespace lockstep {
namespace {

FuzzTarget target_named(const std::string& name) {
  const std::vector<FuzzTarget> targets = train_targets();
  return *std::ranges::find(targets, name, &FuzzTarget::name);
}

bool accepts_manifest_with(std::string_view original, std::string_view replacement) {
  const FuzzTarget target = target_named("manifest");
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

TEST(ModelMetadataFindings, DeepNestingIsRefused) {
  for (const char opening : {'\x81', '\x9F', '\x7F'})
    EXPECT_FALSE(target_named("model_cbor").accepts(std::string(1 << 20, opening)));
}

TEST(ModelMetadataFindings, TheSeedMayNotBeAFloat) {
  const FuzzTarget target = target_named("model_cbor");
  std::string bytes = target.valid[0];
  EXPECT_FALSE(target.accepts(bytes.replace(bytes.find("seed") + 4, 2, "\xFB\x7E")));
}

}  // namespace
}  // namespace lockstep
