#include <cmath>

#include <gmock/gmock.h>

#include <lockstep/core/settings/notes.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/train/checkpoint/store.h>

namespace lockstep {
namespace {

TEST(ResumeRules, AKeyThatSaysNothingIsRefusedUnlessItIsNewAndHasItsDefault) {
  const Settings settings = parse_yaml("", "", {});
  const Settings train = settings.section("train");
  train.get<int64_t>(about("novel", "Nobody has thought about resuming"), 1);
  train.get<int64_t>(may_change("free", "It changes no result"), 1);
  train.get<int64_t>(may_change_with_notice("rate", "It changes the steps to come"), 1);
  const auto changes = [&](const std::map<std::string, std::string>& before, const std::string& key,
                           const std::string& value) {
    return check_same_run({before}, {{{key, value}}}, settings.notes(), "step-1");
  };
  EXPECT_THROW(changes({{"train.novel", "1"}}, "train.novel", "2"), Error);
  EXPECT_THROW(changes({}, "train.novel", "2"), Error);
  EXPECT_THAT(changes({}, "train.novel", "1"), testing::IsEmpty());
  EXPECT_THAT(changes({{"train.free", "1"}}, "train.free", "2"), testing::IsEmpty());
  EXPECT_THAT(changes({{"train.rate", "1"}}, "train.rate", "2"),
              testing::ElementsAre("train.rate was 1 and is now 2"));
}

TEST(Retention, KeepsTheNewestAndTheBestOnEachEvaluationData) {
  const std::map<int64_t, Retention::Entry> checkpoints{{1, {.keep = 100}},
                                                        {2, {.keep = 1, .eval_data = 7, .eval_loss = 0.5}},
                                                        {3, {.keep = 1, .eval_data = 7, .eval_loss = 0.9}},
                                                        {4, {.keep = 1, .eval_data = 8, .eval_loss = 2}},
                                                        {5, {.keep = 1, .eval_data = 8, .eval_loss = NAN}},
                                                        {6, {.keep = 1}},
                                                        {7, {.keep = 1, .is_interim = true}},
                                                        {8, {.keep = 1, .is_interim = true}}};
  EXPECT_THAT(Retention::expired(checkpoints, 1), testing::UnorderedElementsAre(3, 5, 7));
  EXPECT_THAT(Retention::expired(checkpoints, 2), testing::UnorderedElementsAre(3, 7));
}

}  // namespace
}  // namespace lockstep
