#include "store/safetensors_header.hpp"

#include <istream>
#include <streambuf>

#include "base/error.hpp"
#include "base/json.hpp"

namespace run::store {
namespace {

constexpr size_t kMaxEntries = 250'000;
constexpr size_t kMaxNumbers = 2'000'000;  // in all shapes together

class Pieces : public std::streambuf {
 public:
  explicit Pieces(std::function<std::string()> more) : more_(std::move(more)) {}

 private:
  int_type underflow() override {
    piece_ = more_();
    setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
    return piece_.empty() ? traits_type::eof() : traits_type::to_int_type(piece_.front());
  }

  std::function<std::string()> more_;
  std::string piece_;
};

// {"NAME": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, "__metadata__": {"KEY": "text"}}
class Parser : public nlohmann::json_sax<nlohmann::json> {
 public:
  SafetensorsHeader header;

  bool start_object(size_t /*size*/) override { return expect(++depth_ <= kInEntry); }
  bool end_object() override {
    if (depth_-- == kInEntry && !in_metadata()) add_tensor();
    return true;
  }
  bool start_array(size_t /*size*/) override {
    has_shape_ |= field_ == "shape";
    return expect(depth_++ == kInEntry && !in_metadata());
  }
  bool end_array() override { return --depth_ == kInEntry; }

  bool key(std::string& text) override {
    if ((depth_ == kInTable || in_metadata()) && ++entries_ > kMaxEntries)
      throw Error("its header has over " + std::to_string(kMaxEntries) + " entries");
    (depth_ == kInTable ? name_ : field_) = std::move(text);
    return true;
  }
  bool string(std::string& text) override {
    if (depth_ != kInEntry) return other();
    if (in_metadata()) {
      header.metadata[field_] = std::move(text);
    } else if (field_ == "dtype") {
      info_.dtype = std::move(text);
    }
    return true;
  }
  bool number_unsigned(uint64_t value) override {
    if (depth_ != kInList || !is_known_field()) return other();
    expect(value <= INT64_MAX && ++numbers_ <= kMaxNumbers);
    (field_ == "shape" ? info_.shape : offsets_).push_back(static_cast<int64_t>(value));
    return true;
  }
  bool null() override { return (depth_ == kInTable && in_metadata()) || other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(int64_t /*value*/) override { return other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other(); }
  bool binary(binary_t& /*value*/) override { return other(); }
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw Error("its header is not JSON");
  }

 private:
  static constexpr int kInTable = 1;
  static constexpr int kInEntry = 2;
  static constexpr int kInList = 3;

  bool in_metadata() const { return name_ == kSafetensorsMetadata; }
  bool is_known_field() const { return field_ == "dtype" || field_ == "shape" || field_ == "data_offsets"; }

  // A tensor may have fields that we do not know.
  bool other() const { return expect(depth_ >= kInEntry && !in_metadata() && !is_known_field()); }

  bool expect(bool holds) const {
    if (holds) return true;
    throw Error(name_.empty() ? "its header is not a table of tensors"
                              : "the entry of " + shown_name(name_) + " is not as the format has it");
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

SafetensorsHeader parse_safetensors_header(const std::function<std::string()>& more) {
  Pieces pieces(more);
  std::istream stream(&pieces);
  Parser parser;
  nlohmann::json::sax_parse(stream, &parser);
  return std::move(parser.header);
}

std::string shown_name(const std::string& name) {
  constexpr size_t kLongest = 120;
  const std::string quoted = to_line(name.substr(0, kLongest));
  return printable(quoted.substr(1, quoted.size() - 2)) + (name.size() > kLongest ? "..." : "");
}

}  // namespace run::store
