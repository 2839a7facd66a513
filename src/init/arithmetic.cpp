#include "init/arithmetic.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"

namespace run::init {
namespace {

using Number = std::optional<int64_t>;

Number combine(char op, Number left, Number right) {
  // Numbers this small cannot overflow.
  if (!left || !right || std::max(std::abs(*left), std::abs(*right)) > INT32_MAX) return std::nullopt;
  if (op == '+') return *left + *right;
  if (op == '-') return *left - *right;
  if (op == '*') return *left * *right;
  if (*right == 0) return std::nullopt;
  return op == '/' ? *left / *right : *left % *right;
}

// Finds the last of these operators that is outside all parentheses.
size_t last_operator(std::string_view text, std::string_view operators) {
  int depth = 0;
  for (size_t at = text.size(); at-- > 0;) {
    depth += text[at] == ')' ? 1 : text[at] == '(' ? -1 : 0;
    if (depth == 0 && contains(operators, text.substr(at, 1))) return at;
  }
  return std::string_view::npos;
}

}  // namespace

std::optional<int64_t> evaluate_arithmetic(std::string_view text) {
  constexpr size_t kMaxLength = 200;
  text = trim(text);
  if (text.size() > kMaxLength) return std::nullopt;
  for (const char* operators : {"+-", "*/%"}) {
    const size_t at = last_operator(text, operators);
    if (at != std::string_view::npos)
      return combine(text[at], evaluate_arithmetic(text.substr(0, at)),
                     evaluate_arithmetic(text.substr(at + 1)));
  }
  if (text.starts_with('(') && text.ends_with(')'))
    return evaluate_arithmetic(text.substr(1, text.size() - 2));
  const bool is_octal = text.size() > 1 && text.starts_with('0');
  return is_octal ? std::nullopt : parse_count(text);
}

}  // namespace run::init
