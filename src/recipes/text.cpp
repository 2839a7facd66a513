#include "recipes/text.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/unicode.hpp"

namespace run::recipes {
namespace {

constexpr char32_t kCodePoints = 0x110000;
constexpr char32_t kStrayByte = 0xdc00;

bool is_surrogate(char32_t code) { return code >= 0xd800 && code <= 0xdfff; }

// A byte that is not UTF-8 becomes a token of its own, as with Python's surrogateescape.
char32_t take_code(std::string_view& bytes) {
  const auto first = static_cast<unsigned char>(bytes.front());
  return take_character(bytes).value_or(kStrayByte + first);
}

template <typename Token>
at::Tensor tokenize(std::string_view bytes, int64_t length, const std::vector<int32_t>& token_of) {
  at::Tensor tokens = at::empty({length}, c10::CppTypeToScalarType<Token>::value);
  for (Token& token : std::span(tokens.data_ptr<Token>(), static_cast<size_t>(length))) {
    token = static_cast<Token>(token_of[take_code(bytes)]);
  }
  return tokens;
}

}  // namespace

Text::Text(std::string_view bytes) {
  std::vector<int32_t> token_of(kCodePoints, -1);
  int64_t length = 0;
  for (std::string_view rest = bytes; !rest.empty(); ++length) token_of[take_code(rest)] = 0;
  for (char32_t code = 0; code < kCodePoints; ++code) {
    if (token_of[code] < 0) continue;
    token_of[code] = static_cast<int32_t>(vocabulary_.size());
    vocabulary_.push_back(code);
  }
  tokens_ = vocabulary_.size() <= 256 ? tokenize<uint8_t>(bytes, length, token_of)
                                      : tokenize<int32_t>(bytes, length, token_of);
}

Text Text::of_alphabet(std::string_view characters) {
  Text text;
  while (!characters.empty()) text.vocabulary_.push_back(take_code(characters));
  return text;
}

std::vector<int64_t> Text::encode(std::string_view& bytes) const {
  std::vector<int64_t> tokens;
  for (std::string_view rest = bytes; !rest.empty(); bytes = rest) {
    const auto found = std::ranges::find(vocabulary_, take_code(rest));
    if (found == vocabulary_.end()) break;
    tokens.push_back(found - vocabulary_.begin());
  }
  return tokens;
}

std::string Text::vocabulary_json() const {
  std::string list;
  for (const char32_t code : vocabulary_) list += (list.empty() ? "" : ",") + std::to_string(uint32_t{code});
  return "[" + list + "]";
}

std::string Text::decode(const at::Tensor& tokens) const {
  std::string text;
  const at::Tensor on_host = tokens.to(at::kCPU, at::kLong).contiguous();
  for (const int64_t token :
       std::span(on_host.const_data_ptr<int64_t>(), static_cast<size_t>(on_host.numel()))) {
    const char32_t code = token < vocabulary_size() ? vocabulary_[static_cast<size_t>(token)] : kStrayByte;
    const bool control = (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0);
    if (code != '\r') text += to_utf8(control || is_surrogate(code) ? kReplacementCharacter : code);
  }
  return text;
}

Batch Windows::get(std::span<const int64_t> indices) const {
  std::vector<at::Tensor> rows;
  rows.reserve(indices.size());
  for (const int64_t index : indices) rows.push_back(windows_[index].to(at::kLong));
  const at::Tensor windows = at::stack(rows);
  if (const auto highest = windows.max().item<int64_t>(); highest >= vocabulary_) {
    throw std::runtime_error("the data has token " + std::to_string(highest) + ", but the vocabulary is of " +
                             std::to_string(vocabulary_) +
                             "; set model.vocabulary, or check that the tokens have 16 bits");
  }
  return {windows.slice(1, 0, -1), windows.slice(1, 1)};
}

}  // namespace run::recipes
