#include "recipes/token_files.hpp"

#include <ATen/ops/from_blob.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <span>
#include <stdexcept>
#include <system_error>
#include <variant>

namespace run::recipes {
namespace {

using Scalar = std::variant<std::monostate, int64_t, std::string_view>;

// The numbers and strings of a pickle, in their order. An empty string marks the start of each dictionary.
class Scalars {
 public:
  explicit Scalars(std::string_view pickle) : rest_(pickle) {
    while (read_operation()) {
    }
  }

  // Returns the scalars that follow the key, or none if it is missing.
  std::span<const Scalar> after(std::string_view key) const {
    const auto found = std::ranges::find(scalars_, Scalar(key));
    return {found == scalars_.end() ? found : found + 1, scalars_.end()};
  }

 private:
  // The names are those of Python's pickletools.
  bool read_operation() {
    switch (number(1)) {
      case '.':  // STOP
        return false;
      case 0x80:  // PROTO
        take(1);
        break;
      case 0x95:  // FRAME
        take(8);
        break;
      case '(':  // MARK
      case 's':  // SETITEM
      case 'u':  // SETITEMS
        break;
      case '}':  // EMPTY_DICT
        scalars_.emplace_back();
        break;
      case 'K':  // BININT1
        scalars_.emplace_back(number(1));
        break;
      case 'M':  // BININT2
        scalars_.emplace_back(number(2));
        break;
      case 'J':  // BININT
        scalars_.emplace_back(number(4));
        break;
      case 0x8c:  // SHORT_BINUNICODE
        scalars_.emplace_back(take(number(1)));
        break;
      case 'X':  // BINUNICODE
        scalars_.emplace_back(take(number(4)));
        break;
      case 0x94:  // MEMOIZE
        remember(std::ssize(memo_));
        break;
      case 'q':  // BINPUT
        remember(number(1));
        break;
      case 'r':  // LONG_BINPUT
        remember(number(4));
        break;
      case 'h':  // BINGET
        scalars_.push_back(memo_[number(1)]);
        break;
      case 'j':  // LONG_BINGET
        scalars_.push_back(memo_[number(4)]);
        break;
      default:
        throw std::runtime_error("it holds more than numbers, text and dictionaries");
    }
    return true;
  }

  std::string_view take(int64_t count) {
    if (count > std::ssize(rest_)) throw std::runtime_error("it is cut short");
    const std::string_view bytes = rest_.substr(0, static_cast<size_t>(count));
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  int64_t number(int64_t bytes) {
    int64_t value = 0;
    for (int shift = 0; const char byte : take(bytes))
      value |= int64_t{static_cast<unsigned char>(byte)} << (8 * shift++);
    return value;
  }

  void remember(int64_t place) { memo_[place] = scalars_.empty() ? Scalar() : scalars_.back(); }

  std::string_view rest_;
  std::vector<Scalar> scalars_;
  std::map<int64_t, Scalar> memo_;
};

bool is_one_character(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }) == 1;
}

}  // namespace

at::Tensor map_tokens(const std::filesystem::path& file) {
  const size_t size = std::filesystem::file_size(file);
  if (size == 0 || size % 2 != 0)
    throw std::runtime_error(file.string() + " has " + std::to_string(size) +
                             " bytes, which is no row of 16-bit tokens");
  const int fd = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  void* memory = fd < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
  const int code = errno;
  if (fd >= 0) close(fd);
  if (memory == MAP_FAILED)
    throw std::system_error(code, std::generic_category(), "cannot map " + file.string());
  madvise(memory, size, MADV_RANDOM);  // or each window would read megabytes around it
  return at::from_blob(
      memory, {static_cast<int64_t>(size / 2)}, [size](void* start) { munmap(start, size); }, at::kUInt16);
}

TokenMeta read_meta(std::string_view pickle) {
  const Scalars scalars(pickle);
  TokenMeta meta;
  if (const auto size = scalars.after("vocab_size");
      !size.empty() && std::holds_alternative<int64_t>(size[0]))
    meta.vocabulary = std::get<int64_t>(size[0]);
  if (meta.vocabulary && (*meta.vocabulary < 1 || *meta.vocabulary > 65536))
    throw std::runtime_error("its vocab_size does not fit 16-bit tokens");

  std::map<int64_t, std::string_view> texts;
  const auto items = scalars.after("itos");
  for (size_t i = 1; i + 1 < items.size(); i += 2) {
    const auto* token = std::get_if<int64_t>(&items[i]);
    const auto* text = std::get_if<std::string_view>(&items[i + 1]);
    if (token == nullptr || text == nullptr) break;
    texts[*token] = *text;
  }
  for (int64_t expected = 0; const auto& [token, text] : texts) {
    if (token != expected++ || !is_one_character(text)) return {meta.vocabulary};
    meta.characters += text;
  }
  return meta;
}

}  // namespace run::recipes
