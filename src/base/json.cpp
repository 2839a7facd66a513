#include "base/json.hpp"

#include <charconv>

#include "base/json_parser.hpp"

namespace run {
namespace {

// Copying or freeing a value recurses once for each level.
constexpr size_t kDeepestJson = 64;

// The parser overwrites the text with the decoded strings.
template <typename Handler>
bool parse_in_place(std::string& text, Handler& handler) {
  rapidjson::InsituStringStream stream(text.data() + (text.starts_with("\ufeff") ? 3 : 0));
  return parse_json_tokens<rapidjson::kParseInsituFlag>(stream, handler);
}

template <typename Number>
std::optional<Number> number_in(const char* text, size_t size) {
  Number number{};
  const auto [end, error] = std::from_chars(text, text + size, number);
  return error == std::errc() && end == text + size ? std::optional(number) : std::nullopt;
}

// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-*): RapidJSON names the methods.
class ValueBuilder : public JsonHandler<ValueBuilder> {
 public:
  Json root;

  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }
  bool String(const char* text, size_t size, bool /*copy*/) { return add(std::string(text, size)); }
  bool RawNumber(const char* text, size_t size, bool /*copy*/) {
    if (const auto whole = number_in<int64_t>(text, size)) return add(*whole);
    if (const auto large = number_in<uint64_t>(text, size)) return add(*large);
    return add(number_in<double>(text, size).value_or(0));
  }
  // This appends without searching for the name, since an object may have 100,000 fields.
  bool Key(const char* text, size_t size, bool /*copy*/) {
    open_.back()->get_ref<Json::object_t&>().emplace_back(std::string(text, size), nullptr);
    return true;
  }
  bool StartObject() {
    Json::object_t fields;
    fields.reserve(open_.empty() ? 16 : 2);
    return open(std::move(fields));
  }
  bool StartArray() { return open(Json::array()); }
  bool EndArray(size_t /*size*/) { return close(); }
  bool EndObject(size_t /*size*/) { return close(); }

 private:
  Json& next() {
    if (open_.empty()) return root;
    return open_.back()->is_array() ? open_.back()->emplace_back() : open_.back()->back();
  }
  bool add(Json value) {
    next() = std::move(value);
    return true;
  }
  bool open(Json container) {
    open_.push_back(&(next() = std::move(container)));
    return open_.size() <= kDeepestJson;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::vector<Json*> open_;
};

struct NumberCollector : JsonHandler<NumberCollector> {
  std::vector<NumberField>* fields;
  size_t depth = 0;

  bool Default() const { return depth > 0; }
  bool Null() { return set(std::numeric_limits<double>::quiet_NaN()); }
  bool RawNumber(const char* text, size_t size, bool /*copy*/) {
    return set(number_in<double>(text, size).value_or(0));
  }
  bool Key(const char* text, size_t size, bool /*copy*/) const {
    if (depth == 1) fields->push_back({{text, size}});
    return true;
  }
  bool StartObject() { return ++depth <= kDeepestJson; }
  bool StartArray() { return depth > 0 && StartObject(); }
  bool EndObject(size_t /*size*/) { return depth-- > 0; }
  bool EndArray(size_t size) { return EndObject(size); }

  bool set(double value) const {
    if (depth == 1) fields->back().value = value;
    return depth > 0;
  }
};
// NOLINTEND(readability-identifier-naming, bugprone-derived-*)

}  // namespace

Json parse_json(std::string_view text) {
  std::string copy(text);
  ValueBuilder builder;
  return parse_in_place(copy, builder) ? std::move(builder.root) : Json();
}

// With the parser inlined, this takes a quarter less time.
[[gnu::flatten]] bool parse_number_fields(std::string& text, std::vector<NumberField>& fields) {
  fields.clear();
  NumberCollector collector{.fields = &fields};
  return parse_in_place(text, collector);
}

std::string to_line(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string to_pretty(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace run
