#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include <gtest/gtest.h>

#include <lockstep/core/base/dtype.h>

namespace lockstep::test {
namespace {

// tests/reference/make_fp8.py writes the table.
TEST(Fp8, RoundsEveryBf16NumberAsPyTorchDoes) {
  std::ifstream table(LOCKSTEP_FP8_TABLE);
  for (const DType dtype : {DType::e4m3, DType::e5m2}) {
    std::string line;
    std::getline(table, line);
    std::istringstream words(line);
    const std::vector<int> starts(std::istream_iterator<int>(words >> std::hex), {});
    ASSERT_GT(starts.size(), 120U);
    for (int bits = 0; bits <= 0x7F80; ++bits) {
      const auto wanted = std::ranges::upper_bound(starts, bits) - starts.begin() - 1;
      for (const int sign : {0, 0x80}) {
        const auto number = static_cast<uint16_t>(bits | sign << 8);
        uint8_t code = 0;
        convert(&number, DType::bf16, &code, dtype, 1);
        ASSERT_EQ(code, wanted | sign) << name_of(dtype) << " of " << std::hex << number;
      }
    }
  }
}

TEST(Fp8, WidensToWhatRoundsBackAndKeepsNans) {
  for (const auto& [dtype, largest] : {std::pair(DType::e4m3, 448.0F), std::pair(DType::e5m2, 57344.0F)}) {
    float highest = 0;
    for (int bits = 0; bits < 256; ++bits) {
      const auto code = static_cast<uint8_t>(bits);
      float value = 0;
      uint8_t back = 0;
      convert(&code, dtype, &value, DType::f32, 1);
      convert(&value, DType::f32, &back, dtype, 1);
      if (std::isinf(value)) continue;
      EXPECT_EQ(back, std::isnan(value) ? 0x7F : code);
      highest = std::fmax(highest, value);
    }
    EXPECT_EQ(highest, largest);
  }
}

}  // namespace
}  // namespace lockstep::test
