#include "recipes/text.hpp"

#include <gtest/gtest.h>

namespace run::recipes {
namespace {

TEST(Text, HasATokenForEachCharacter) {
  const Text text("aé語😀a\n");
  EXPECT_EQ(text.tokens().size(0), 6);
  EXPECT_EQ(text.vocabulary_json(), "[10,97,233,35486,128512]");
  EXPECT_EQ(text.decode(text.tokens()), "aé語😀a\n");
}

TEST(Text, TakesAnyBytesAndPrintsThemSafely) {
  const Text text("\xff\xc0\x80\x1bx\xe2\x82");
  EXPECT_EQ(text.vocabulary_size(), 7);
  EXPECT_EQ(text.decode(text.tokens()), "\ufffd\ufffd\ufffd\ufffdx\ufffd\ufffd");
}

TEST(Text, MayHaveMoreCharactersThanAByteCounts) {
  std::string bytes;
  for (int code = 0x100; code < 0x300; ++code)
    bytes += {static_cast<char>(0xc0 | (code >> 6)), static_cast<char>(0x80 | (code & 0x3f))};
  const Text text(bytes);
  EXPECT_EQ(text.vocabulary_size(), 512);
  EXPECT_EQ(text.decode(text.tokens()), bytes);
}

TEST(Windows, PredictTheNextToken) {
  const Windows windows(at::arange(10), 3, 3, 10);
  ASSERT_EQ(windows.size(), 3);
  const Batch batch = windows.get(std::vector<int64_t>{2});
  EXPECT_TRUE(batch.input[0].equal(at::arange(6, 9)));
  EXPECT_TRUE(batch.target[0].equal(at::arange(7, 10)));
}

}  // namespace
}  // namespace run::recipes
