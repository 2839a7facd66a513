#include "config/values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "config/toml.hpp"

namespace run::config {
namespace {

// How messages name a type, and how the hint "write ..." goes on.
struct TypeText {
  std::string_view name;
  std::string_view example = "it in quotes";
};

const TypeText& type_text(Type type) {
  static const std::map<Type, TypeText> kTexts{
      {Type::kBool, {"true or false", "true or false, without quotes"}},
      {Type::kInteger, {"a whole number", "digits only, like 4"}},
      {Type::kNumber, {"a number", "it like 0.5 or 1e-3"}},
      {Type::kText, {"text"}},
      {Type::kPath, {"a path"}},
      {Type::kPathOrUrl, {"a path or a URL"}},
      {Type::kDuration,
       {"a duration", R"(it with a unit, like "90s", "30m" or "1d12h", or as "04:00:00" or "1-12:00:00")"}},
      {Type::kTimeLimit,
       {"a duration",
        R"(it with a unit, like "90s", "30m" or "1d12h", or as "04:00:00" or "1-12:00:00", or as "unlimited")"}},
      {Type::kSize, {"a size", R"(it with a unit, like "500M" or "64G")"}},
      {Type::kInterval, {"steps or a duration", R"(it like 250 or "30m", or write "auto")"}},
      {Type::kSwitch, {R"(true, false or "auto")"}},
      {Type::kList, {"a list of text", R"(it in brackets, like ["one", "two words"])"}},
      {Type::kCommand, {"a list or text", R"(it like ["python", "train.py"] or "python train.py")"}},
      {Type::kVariable, {"text or a number"}},
      {Type::kAny, {"any value"}},
  };
  return kTexts.at(type);
}

// Checks one value; every rejection names the key and its place.
struct Checker {
  const std::string& name;
  const Key& key;
  const Setting& setting;

  [[noreturn]] void reject(const std::string& problem, const std::string& hint) const {
    reject_at(setting.origin, name + " " + problem, hint);
  }

  [[noreturn]] void wrong_type() const {
    const Json& value = setting.value;
    std::string shown = value.is_number_float() ? fmt::to_string(value.get<double>()) : to_line(value);
    if (shown.size() > 60) shown = value.is_string() ? "this long text" : "this list";
    reject(fmt::format("must be {}, not {}", describe(key.type), shown),
           fmt::format("write {}", type_text(key.type).example));
  }

  // Returns the value. If it is a quoted number or flag, such as "4", the quotes are removed.
  Json unquoted() const {
    if (!setting.value.is_string()) return setting.value;
    return parse_toml_value(setting.value.get<std::string>()).value_or(setting.value);
  }

  double in_range(double value) const {
    if (!std::isfinite(value)) wrong_type();
    if (value >= key.min && value <= key.max) return value;
    reject(fmt::format("is {}, which is out of range", value),
           std::isinf(key.max) ? fmt::format("use {} or more", key.min)
                               : fmt::format("use {} to {}", key.min, key.max));
  }

  Json integer() const {
    Json value = unquoted();
    if (!value.is_number()) wrong_type();
    const double number = in_range(value.get<double>());
    if (value.is_number_integer()) return value;
    if (number != std::floor(number) || number > 0x1p53) wrong_type();
    return static_cast<int64_t>(number);  // 1e5
  }

  std::string word(const Json& value) const {
    if (!value.is_string() && !value.is_number() && !value.is_boolean()) wrong_type();
    std::string text = plain_text(value);
    if (contains(text, {"\0", 1})) reject("holds a zero byte", "remove it: no program can be given one");
    return text;
  }

  std::string text() const {
    if (!setting.value.is_string() && !setting.value.is_number_integer()) wrong_type();
    std::string text = word(setting.value);
    if (has_control_chars(text)) {
      reject("holds a line break or another control character",
             "remove it; a backslash starts an escape in double quotes, but not in single quotes");
    }
    const Strings choices = split(key.choices, '|');
    if (!key.choices.empty() && !has(choices, text)) {
      reject(fmt::format("cannot be \"{}\"", text), "use one of: " + join(choices, ", "));
    }
    return text;
  }

  bool is_auto() const {
    return setting.value.is_string() && lower(trim(setting.value.get<std::string>())) == "auto";
  }

  std::string duration() const {
    std::string text = word(setting.value);
    const auto parsed = parse_duration(text);
    if (key.type == Type::kTimeLimit && (text == "0" || parsed == Duration::zero()))
      reject("is zero", R"(for no limit, write "unlimited")");
    if (!parsed) {
      // Slurm reads "90" and "1:30" as minutes, which is rarely what the user meant.
      const Strings parts = split(trim(text), ':');
      if (parts.size() > 2 || !parse_count(parts.front()) || !parse_count(parts.back())) wrong_type();
      const bool bare = parts.size() == 1;
      reject(fmt::format("= {} is ambiguous: Slurm would read it as {} minutes{}", text, parts[0],
                         bare ? "" : " and " + parts[1] + " seconds"),
             bare ? fmt::format(R"(give the unit: "{0}m", "{0}h" or "{0}s")", parts[0])
                  : fmt::format(R"(give the units: "{0}h{1}m" or "{0}m{1}s")", parts[0], parts[1]));
    }
    if (*parsed == Duration::zero()) reject("is zero", "use a longer time, or leave the key out");
    return text;
  }

