#include <lockstep/data/datasets/agreement.h>

#include "support.h"

namespace lockstep {
namespace {

using NameList = std::vector<std::string>;

TEST(AgreementTest, ColumnsAreMatchedByNameUnlessATableHadNoHeader) {
  const DataNeeds::Names model{{"a", "A", "c"}, "m"};
  EXPECT_EQ(match_columns({"C", "A", "a"}, "f", model), (Values{2, 1, 0}));
  EXPECT_EQ(match_columns({"2", "3", "4"}, "f", model), Values{});
  EXPECT_EQ(match_columns({"1", "2", "3"}, "f", {{"2", "3", "4"}, "m"}), Values{});
  EXPECT_EQ(match_columns({"410", "400"}, "f", {{"400", "410"}, "m"}), (Values{1, 0}));
  EXPECT_TRUE(fails(Category::data, {R"(f has the column "d", unlike m)"},
                    [&] { match_columns({"a", "c", "d"}, "f", model); }));
  EXPECT_TRUE(
      fails(Category::data, {R"(f lacks the column "A")"}, [&] { match_columns({"a", "c"}, "f", model); }));
}

TEST(AgreementTest, KnownNamesKeepTheirPlacesAmongNewOnes) {
  EXPECT_EQ(with_new_names({"cat", "dog", "emu"}, {"ant", "cat", "dog"}), (NameList{"cat", "dog", "ant"}));
  EXPECT_EQ(with_new_names({"x", "y"}, {"b", "a"}), (NameList{"b", "a"}));
}

}  // namespace
}  // namespace lockstep
