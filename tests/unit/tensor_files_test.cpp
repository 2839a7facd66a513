#include <sys/stat.h>

#include <bit>

#include "checkpoint/receipts.hpp"
#include "checkpoint/seal.hpp"
#include "property.hpp"
#include "store/safetensors.hpp"
#include "support.hpp"

namespace run::store {
namespace {

fs::path sample_file(const TempDir& dir) {
  const SafetensorsLayout layout =
      lay_out_safetensors({{"bytes", {"U8", {3}}}, {"floats", {"F32", {1, 2}}}}, {{"k", "v"}});
  return dir.write("t", layout.head + "12345678" + "abc");
}

std::string problem_with(const std::string& header, const std::string& data) {
  const TempDir dir;
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return error_of<Error>(
      [&] { SafetensorsReader{dir.write("t", std::string(length.begin(), length.end()) + header + data)}; });
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& type = "U8") {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, type, shape, offsets);
}

TEST(Safetensors, ReadsWhatWasWritten) {
  const TempDir dir;
  const SafetensorsReader reader(sample_file(dir));
  std::string buffer(3, ' ');
  reader.read("bytes", buffer);
  EXPECT_EQ(buffer, "abc");
  EXPECT_EQ(reader.tensors().at("floats"), (TensorInfo{"F32", {1, 2}}));
  EXPECT_EQ(reader.metadata().at("k"), "v");
}

TEST(Safetensors, AFileCutAnywhereIsRefused) {
  const TempDir dir;
  const fs::path path = sample_file(dir);
  for (uintmax_t size = fs::file_size(path); size-- > 0;) {
    fs::resize_file(path, size);
    EXPECT_THROW(SafetensorsReader{path}, Error) << size;
  }
}

TEST(Safetensors, AChangedHeaderIsRefusedOrStaysInsideTheFile) {
  const TempDir dir;
  const std::string valid = read_file(sample_file(dir));
  check_property([&] {
    std::string bytes = valid;
    bytes[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, bytes.size()))] =
        *rc::gen::elementOf(std::string("019-.e[]{}\",\xff"));
    std::optional<SafetensorsReader> reader;
    error_of<Error>([&] { reader.emplace(dir.write("t", bytes)); });
    if (!reader) return;
    for (const auto& [name, info] : reader->tensors()) {
      for (const int64_t extent : info.shape) RC_ASSERT(extent >= 0 && extent <= 11);
    }
  });
}

TEST(Safetensors, AHostileHeaderIsRefusedWithItsReason) {
  const std::string a = entry("a", "[4]", "[0,4]");
  const std::vector<std::pair<std::string, std::string>> cases{
      {a, "nothing was thrown"},
      {entry("a", "[4611686018427387904,4]", "[0,4]"), "does not fit its type and shape"},
      {entry("a", "[1099511627776]", "[0,1099511627776]"), "outside the file"},
      {entry("a", "[-4]", "[0,4]"), "is malformed"},
      {entry("a", "[18446744073709551615]", "[0,4]"), "is malformed"},
      {entry("a", "[4]", "[4,0]"), "is malformed"},
      {entry("a", "4", "[0,4]"), "is malformed"},
      {entry("a", std::string(100'000, '['), "[0,4]"), "is malformed"},
      {entry("\\u001b[2J", "[4]", "[0,4]", "F128"), "\\u001b[2J has the unknown type 'F128'"},
      {a + "," + entry("b", "[4]", "[0,4]"), "overlap"},
      {a + "," + a, "two tensors named a"},
      {entry("a", "[2]", "[2,4]"), "belong to no tensor"},
      {a + R"(,"__metadata__":{"k":1})", "is malformed"}};
  for (const auto& [entries, reason] : cases)
    EXPECT_THAT(problem_with("{" + entries + "}", "abcd"), HasSubstr(reason));
}

TEST(Safetensors, OtherKindsOfFileAreNamed) {
  const TempDir dir;
  const auto problem = [](const fs::path& path) { return error_of<Error>([&] { SafetensorsReader{path}; }); };
  EXPECT_THAT(problem(dir.write("zip", "PK\3\4\1\1\1\1 and so on")), HasSubstr("torch.save"));
  EXPECT_THAT(problem(dir.write("lfs", "version 1 of a pointer")), HasSubstr("Git LFS"));
  mkfifo((dir.path() / "pipe").c_str(), 0600);
  EXPECT_THAT(problem(dir.path() / "pipe"), HasSubstr("not a regular file"));
}

TEST(Parts, CoverAFileOnceAndMeetAtWholeBlocks) {
  check_property([](uint32_t size, uint8_t more_ranks, uint8_t more_writers) {
    const int ranks = more_ranks + 1;
    uint64_t covered = 0;
    int writing = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const ByteRange range = checkpoint::range_of_rank(size, rank, ranks, more_writers + 1);
      RC_ASSERT(std::exchange(covered, range.end) == range.begin);
      RC_ASSERT(range.end == size || range.end % (1 << 20) == 0);
      writing += range.size() > 0 ? 1 : 0;
    }
    RC_ASSERT(covered == size && writing <= more_writers + 1);
  });
}

TEST(Parts, AreEvenAndSpreadOverTheRanks) {
  constexpr uint64_t kPart = 100 << 20;
  for (int rank = 0; rank < 16; ++rank)
    EXPECT_EQ(checkpoint::range_of_rank(4 * kPart, rank, 16, 4).size(), rank % 4 == 0 ? kPart : 0);
}

TEST(Parts, ThatTheFileSystemHasLostAreFound) {
  const auto check = [](const std::function<void(const fs::path&)>& spoil) {
    const TempDir dir;
    checkpoint::write_part(dir.path() / "f", 6, 3, "def");
    checkpoint::write_part(dir.path() / "f", 6, 0, "abc");
    spoil(dir.path());
    return error_of<Error>([&] {
      checkpoint::seal(dir.path(), /*has_receipts=*/true, checkpoint::hash_here);
      EXPECT_THAT(list_dir(dir.path()), ElementsAre("f"));
      EXPECT_EQ(read_file(dir.path() / "f"), "abcdef");
    });
  };
  EXPECT_EQ(check([](const fs::path& /*dir*/) {}), "(nothing was thrown)");
  EXPECT_THAT(check([](const fs::path& dir) { fs::resize_file(dir / "f", 3); }),
              HasSubstr("checkpoint.writers=1"));
  EXPECT_THAT(check([](const fs::path& dir) { replace_file(dir / "f", "abcdeg"); }),
              HasSubstr("does not hold all"));
  EXPECT_THAT(check([](const fs::path& dir) { fs::remove(dir / ".receipt-f-3"); }),
              HasSubstr("does not hold all"));
}

}  // namespace
}  // namespace run::store
