#include "config/unchecked_config.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "config/keys.hpp"
#include "config/toml.hpp"

namespace run::config {

UncheckedConfig::UncheckedConfig(const std::filesystem::path& file) {
  try {
    text_ = read_file(file);
  } catch (const Error&) {
    text_.clear();
  }
}

Json UncheckedConfig::value(std::string_view key) const {
  // As to_toml has written it, each value is on a line of its own, and nearly always JSON too.
  if (text_.starts_with(kFrozenHeader)) {
    const std::string_view table = table_of(key);
    const size_t start = text_.find(fmt::format("\n[{}]\n", table));
    if (start == std::string::npos || table == key) return {};
    const std::string_view lines =
        std::string_view(text_).substr(start, text_.find("\n[", start + 1) - start);
    const std::string opening = "\n" + toml_name(key.substr(table.size() + 1)) + " = ";
    const size_t at = lines.find(opening);
    if (at == std::string_view::npos) return {};
    const std::string_view rest = lines.substr(at + opening.size());
    Json value = Json::parse(rest.substr(0, rest.find('\n')), nullptr, false);
    if (!value.is_discarded()) return value;
  }
  return all().value(std::string(key), Json());
}

Json UncheckedConfig::all() const {
  Json values = Json::object();
  try {
    for (const auto& [name, setting] : parse_toml(text_, "", "")) values[name] = setting.value;
  } catch (const UsageError&) {
    values.clear();
  }
  return values;
}

}  // namespace run::config
