#include <cstdlib>

#include <gmock/gmock.h>

#include <lockstep/core/settings/units.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/config.h>

#include "experiment/refusal.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using Texts = std::vector<std::string>;

constexpr const char* kMinimal = R"(output: runs/a
data: {train: a.h5}
train: {steps: 10, batch_size: 4}
)";

constexpr const char* kFull = R"(output: runs/demo
seed: 9223372036854775807
device: CUDA
precision: bf16
model: {model_type: llama, hidden_size: 384}
data:
  train: [a.h5, "b-*.h5"]
  eval: val.h5
  inputs: x
  targets: y
  mask: loss_mask
  seq_len: 0256
  shuffle: no
train: {steps: 1e5, batch_size: 32, micro_batch_size: 4, eval_every: 1_000, recompute: none, time_limit: 3h50m}
optimizer: {type: AdamW, lr: 1e-4, betas: [0.8, 0.95], eps: 1e-6, weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: wsd, warmup_steps: 100, min_lr: 3e-5, decay_steps: 900, cooldown_steps: 50}
parallel: {tensor: 2, pipeline: 1, zero: 0, sequence: false, bucket_size: 1.5MiB}
checkpoint: {every: 500, keep: 2}
faults: {timeout: 90, on_nonfinite: stop, max_skipped: 5, detect_anomaly: true}
cuda: {graphs: off, cudnn_dropout: on}
)";

Config read(const std::string& text, const Texts& overrides = {}) {
  return read_config(parse_yaml(text, "run.yaml", overrides));
}

std::string why_invalid(const std::string& text, const Texts& overrides = {}) {
  return refusal([&] { read(text, overrides); });
}

void expect_full(const Config& config) {
  EXPECT_EQ(config.output, "runs/demo");
  EXPECT_EQ(config.seed, (uint64_t{1} << 63) - 1);
  EXPECT_EQ(config.device, DeviceChoice::cuda);
  EXPECT_EQ(config.precision, DType::bf16);
  EXPECT_THAT(config.data.train, ElementsAre("a.h5", "b-*.h5"));
  EXPECT_THAT(config.data.eval, ElementsAre("val.h5"));
  EXPECT_EQ(config.data.inputs, "x");
  EXPECT_EQ(config.data.targets, "y");
  EXPECT_EQ(config.data.mask, "loss_mask");
  EXPECT_EQ(config.data.seq_len, 256);
  EXPECT_FALSE(config.data.shuffle);
  EXPECT_EQ(config.train.steps, 100000);
  EXPECT_EQ(config.train.batch_size, 32);
  EXPECT_EQ(config.train.micro_batch_size, 4);
  EXPECT_EQ(config.train.eval_every, 1000);
  EXPECT_EQ(config.train.time_limit, Seconds(3 * 3600 + 50 * 60));
  EXPECT_EQ(config.optimizer.lr, 0.0001);
  EXPECT_EQ(config.optimizer.groups[0].method.adam->beta1, 0.8);
  EXPECT_EQ(config.optimizer.groups[0].method.adam->beta2, 0.95);
  EXPECT_EQ(config.optimizer.groups[0].method.adam->epsilon, 1e-6F);
  EXPECT_EQ(config.optimizer.groups[0].weight_decay, 0.1F);
  EXPECT_EQ(config.optimizer.clip_norm, 1);
  EXPECT_EQ(config.schedule.type, Schedule::Type::warmup_stable_decay);
  EXPECT_EQ(config.schedule.warmup_steps, 100);
  EXPECT_EQ(config.schedule.min_lr, 3e-5);
  EXPECT_EQ(config.schedule.decay_steps, 900);
  EXPECT_EQ(config.schedule.cooldown_steps, 50);
  EXPECT_EQ(config.parallel.tensor, 2);
  EXPECT_EQ(config.parallel.bucket_bytes, 3 << 19);
  EXPECT_EQ(config.checkpoint.every, 500);
  EXPECT_EQ(config.checkpoint.keep, 2);
  EXPECT_EQ(config.faults.timeout, Seconds(90));
  EXPECT_EQ(config.faults.on_nonfinite, OnNonfinite::stop);
  EXPECT_EQ(config.faults.max_skipped, 5);
  EXPECT_TRUE(config.faults.detect_anomaly);
  EXPECT_FALSE(config.cuda.graphs);
  EXPECT_TRUE(config.cuda.cudnn_dropout);
}

TEST(Config, EveryKeyIsReadAndSurvivesTheResolvedFile) {
  const Config config = read(kFull);
  expect_full(config);
  const Config again = read(to_yaml(config.settings));
  expect_full(again);
  EXPECT_EQ(to_yaml(again.settings), to_yaml(config.settings));
  EXPECT_EQ(again.model.require<int64_t>("hidden_size"), 384);
}

