#include "recipes/idx.hpp"

#include <ATen/ops/from_blob.h>
#include <zlib.h>

#include <memory>
#include <stdexcept>
#include <system_error>

namespace run::recipes {
namespace {

using Bytes = std::vector<uint8_t>;

class File {
 public:
  explicit File(const std::filesystem::path& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  }

  // Returns fewer bytes only at the end of the file. The buffer grows as data arrives, since `count` comes
  // from the file's header and may be wrong.
  Bytes read(size_t count) {
    Bytes bytes;
    while (bytes.size() < count) {
      const size_t before = bytes.size();
      bytes.resize(before + std::min(count - before, size_t{1} << 20));
      const int got =
          gzread(file_.get(), bytes.data() + before, static_cast<unsigned>(bytes.size() - before));
      int code = Z_OK;
      gzerror(file_.get(), &code);
      if (got < 0 || code != Z_OK) reject(code == Z_BUF_ERROR ? "it is cut short" : "it cannot be unpacked");
      bytes.resize(before + static_cast<size_t>(got));
      if (got == 0) break;
    }
    return bytes;
  }

  Bytes read_all_of(size_t count) {
    Bytes bytes = read(count);
    if (bytes.size() < count) reject("it is cut short");
    return bytes;
  }

  [[noreturn]] void reject(const std::string& problem) const {
    throw std::runtime_error(path_.string() + " is not a valid IDX file: " + problem);
  }

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

at::Tensor read_idx(const std::filesystem::path& path) {
  constexpr uint8_t kUnsignedByte = 0x08;
  File file(path);
  const Bytes magic = file.read_all_of(4);
  if (magic[0] != 0 || magic[1] != 0 || magic[3] == 0 || magic[3] > 4)
    file.reject("it does not start as one");
  if (magic[2] != kUnsignedByte) file.reject("its values are not unsigned bytes");
  std::vector<int64_t> shape(magic[3]);
  size_t size = 1;
  for (int64_t& extent : shape) {
    for (const uint8_t byte : file.read_all_of(4)) extent = (extent << 8) | byte;
    if (extent == 0) file.reject("it is empty");
    if (__builtin_mul_overflow(size, extent, &size)) file.reject("it is cut short");
  }
  const auto values = std::make_shared<Bytes>(file.read_all_of(size));
  if (!file.read(1).empty()) file.reject("it is longer than its header says");
  return at::from_blob(values->data(), shape, [values](void* /*data*/) {}, at::kByte);
}

}  // namespace run::recipes
