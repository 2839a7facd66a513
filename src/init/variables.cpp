#include "init/variables.hpp"

#include <algorithm>

#include "init/arithmetic.hpp"

namespace run::init {
namespace {

bool has_space(const plan::Piece& piece) {
  return !piece.is_expansion && piece.text.find_first_of(" \t\n") != std::string::npos;
}

std::optional<std::string> text_of(const plan::Pieces& pieces) {
  if (std::ranges::any_of(pieces, &plan::Piece::is_expansion)) return std::nullopt;
  std::string text;
  for (const plan::Piece& piece : pieces) text += piece.text;
  return text;
}

// Returns NAME for $NAME, and the text between the braces for ${...}.
std::string inside_of(const std::string& expansion) {
  return expansion.starts_with("${") ? expansion.substr(2, expansion.size() - 3) : expansion.substr(1);
}

// Splits an unquoted value into words, as bash does. Glob patterns are left unexpanded.
plan::Words split_fields(const plan::Pieces& value) {
  constexpr std::string_view kSpecial = "\"'\\$`|&;<>(){}#~";
  std::string source;
  for (const plan::Piece& piece : value) {
    source += piece.is_expansion ? piece.text
                                 : plan::backslash_escaped(replace_all(piece.text, "\n", " "), kSpecial);
  }
  return plan::shell_words(source);
}

}  // namespace

Variables::Variables(const std::map<std::string, std::string>& from_slurm) {
  for (const auto& [name, value] : from_slurm) scalars_[name] = {{value}};
}

void Variables::follow(const std::string& statement) {
  if (const auto assignment = assignment_in(statement)) return assign(*assignment);
  for (const std::string& name : variables_set(statement)) {
    forget(name);
    if (plan::function_in(statement)) set_by_functions_.push_back(name);
  }
  if (plan::calls(statement, {"cd", "pushd", "popd", "source", ".", "module", "conda"})) forget_commands();
  if (!runs_unseen_code(statement)) return;
  arrays_.clear();
  std::erase_if(scalars_, [](const auto& variable) { return !variable.first.starts_with("SLURM_"); });
}

void Variables::assign(const Assignment& assignment) {
  const std::string& name = assignment.name;
  const bool is_certain = !has(set_by_functions_, name);
  if (!assignment.is_array()) {
    const plan::Pieces value = fill_in((assignment.appends ? "${" + name + "}" : "") + assignment.value);
    const bool is_circular = std::ranges::any_of(
        value, [&](const plan::Piece& one) { return one.is_expansion && uses_variable(one.text, name); });
    forget(name);
    if (is_certain && !is_circular) scalars_[name] = value;
    return;
  }
  const bool start_is_known = !assignment.appends || arrays_.contains(name);
  plan::Words items = assignment.appends && start_is_known ? arrays_.at(name) : plan::Words();
  std::ranges::copy_if(plan::shell_words(assignment.value.substr(1, assignment.value.size() - 2)),
                       std::back_inserter(items), [](const plan::Word& item) { return !item.is_operator; });
  forget(name);
  if (is_certain && start_is_known && !uses_variable(assignment.value, name) &&
      !contains(assignment.value, "]="))
    arrays_[name] = items;
}

// Also forgets each value that refers to the variable, because the reference was to its old value.
void Variables::forget(const std::string& name) {
  std::erase_if(scalars_, [&](const auto& variable) {
    return variable.first == name || std::ranges::any_of(variable.second, [&](const plan::Piece& piece) {
             return piece.is_expansion && uses_variable(piece.text, name);
           });
  });
  std::erase_if(arrays_, [&](const auto& array) {
    return array.first == name || uses_variable(plan::shell_text(array.second), name);
  });
}

// Forgets the values that contain a command substitution such as $(pwd), whose output may now be different.
void Variables::forget_commands() {
  const auto has_command = [](const plan::Piece& piece) {
    return piece.is_expansion && plan::runs_command(piece.text);
  };
  forget("PWD");
  std::erase_if(scalars_,
                [&](const auto& variable) { return std::ranges::any_of(variable.second, has_command); });
  std::erase_if(arrays_,
                [](const auto& array) { return plan::runs_command(plan::shell_text(array.second)); });
}

std::optional<std::string> Variables::compute(std::string_view expression) const {
  const auto in_operand = [](char c) { return is_word_char(c) || contains("${}", {&c, 1}); };
  std::string numbers;
  while (!expression.empty()) {
    const auto length =
        static_cast<size_t>(std::ranges::find_if_not(expression, in_operand) - expression.begin());
    const std::string operand(expression.substr(0, std::max<size_t>(length, 1)));
    const bool is_bare_name = length > 0 && is_word_char(operand[0]) && !is_digit(operand[0]);
    const auto value = length == 0 ? operand : text_of(fill_in(is_bare_name ? "$" + operand : operand));
    if (!value || (length > 0 && !parse_count(*value))) return std::nullopt;
    numbers += *value;
    expression.remove_prefix(operand.size());
  }
  const auto result = evaluate_arithmetic(numbers);
  return result ? std::optional(std::to_string(*result)) : std::nullopt;
}

plan::Pieces Variables::fill_in(const plan::Piece& expansion) const {
  const std::string& text = expansion.text;
  if (text.starts_with("$((") && text.ends_with("))")) {
    const auto result = compute(text.substr(3, text.size() - 5));
    return {result ? plan::Piece{*result} : expansion};
  }
  if (!text.starts_with('$') || text.starts_with("$(") || text.starts_with("$'")) return {expansion};
  const std::string inside = inside_of(text);
  const std::string name = inside.substr(0, inside.find(":-"));
  if (const auto found = scalars_.find(name); found != scalars_.end()) {
    const plan::Pieces& value = found->second;
    const bool takes_default = name != inside && text_of(value).value_or("").empty();
    // A single word with an unknown part is not expanded, so that the commands in it do not run a second
    // time.
    if (!takes_default && (text_of(value) || std::ranges::any_of(value, has_space))) return value;
  }
  const bool needs_braces = !text.starts_with("${") && is_word_char(text[1]);
  return {needs_braces ? plan::Piece{"${" + inside + "}", true} : expansion};
}

plan::Pieces Variables::fill_in(std::string_view raw_word) const {
  constexpr size_t kMaxLength = size_t{64} << 10;  // a value that doubles on each line would fill the memory
  plan::Pieces filled;
  size_t size = 0;
  for (const plan::Piece& piece : plan::pieces_of(raw_word)) {
    const bool names_home =
        !piece.is_quoted && piece.offset == 0 && (piece.text == "~" || piece.text.starts_with("~/"));
    const plan::Pieces parts = names_home           ? plan::Pieces{{"${HOME}", true}, {piece.text.substr(1)}}
                               : piece.is_expansion ? fill_in(piece)
                                                    : plan::Pieces{piece};
    for (const plan::Piece& part : parts) size += part.text.size();
    if (size > kMaxLength) return plan::pieces_of(raw_word);
    for (const plan::Piece& part : parts) filled.push_back({part.text, part.is_expansion, piece.is_quoted});
  }
  return filled;
}

std::optional<std::string> Variables::value_of(const plan::Word& word) const {
  const plan::Pieces pieces = fill_in(word.raw);
  const bool is_split =
      std::ranges::any_of(pieces, [](const plan::Piece& one) { return !one.is_quoted && has_space(one); });
  return is_split ? std::nullopt : text_of(pieces);
}

std::string Variables::known_end(const plan::Word& word) const {
  plan::Pieces pieces = fill_in(word.raw);
  if (!pieces.empty() && pieces.back().is_expansion) {
    const auto found = scalars_.find(inside_of(pieces.back().text));
    if (found != scalars_.end()) pieces = found->second;
  }
  return pieces.empty() || pieces.back().is_expansion ? "" : pieces.back().text;
}

std::optional<plan::Words> Variables::words_of(const plan::Word& word) const {
  const plan::Pieces written = plan::pieces_of(word.raw);
  if (written.size() != 1 || !written.front().is_expansion) return std::nullopt;
  const plan::Piece& expansion = written.front();
  const std::string inside = inside_of(expansion.text);
  if (inside.ends_with("[@]") || (inside.ends_with("[*]") && !expansion.is_quoted)) {
    const auto array = arrays_.find(inside.substr(0, inside.size() - 3));
    if (array == arrays_.end()) return std::nullopt;
    if (expansion.is_quoted) return array->second;
    plan::Words fields;
    for (const plan::Word& item : array->second)
      std::ranges::move(split_fields(fill_in(item.raw)), std::back_inserter(fields));
    return fields;
  }
  const plan::Pieces value = fill_in(expansion);
  const bool is_list = std::ranges::any_of(value, has_space) || text_of(value) == "";
  return is_list && !expansion.is_quoted ? std::optional(split_fields(value)) : std::nullopt;
}

bool runs_unseen_code(const std::string& statement) {
  // Scripts that activate a Python environment or set up a login shell do not touch the job's own variables.
  return std::ranges::any_of(plan::commands_in(statement), [](const plan::Command& command) {
    return plan::calls(command.text(), {"source", ".", "eval"}) &&
           !contains_any(command.text(), {"activate", "conda", "mamba", "bashrc", "profile"});
  });
}

}  // namespace run::init