TEST(Config, Defaults) {
  EXPECT_EQ(to_yaml(read(kMinimal).settings), R"(output: runs/a
seed: 0
device: auto
precision: auto
data:
  train: [a.h5]
  inputs: tokens
  shuffle: true
train:
  steps: 10
  batch_size: 4
  eval_every: 0
  recompute: none
optimizer:
  type: adamw
  betas: [0.9, 0.999]
  eps: 1.0e-08
  lr: 0.001
  weight_decay: 0.0
  clip_norm: 0.0
  state_precision: fp32
schedule:
  type: constant
  warmup_steps: 0
  min_lr: 0.0
parallel:
  tensor: 1
  pipeline: 1
  interleave: 1
  context: 1
  expert: 1
  zero: 0
  sequence: false
  offload: none
  bucket_size: "32MiB"
checkpoint:
  every: 0
  interval: "15m"
  keep: 3
faults:
  timeout: "10m"
  on_nonfinite: skip
  max_skipped: 20
  detect_anomaly: false
  on_spike: warn
cuda:
  graphs: true
  cudnn_dropout: false
  reserve: "2GiB"
)");
}

TEST(Config, ValuesResolvedLaterReachTheResolvedFile) {
  Config config = read(kMinimal, {"schedule.type=cosine"});
  config.resolve_decay_steps(10);
  config.resolve_micro_batch_size(2);
  EXPECT_EQ(config.schedule.decay_steps, 10);
  const Config extended = read(to_yaml(config.settings), {"train.steps=20"});
  EXPECT_EQ(extended.schedule.decay_steps, 10);
  EXPECT_EQ(extended.train.micro_batch_size, 2);
}

TEST(Config, AMergedBaseYieldsToItsOverride) {
  const Config config =
      read(kMinimal + std::string("base: &base {lr: 1, eps: 2}\noptimizer: {<<: *base, lr: 3}"));
  EXPECT_EQ(config.optimizer.lr, 3);
  EXPECT_EQ(config.optimizer.groups[0].method.adam->epsilon, 2);
}

TEST(Config, AnOverrideOfStepsOrEpochsReplacesTheOther) {
  const Config by_epochs = read(kMinimal, {"train.epochs=3"});
  EXPECT_EQ(by_epochs.train.epochs, 3);
  EXPECT_FALSE(by_epochs.train.steps);
  const Config by_steps = read(to_yaml(by_epochs.settings), {"train.steps=7"});
  EXPECT_EQ(by_steps.train.steps, 7);
  EXPECT_FALSE(by_steps.train.epochs);
  EXPECT_THAT(why_invalid("train:\n  steps: 1\n  epochs: 2\n"),
              AllOf(HasSubstr("train.steps and train.epochs exclude each other"), HasSubstr("line 2"),
                    HasSubstr("line 3")));
}

TEST(Config, AShortTrialOfALongRunIsAllowed) {
  EXPECT_EQ(read(kFull, {"train.steps=5"}).schedule.warmup_steps, 100);
  EXPECT_EQ(read(kFull, {"schedule.type=constant", "optimizer.lr=1e-6"}).optimizer.lr, 1e-6);
}

TEST(Config, ATildeIsTheHomeFolder) {
  setenv("HOME", "/home/someone", 1);
  const Config config = read(kMinimal, {"output=~/run", "data.train=~/a.h5"});
  EXPECT_EQ(config.output, "/home/someone/run");
  EXPECT_THAT(config.data.train, ElementsAre("/home/someone/a.h5"));
}

