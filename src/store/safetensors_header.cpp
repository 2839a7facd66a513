#include "store/safetensors_header.hpp"

#include <rapidjson/istreamwrapper.h>

#include <istream>
#include <streambuf>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/json_parser.hpp"

namespace run::store {
namespace {

constexpr size_t kMaxEntries = 250'000;
constexpr size_t kMaxNumbers = 2'000'000;  // in all shapes together

// Gives the parser the header as a stream. It is read in chunks, so a huge header takes no extra memory.
// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-*): RapidJSON names the methods.
class ChunkedInput : public std::streambuf {
 public:
  explicit ChunkedInput(std::function<std::string()> read_chunk) : read_chunk_(std::move(read_chunk)) {}

 private:
  int_type underflow() override {
    chunk_ = read_chunk_();
    setg(chunk_.data(), chunk_.data(), chunk_.data() + chunk_.size());
    return chunk_.empty() ? traits_type::eof() : traits_type::to_int_type(chunk_.front());
  }

  std::function<std::string()> read_chunk_;
  std::string chunk_;
};

// {"NAME": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, "__metadata__": {"KEY": "text"}}
class Parser : public JsonHandler<Parser> {
 public:
  SafetensorsHeader header;

  bool StartObject() { return expect(++depth_ <= kInEntry); }
  bool EndObject(size_t /*size*/) {
    if (depth_-- == kInEntry && !in_metadata()) add_tensor();
    return true;
  }
  bool StartArray() {
    has_shape_ |= field_ == "shape";
    return expect(depth_++ == kInEntry && !in_metadata());
  }
  bool EndArray(size_t /*size*/) { return --depth_ == kInEntry; }

  bool Key(const char* text, size_t size, bool /*copy*/) {
    if ((depth_ == kInTable || in_metadata()) && ++entries_ > kMaxEntries)
      throw Error("its header has over " + std::to_string(kMaxEntries) + " entries");
    (depth_ == kInTable ? name_ : field_).assign(text, size);
    return true;
  }
  bool String(const char* text, size_t size, bool /*copy*/) {
    if (depth_ != kInEntry) return Default();
    if (in_metadata() || field_ == "dtype")
      (in_metadata() ? header.metadata[field_] : info_.dtype).assign(text, size);
    return true;
  }
  bool RawNumber(const char* text, size_t size, bool /*copy*/) {
    if (depth_ != kInList || !is_known_field()) return Default();
    const auto value = parse_count({text, size});
    (field_ == "shape" ? info_.shape : offsets_).push_back(value.value_or(0));
    return expect(value && ++numbers_ <= kMaxNumbers);
  }
  bool Null() const { return (depth_ == kInTable && in_metadata()) || Default(); }
  // A tensor may have fields that we do not know.
  bool Default() const { return expect(depth_ >= kInEntry && !in_metadata() && !is_known_field()); }
  // NOLINTEND(readability-identifier-naming, bugprone-derived-*)

 private:
  static constexpr int kInTable = 1;
  static constexpr int kInEntry = 2;
  static constexpr int kInList = 3;

  bool in_metadata() const { return name_ == kSafetensorsMetadata; }
  bool is_known_field() const { return field_ == "dtype" || field_ == "shape" || field_ == "data_offsets"; }

  bool expect(bool holds) const {
    if (holds) return true;
    throw Error(name_.empty() ? "its header is not a table of tensors"
                              : "the entry of " + shown_name(name_) + " is malformed");
  }

  void add_tensor() {
    expect(std::exchange(has_shape_, false) && offsets_.size() == 2 && offsets_[0] <= offsets_[1]);
    header.ranges[name_] = {static_cast<uint64_t>(offsets_[0]), static_cast<uint64_t>(offsets_[1])};
    offsets_.clear();
    if (!header.tensors.emplace(name_, std::exchange(info_, {})).second)
      throw Error("it has two tensors named " + shown_name(name_));
  }

  int depth_ = 0;
  size_t entries_ = 0;
  size_t numbers_ = 0;
  std::string name_;
  std::string field_;
  TensorInfo info_;
  bool has_shape_ = false;
  std::vector<int64_t> offsets_;
};

}  // namespace

SafetensorsHeader parse_safetensors_header(const std::function<std::string()>& read_chunk) {
  ChunkedInput chunks(read_chunk);
  std::istream stream(&chunks);
  stream.exceptions(std::ios::badbit);  // rethrows any exception from `read_chunk`
  rapidjson::IStreamWrapper input(stream);
  Parser parser;
  if (!parse_json_tokens(input, parser)) throw Error("its header is not JSON");
  return std::move(parser.header);
}

std::string shown_name(const std::string& name) {
  constexpr size_t kLongest = 120;
  const std::string quoted = to_line(name.substr(0, kLongest));
  return printable(quoted.substr(1, quoted.size() - 2)) + (name.size() > kLongest ? "..." : "");
}

}  // namespace run::store