  Strings list() const {
    if (!setting.value.is_array()) wrong_type();
    Strings words;
    for (const Json& item : setting.value) words.push_back(word(item));
    return words;
  }

  Json command() const {
    const Strings words = setting.value.is_string() ? Strings{word(setting.value)} : list();
    if (words.empty() || trim(words.front()).empty())
      reject("is empty", "name a program, or leave the key out");
    return setting.value.is_string() ? setting.value : Json(words);
  }

  std::string variable(const Env& env, const std::string& variable) const {
    if (const auto value = lookup(env, variable)) return *value;
    reject(fmt::format("uses ${}, which is not set", variable), "set it, or write $$ for a plain $");
  }

  std::string expand(std::string_view text, const Env& env) const {
    std::string result;
    if (text == "~" || text.starts_with("~/")) {
      result = variable(env, "HOME");
      text.remove_prefix(1);
    }
    for (size_t at = text.find('$'); at != std::string_view::npos; at = text.find('$')) {
      result += text.substr(0, at);
      text.remove_prefix(at + 1);
      const size_t brace = text.starts_with('{') ? text.find('}') : std::string_view::npos;
      const auto length = static_cast<size_t>(std::ranges::find_if_not(text, is_word_char) - text.begin());
      if (brace != std::string_view::npos) {
        result += variable(env, std::string(text.substr(1, brace - 1)));
        text.remove_prefix(brace + 1);
      } else if (length > 0 && !is_digit(text.front())) {
        result += variable(env, std::string(text.substr(0, length)));
        text.remove_prefix(length);
      } else {
        result += '$';
        if (text.starts_with('$')) text.remove_prefix(1);
      }
    }
    return result.append(text);
  }

  std::string path(const Env& env) const {
    const std::string written = text();
    if (written.empty()) reject("is empty", "name a path, or leave the key out");
    if (written.starts_with("{after."))
      return expand(written, env);  // it becomes absolute once that is known
    std::error_code error;
    const std::filesystem::path full = setting.origin.base / expand(written, env);
    // ".." is left to the file system, since it may follow a link.
    std::string clean = contains(full.string(), "..") ? std::filesystem::weakly_canonical(full, error)
                                                      : full.lexically_normal();
    if (error) clean = full;
    if (clean.size() > 1 && clean.ends_with('/')) clean.pop_back();
    if (!is_utf8(clean) || has_control_chars(clean))
      reject("leads to a path that is not plain UTF-8 text", "rename it");
    return clean;
  }
};

}  // namespace

std::string_view describe(Type type) { return type_text(type).name; }

Json read_argument(const Key& key, std::string_view text) {
  const bool quoted = text.starts_with('"') || text.starts_with('\'');
  const bool textual = key.type == Type::kText || key.type == Type::kPath || key.type == Type::kPathOrUrl ||
                       key.type == Type::kVariable;
  const bool has_unit =
      (key.type == Type::kDuration || key.type == Type::kTimeLimit || key.type == Type::kSize) &&
      !text.empty() && is_word_char(text.back()) && !is_digit(text.back());
  // Most defaults return here. They are not valid TOML, and the parser is slow to report an error.
  if (!quoted && (textual || has_unit || text == "auto")) return text;
  const std::optional<Json> parsed = parse_toml_value(text);
  return parsed && (quoted || key.type != Type::kCommand || parsed->is_array()) ? *parsed : Json(text);
}

Json check_value(const std::string& name, const Key& key, const Setting& setting, const Env& env) {
  const Checker check{name, key, setting};
  switch (key.type) {
    case Type::kBool:
      if (!check.unquoted().is_boolean()) check.wrong_type();
      return check.unquoted();
    case Type::kInteger:
      return check.integer();
    case Type::kNumber:
      if (!check.unquoted().is_number()) check.wrong_type();
      return check.in_range(check.unquoted().get<double>());
    case Type::kText:
      return check.text();
    case Type::kPath:
      return check.path(env);
    case Type::kPathOrUrl:
      return contains(check.text(), "://") ? check.text() : check.path(env);
    case Type::kDuration:
      return check.duration();
    case Type::kTimeLimit: {
      const std::string word = lower(trim(check.word(setting.value)));
      return word == "unlimited" || word == "infinite" || word == "-1" ? "unlimited" : check.duration();
    }
    case Type::kSize:
      if (!parse_size(check.word(setting.value))) check.wrong_type();
      return check.word(setting.value);
    case Type::kSwitch:
      if (!check.is_auto() && !check.unquoted().is_boolean()) check.wrong_type();
      return check.is_auto() ? Json("auto") : check.unquoted();
    case Type::kInterval:
      if (check.is_auto()) return "auto";
      return check.unquoted().is_number() ? check.integer() : Json(check.duration());
    case Type::kList:
      return check.list();
    case Type::kCommand:
      return check.command();
    case Type::kVariable:
      return check.word(setting.value);
    case Type::kAny:
      break;
  }
  return setting.value;
}

}  // namespace run::config
