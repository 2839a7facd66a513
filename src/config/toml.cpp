#include "config/toml.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/error.hpp"
#include "base/files.hpp"
#include "config/keys.hpp"
#include "config/toml_library.hpp"

namespace run::config {
namespace {

constexpr int kMaxDepth = 16;
constexpr ptrdiff_t kMaxDotsInLine = 2000;  // toml++ recurses once for each part of a dotted key

Json to_json(const toml::node& node, const Origin& origin, int depth) {
  if (depth > kMaxDepth)
    reject_at(origin, fmt::format("values nest over {} deep", kMaxDepth), "flatten them");
  if (const auto* array = node.as_array()) {
    Json items = Json::array();
    for (const toml::node& item : *array) items.push_back(to_json(item, origin, depth + 1));
    return items;
  }
  if (const auto* table = node.as_table()) {
    Json fields = Json::object();
    for (const auto& [key, item] : *table) fields[std::string(key.str())] = to_json(item, origin, depth + 1);
    return fields;
  }
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* number = node.as_floating_point()) return number->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  std::ostringstream date;
  node.visit([&](const auto& value) { date << value; });
  return date.str();
}

void flatten(const toml::table& table, const std::string& prefix, const Origin& file, int depth,
             Settings& out) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    const Origin origin{fmt::format("{}:{}", file.place, key.source().begin.line), file.base};
    const toml::table* inner = node.as_table();
    if (inner != nullptr && depth < kMaxDepth) {
      flatten(*inner, name + ".", file, depth + 1, out);
    } else if (!out.emplace(name, Setting{to_json(node, origin, depth + 1), origin}).second) {
      reject_at(origin, name + " is set twice", "remove one of the two");
    }
  }
}

std::string syntax_hint(std::string_view problem, std::string_view line) {
  if (contains(line, "\u00a0")) return "the line has a no-break space, as from a web page; type a plain one";
  if (contains_any(line, {"\u201c", "\u2018"})) return "the line has curly quotes; type plain ones";
  if (line.starts_with("```")) return "remove this line of Markdown";
  if (contains(problem, "redefine")) return "a key or a [table] may appear only once in a file";
  if (contains(problem, "utf-8")) return "save the file as UTF-8";
  if (contains(problem, "escape")) return "write \\\\ for a backslash, or put the text in single quotes";
  if (contains(problem, "string")) return "close the quotes on the same line";
  if (contains(problem, "table header")) return "a table starts with a line like [resources]";
  if (contains(problem, "array")) return R"(a list looks like ["a", "b"])";
  return "a line looks like key = value, and text goes in quotes: time = \"4h\"";
}

std::string quote(const std::string& text) { return replace_all(to_line(text), "\x7f", "\\u007f"); }

std::string write_name(const std::string& name) {
  const bool bare =
      !name.empty() && std::ranges::all_of(name, [](char c) { return is_word_char(c) || c == '-'; });
  return bare ? name : quote(name);
}

std::string toml_name(std::string_view dotted) {
  Strings parts = split(dotted, '.');
  std::ranges::transform(parts, parts.begin(), write_name);
  return join(parts, ".");
}

}  // namespace

std::string toml_value(const Json& value) {
  if (value.is_string()) return quote(value.get<std::string>());
  if (value.is_number_float() && !std::isfinite(value.get<double>()))
    return fmt::to_string(value.get<double>());
  if (!value.is_structured()) return to_line(value);
  Strings items;
  for (const auto& item : value.items()) {
    items.push_back((value.is_object() ? write_name(item.key()) + " = " : "") + toml_value(item.value()));
  }
  return value.is_object() ? "{" + join(items, ", ") + "}" : "[" + join(items, ", ") + "]";
}

Settings parse_toml(std::string_view text, const std::string& file, const std::filesystem::path& base) {
  const Strings lines = split(text, '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    if (std::ranges::count(lines[i], '.') <= kMaxDotsInLine) continue;
    throw UsageError(fmt::format("{}:{}: the line has over {} dots", file, i + 1, kMaxDotsInLine),
                     "split it");
  }
  try {
    Settings settings;
    flatten(toml::parse(text), "", {file, base}, 0, settings);
    return settings;
  } catch (const toml::parse_error& error) {
    const size_t number = error.source().begin.line;
    std::string problem = fmt::format("{}:{}: not valid TOML: {}", file, number, error.description());
    const std::string_view line = number >= 1 && number <= lines.size() ? trim(lines[number - 1]) : "";
    if (!line.empty() && line.size() < 200 && !has_control_chars(line) && is_utf8(line)) {
      problem += fmt::format("\n  {} | {}", number, line);
    }
    if (contains(text, "\n#SBATCH"))
      throw UsageError(problem, "to convert an sbatch script: run init --from " + shell_quote(file));
    throw UsageError(problem, syntax_hint(error.description(), line));
  }
}

Json read_unchecked(const std::filesystem::path& file) try {
  Json values = Json::object();
  for (auto& [name, setting] : parse_toml(read_file(file), "", "")) values[name] = std::move(setting.value);
  return values;
} catch (const Error&) {
  return Json::object();
}

std::optional<Json> parse_toml_value(std::string_view text) {
  try {
    // The text is parsed inside a list that closes on the same line, so that a comment or a second value is
    // rejected.
    const Json items = parse_toml("value = [" + std::string(text) + "]", "", "").at("value").value;
    return items.size() == 1 && !trim(text).ends_with(',') ? std::optional(items[0]) : std::nullopt;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

std::string to_toml(const Config& config) {
  std::string text;
  for (const std::string& table : tables()) {
    const auto full = [&](const std::string& name) { return fmt::format("{}.{}", table, name); };
    Strings names = config.names_in(table);
    if (table == "launch") std::erase(names, "node_rank");  // it belongs to one machine, not to the run
    std::ranges::stable_sort(names, {}, [&](const std::string& name) {
      return std::ranges::find(keys(), full(name), &Key::name) - keys().begin();
    });
    if (!names.empty()) text += fmt::format("\n[{}]\n", table);
    for (const std::string& name : names) {
      Json value = config.value(full(name));
      const Key* key = find_key(full(name), config.uses_recipe());
      const bool is_path =
          key->type == Type::kPath || (key->type == Type::kPathOrUrl && !contains(plain_text(value), "://"));
      if (is_path) value = replace_all(value.get<std::string>(), "$", "$$");
      text += toml_name(name) + " = " + toml_value(value) + "\n";
    }
  }
  const char* about_code =
      config.uses_recipe() ? ""
                           : "# It holds no code: for the run's own, submit it from the snapshot in code/.\n";
  return std::string(kFrozenHeader) + about_code + text;
}

}  // namespace run::config