TEST(Config, BadValuesAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"output=null", "output is required, but run.yaml does not set it"},
      {"output=''", "output is '', but must not be empty"},
      {"seed=-1", "seed is -1, but must be at least 0"},
      {"seed=9223372036854775808", "seed is 9223372036854775808, but must be a whole number below 2^63"},
      {"device=gpu", "device is 'gpu', but must be one of auto, cpu, cuda"},
      {"precision=16", "precision is 16, but must be one of auto, fp32, bf16, fp16"},
      {"model=gpt2", "model is 'gpt2', but must be a mapping"},
      {"data.train=[]", "data.train is required"},
      {"data.eval=['']", "data.eval is [''], but a path must not be empty"},
      {"data.shuffle=maybe", "data.shuffle is 'maybe', but must be true or false"},
      {"train.steps=null", "train.steps is required, but run.yaml does not set it\nOr give train.epochs."},
      {"train.steps=1.5", "train.steps is 1.5, but must be a whole number\nfrom the command line"},
      {"train.steps=2,000", "train.steps is '2,000', but must be a whole number with no comma or point"},
      {"train.steps=2.000", "train.steps is 2.000, but must be a whole number with no comma or point"},
      {"train.batch_size=null", "train.batch_size is required"},
      {"train.batch_size=0", "train.batch_size is 0, but must be at least 1"},
      {"train.batch_size=1e10", "train.batch_size is 1e10, but must be at most 2147483647"},
      {"train.recompute=some", "train.recompute is 'some'"},
      {"train.time_limit=10:00",
       "train.time_limit is '10:00', but a time with colons is ambiguous: give units"},
      {"train.time_limit=soon", "train.time_limit is 'soon', but must be a duration, such as 90s"},
      {"optimizer.type=sdg", "optimizer.type is 'sdg', but must be one of adamw, adam, sgd"},
      {"optimizer.lr=.nan", "optimizer.lr is '.nan', but must be a finite number"},
      {"optimizer.lr=1e39", "optimizer.lr is 1e39, but must be at most 1e+38"},
      {"optimizer.lr=0,001",
       "optimizer.lr is '0,001', but must be a number with no comma: write decimals as 0.5"},
      {"optimizer.betas=0.9", "optimizer.betas is 0.9, but must be two numbers"},
      {"optimizer.betas=[0.9,1]", "optimizer.betas is [0.9, 1], but item 2 must be below 1"},
      {"optimizer.eps=0", "optimizer.eps is 0, but must be at least 1e-37"},
      {"schedule={type: cosine, min_lr: 1}",
       "schedule.min_lr is 1, but must be at most optimizer.lr, which is 0.001"},
      {"parallel.interleave=2", "parallel.interleave is 2, but it gives each stage of a pipeline several"},
      {"cuda.reserve=plenty", "cuda.reserve is 'plenty', but must be a size"},
      {"parallel.sequence=true", "parallel.sequence is 'true', but it shares tokens among the ranks"},
      {"parallel.bucket_size=32M", "parallel.bucket_size is '32M', but must be a size above 0"},
      {"checkpoint.keep=0", "checkpoint.keep is 0, but must be at least 1"},
      {"faults.timeout=0s", "faults.timeout is '0s', but must be longer than 0"}};
  for (const auto& [argument, message] : cases) {
    EXPECT_THAT(why_invalid(kMinimal, {argument}), StartsWith("config: " + message));
  }
}

TEST(Config, UnknownKeysSuggestTheNearestKnownOne) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"optimiser", "optimizer"},         {"lr", "optimizer.lr"},
      {"train.seq_len", "data.seq_len"},  {"optimizer.learning_rate", "optimizer.lr"},
      {"train.max_steps", "train.steps"}, {"train.Batch-Size", "train.batch_size"},
      {"data.tarin", "data.train"},       {"schedule.warmup", "schedule.warmup_steps"}};
  for (const auto& [key, nearest] : cases) {
    EXPECT_EQ(why_invalid(kMinimal, {key + "=1"}),
              fmt::format("config: unknown key {}\nfrom the command line\nDid you mean {}?", key, nearest));
  }
  EXPECT_THAT(why_invalid(kMinimal, {"checkpoint.colour=1"}),
              HasSubstr("The keys here are every, interval, keep, model_shard_size."));
  EXPECT_THAT(why_invalid("dataset: {train: a.h5}"), HasSubstr("line 1\nDid you mean data?"));
  EXPECT_THAT(why_invalid("optimizer.lr: 1"), HasSubstr("in a file, nest them"));
  EXPECT_THAT(why_invalid("optimizer: {lr:1}"), HasSubstr("with a colon and a space"));
  EXPECT_THAT(why_invalid("optimizer: {lr: 0,001}"), HasSubstr("write decimals as 0.5"));
}

TEST(Config, TheModelIsLeftToItsOwnReader) {
  const Config config = read(kMinimal, {"model.n_layer=2", "model.lr=1"});
  config.model.find<int64_t>("n_layer");
  EXPECT_THAT(refusal([&] { config.model.check_unknown(); }), HasSubstr("Did you mean optimizer.lr?"));
}

TEST(Units, Durations) {
  const std::vector<std::pair<std::string, double>> cases{
      {"90", 90}, {"90s", 90}, {"10 min", 600}, {"1.5H", 5400}, {"1d 2h3m4s", 93784}, {"500ms", 0.5}};
  for (const auto& [text, seconds] : cases) EXPECT_EQ(parse_duration(text), Seconds(seconds)) << text;
  for (const char* text : {"", "3h50", "1m1h", "1h1h", "h", "-5", "-5s", "1,5h", "10:00", "1-00"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
}

TEST(Units, Sizes) {
  EXPECT_EQ(parse_size("4096"), 4096);
  EXPECT_EQ(parse_size("80 GiB"), int64_t{80} << 30);
  EXPECT_EQ(parse_size("25mb"), 25'000'000);
  for (const char* text : {"", "32M", "-1", "1.5", "MiB", "1MiB2", "99999999TiB"})
    EXPECT_FALSE(parse_size(text)) << text;
}

}  // namespace
}  // namespace lockstep
