#include "plan/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace run::plan {
namespace {

// Returns the long name of a short option. It knows the options that take a value and may conflict with those
// that run sets.
std::optional<std::string> long_name(char letter) {
  static const std::map<char, const char*> kNames{
      {'A', "account"},  {'C', "constraint"}, {'D', "chdir"},     {'G', "gpus"},          {'J', "job-name"},
      {'M', "clusters"}, {'N', "nodes"},      {'a', "array"},     {'c', "cpus-per-task"}, {'e', "error"},
      {'n', "ntasks"},   {'o', "output"},     {'p', "partition"}, {'q', "qos"},           {'t', "time"},
      {'w', "nodelist"}, {'x', "exclude"},    {'d', "dependency"}};
  const auto found = kNames.find(letter);
  return found != kNames.end() ? std::optional(found->second) : std::nullopt;
}

// Parses one item that starts with a dash. A known short option gets its long name.
Option read_option(const std::string& item) {
  if (item.starts_with("--")) {
    const size_t end = item.find_first_of("= ");
    if (end == std::string::npos) return {.name = item.substr(2)};
    return {item.substr(2, end - 2),
            item[end] == '=' ? item.substr(end + 1) : std::string(trim(item.substr(end)))};
  }
  const std::string rest(trim(item.substr(2)));
  if (const auto name = long_name(item[1])) return {*name, rest.empty() ? std::nullopt : std::optional(rest)};
  // "-ul" may be two flags or a flag with a value. It passes through whole, under the name "-ul".
  const size_t space = item.find(' ');
  if (space == std::string::npos) return {.name = item};
  return {item.substr(0, space), std::string(trim(item.substr(space)))};
}

}  // namespace

Strings Option::words() const {
  if (name.starts_with('-')) return value ? Strings{name, *value} : Strings{name};
  return {"--" + name + (value ? "=" + *value : "")};
}

Strings names_of(const Options& options) {
  Strings names;
  for (const Option& option : options) names.push_back(option.name);
  return names;
}

Options read_options(const config::Config& config, std::string_view key, const Placeholders& placeholders) {
  Options options;
  for (const std::string& written : config.list(key)) {
    const std::string item = placeholders.fill(written, key);
    if (has_control_chars(item)) {
      config.reject(key, fmt::format("{} has a line break or another control character", key),
                    "give each option as an item of its own");
    }
    if (item.size() >= 2 && item.starts_with('-') && item != "--") {
      options.push_back(read_option(item));
    } else if (!options.empty() && !options.back().value && item != "--") {
      options.back().value = item;
    } else {
      config.reject(key, fmt::format("{}: \"{}\" is not an option", key, item),
                    "write it like \"--mail-type=END\"");
    }
    const std::string& name = options.back().name;
    if (name.empty() ||
        !std::ranges::all_of(name, [](char c) { return is_word_char(c) || contains("-:=,.", {&c, 1}); })) {
      config.reject(key, fmt::format("{}: \"{}\" is not an option", key, item),
                    "use the long form, like \"--mail-type=END\"");
    }
  }
  return options;
}

}  // namespace run::plan
