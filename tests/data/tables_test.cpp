#include <random>

#include <gmock/gmock.h>

#include <lockstep/data/readers/csv_table.h>
#include <lockstep/data/readers/sentence_reader.h>

#include "support.h"

namespace lockstep {
namespace {

using TableTest = InTemporaryFolder;
using NumberRows = std::vector<std::vector<float>>;
using LabelledTexts = std::vector<std::pair<std::string, std::string>>;

const std::string kMark = "\xEF\xBB\xBF";

NumberRows numbers_in(const std::string& text, const CsvOptions& options = {}) {
  write_text("a.csv", text);
  InputStream input("a.csv");
  NumberRows rows;
  for (CsvTable table(input, options); table.next();) rows.push_back(table.features());
  return rows;
}

LabelledTexts sentences_in(const std::string& text, const CsvOptions& csv = {.label = "label"}) {
  write_text("a.csv", text);
  InputStream input("a.csv");
  const auto reader = SentenceReader::open(input, {.text = csv.label == "2" ? "1" : ""}, csv);
  LabelledTexts rows;
  for (SentenceReader::Fields values; reader->next(values);)
    rows.emplace_back(values[SentenceReader::kText], values[SentenceReader::kLabel]);
  return rows;
}

testing::AssertionResult numbers_fail(const std::string& text, std::initializer_list<std::string> parts,
                                      const CsvOptions& options = {}) {
  return fails(Category::data, parts, [&] { numbers_in(text, options); });
}

testing::AssertionResult sentences_fail(const std::string& text, std::initializer_list<std::string> parts,
                                        const CsvOptions& csv = {.label = "label"}) {
  return fails(Category::data, parts, [&] { sentences_in(text, csv); });
}

TEST_F(TableTest, ALineThatStartsLikeACommentIsKeptIfItBelongsToTheTable) {
  const NumberRows rooms{{3, 70}, {4, 95}};
  EXPECT_EQ(numbers_in("# of rooms,area\n3,70\n4,95\n", {.has_header = true}), rooms);
  EXPECT_EQ(numbers_in("# of rooms,area\n3,70\n4,95\n", {.label = "area"}), (NumberRows{{3}, {4}}));
  EXPECT_EQ(numbers_in("# of rooms\n3\n4\n", {.has_header = true}), (NumberRows{{3}, {4}}));
  EXPECT_EQ(numbers_in("# 1,3,70\n# 2,4,95\n", {.ignored = {"1"}}), rooms);
  EXPECT_EQ(sentences_in("# 1 fan here,pos\n# 2 fan,neg\nfine,pos\n", {.label = "2"}),
            (LabelledTexts{{"# 1 fan here", "pos"}, {"# 2 fan", "neg"}, {"fine", "pos"}}));
  EXPECT_EQ(sentences_in("# id,text,label\n1,a,pos\n"), (LabelledTexts{{"a", "pos"}}));
}

TEST_F(TableTest, CommentsAboveTheTableAreSkipped) {
  const NumberRows rooms{{3, 70}, {4, 95}};
  for (const std::string above : {"# Flats\n\n", "# By Ann, in May\n# Sold, mostly\n",
                                  "# seed, 42\nrooms,area\n", "# A lone \"quote\n"})
    EXPECT_EQ(numbers_in(above + "3,70\n4,95\n"), rooms) << above;
  EXPECT_EQ(numbers_in("# By Ann, in May\n3,70\n4,95\n", {.has_header = false}), rooms);
  EXPECT_EQ(numbers_in("# 2027\n3 70\n4 95\n"), rooms);
  EXPECT_EQ(sentences_in("# By Ann, in May\ntext,label\na,pos\n"), (LabelledTexts{{"a", "pos"}}));
}

TEST_F(TableTest, StrayQuotesJoinNoRows) {
  const std::string at_the_end = "text,label\na,pos\n\"b,neg\nc,pos\nd 12\",neg\ne,pos\n";
  EXPECT_TRUE(sentences_fail(at_the_end, {"a.csv, line 3", "line 5", "--no-quoting"}));
  EXPECT_EQ(sentences_in(at_the_end, {.label = "label", .has_quotes = true})[1].first, "b,neg\nc,pos\nd 12");
  EXPECT_TRUE(sentences_fail("text,label\n\"b,neg\nc,pos\n\"d,neg\n", {"line 2", "after its closing quote"}));
  EXPECT_TRUE(sentences_fail("label, text\r\nneg, \"b\r\n\r\npos, c\"\r\n", {"line 2", "line 4"}));
  EXPECT_TRUE(sentences_fail("text,label\n\"Hi\" she said,pos\n", {"line 2", "after its closing quote"}));
  EXPECT_TRUE(sentences_fail("text,label\n\"a \\\"b\\\" c\",pos\n", {"line 2", "\"\""}));
  EXPECT_TRUE(numbers_fail("note,x\n\"a,1\nb\",2\n", {"line 2", "line 3"}, {.ignored = {"note"}}));
}

TEST_F(TableTest, QuotedProseKeepsItsLinesAndAQuoteInsideAFieldIsALetter) {
  EXPECT_EQ(sentences_in("text,label\n\"Well, no\r\nNever\",neg\n\"a \"\"b\"\"\nc\",pos\n"),
            (LabelledTexts{{"Well, no\r\nNever", "neg"}, {"a \"b\"\nc", "pos"}}));
  EXPECT_EQ(sentences_in("a 5\" disk;neg\nb;pos\n", {.label = "2"}),
            (LabelledTexts{{"a 5\" disk", "neg"}, {"b", "pos"}}));
  EXPECT_EQ(sentences_in("good; cheap,pos\nb,neg\n", {.label = "2"}),
            (LabelledTexts{{"good; cheap", "pos"}, {"b", "neg"}}));
}

TEST_F(TableTest, RandomTextsComeBackFromTheirQuotedForm) {
  std::mt19937 random(1);
  const std::array<std::string, 8> pieces{"a", ",", "\"", "\n", "\r\n", "# ", ";", "é"};
  for (int trial = 0; trial < 200; ++trial) {
    LabelledTexts rows;
    std::string file = "text,label\n";
    while (rows.size() < 3) {
      std::string text;
      file += '"';
      for (size_t count = random() % 6; count > 0; --count) {
        const std::string& piece = pieces[random() % pieces.size()];
        text += piece;
        file += piece == "\"" ? "\"\"" : piece;
      }
      file += "z\",pos\n";
      rows.emplace_back(text + "z", "pos");
    }
    EXPECT_EQ(sentences_in(file, {.label = "label", .has_quotes = true}), rows) << file;
  }
}

TEST_F(TableTest, JoinedFilesGiveTheRowsOfBoth) {
  const LabelledTexts both{{"a", "pos"}, {"b", "neg"}};
  EXPECT_EQ(sentences_in("text,label\na,pos\ntext,label\nb,neg\n"), both);
  EXPECT_EQ(sentences_in(kMark + "text,label\r\na,pos\r\n" + kMark + "\"Text\",\"Label\"\r\nb,neg\r\n"),
            both);
  EXPECT_EQ(sentences_in(kMark + "a,pos\n" + kMark + "b,neg\n", {.label = "2"}), both);
  EXPECT_EQ(numbers_in(",x,y\n0,1,2\n,x,y\n0,3,4\n"), (NumberRows{{1, 2}, {3, 4}}));
  EXPECT_TRUE(sentences_fail("text,label\na,pos\nlabel,text\nneg,b\n", {"line 3", "another order"}));
  EXPECT_TRUE(sentences_fail("text\na\ntext\nb\n", {"line 3", "the header again"}, {}));
  EXPECT_TRUE(numbers_fail("0,1\n5,6\n0,1\n7,8\n", {"line 3", "the header again"}, {.has_header = true}));
}

TEST_F(TableTest, AHeaderDoesNotBecomeAClassWhenColumnsAreNumbered) {
  EXPECT_TRUE(
      sentences_fail("Review,Sentiment\na,pos\n", {"line 1", "--header or --no-header"}, {.label = "2"}));
  EXPECT_EQ(sentences_in("review,pos\na,neg\n", {.label = "2", .has_header = false}).size(), 2);
}

TEST_F(TableTest, ADecimalCommaIsNoDelimiter) {
  const CsvOptions comma{.decimal_comma = true};
  for (const std::string text :
       {"1,5\n-2,25\n", "x\n1,5\n-2,25\n", "Length, cm\n1,5\n-2,25\n", "\"1,5\"\n\"-2,25\"\n"})
    EXPECT_EQ(numbers_in(text, comma), (NumberRows{{1.5}, {-2.25}})) << text;
  EXPECT_EQ(numbers_in("x,y\n1,5\n\"2,5\",3\n", comma), (NumberRows{{1, 5}, {2.5, 3}}));
  EXPECT_EQ(numbers_in("1,5", comma), (NumberRows{{1.5}}));
  for (const std::string text :
       {"1,5 2\n3 4,5\n", "x,y\n\"1,5\",2\n3,\"4,5\"\n", "1,5\t2\n3\t4,5\n", "1,5|2\n3|4,5\n"})
    EXPECT_EQ(numbers_in(text, comma), (NumberRows{{1.5, 2}, {3, 4.5}})) << text;
  EXPECT_TRUE(numbers_fail("x\n1,5\n", {"line 2", "--decimal-comma"}));
}

TEST_F(TableTest, SpacesPartColumnsUnderAHeaderToo) {
  const NumberRows rows{{1.5, 2}, {-3, 4}};
  EXPECT_EQ(numbers_in("x y\n1.5 2\n-3 4\n"), rows);
  EXPECT_EQ(numbers_in("  \"x 1\"   y  kind\n  1.5   2  rose \n   -3   4  iris\n", {.label = "kind"}), rows);
  EXPECT_EQ(numbers_in("1.5 2 rose\n-3 4 iris\n", {.label = "-1"}), rows);
  EXPECT_EQ(numbers_in("Sepal length\n1.5\n-3\n"), (NumberRows{{1.5}, {-3}}));
}

TEST_F(TableTest, OnlyAnIndexOrABlankColumnIsLeftOutForHavingNoName) {
  EXPECT_EQ(numbers_in(",Unnamed: 0.1,Unnamed: 0,x,,y\n0,0,0,1,,2\n"), (NumberRows{{1, 2}}));
  EXPECT_TRUE(numbers_fail("x,,y\n1,7,2\n", {"line 2", "column 2", "no name"}));
}

TEST_F(TableTest, AColumnIsFoundInEitherUnicodeForm) {
  EXPECT_EQ(numbers_in("x,Cafe\u0301\n1,2\n", {.label = "caf\u00e9"}), (NumberRows{{1}}));
}

}  // namespace
}  // namespace lockstep
