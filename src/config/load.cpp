#include "config/load.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/random.hpp"
#include "config/encoding.hpp"
#include "config/toml.hpp"
#include "config/values.hpp"

namespace run::config {
namespace {

constexpr size_t kMaxFileBytes = size_t{256} << 10;
constexpr size_t kMaxChain = 16;

Settings read_settings(const fs::path& file, const Origin* extended_at) {
  std::string text;
  try {
    text = read_file(file, kMaxFileBytes + 1);
  } catch (const Error& error) {
    if (extended_at != nullptr)
      reject_at(*extended_at, error.what(), "extends is relative to the file that it is in");
    throw UsageError(error.what(), "give the path of a TOML file; a run folder has its own as config.toml");
  }
  if (text.size() > kMaxFileBytes) {
    throw UsageError(fmt::format("{} is larger than {} KiB", file.string(), kMaxFileBytes >> 10),
                     "is it the config? Large values belong in a file of their own");
  }
  text = to_plain_utf8(text, file);
  // A pipe, as in `run submit <(make-config)`, has no folder of its own.
  const bool has_folder = is_file(file) && !file.string().starts_with("/dev/fd/") && file != "/dev/stdin";
  return parse_toml(text, file, has_folder ? fs::absolute(file).parent_path() : fs::current_path());
}

// The list, with the lower layer's items in place of "...".
Json splice(const Json& list, const Json& below) {
  Json items = Json::array();
  for (const Json& item : list) {
    if (item != "...") items.push_back(item);
    if (item == "..." && below.is_array()) items.insert(items.end(), below.begin(), below.end());
  }
  return items;
}

// Sets a key over the lower layers. It removes a lower value where the key needs a table, and a lower
// table where the key is a value.
void override_key(Settings& settings, const std::string& name, Setting setting) {
  if (find_key(name + ".x", false) != nullptr && contains(name, ".")) {
    settings.erase(settings.lower_bound(name + "."), settings.lower_bound(name + "/"));
    for (size_t dot = name.rfind('.'); dot != name.find('.'); dot = name.rfind('.', dot - 1))
      settings.erase(name.substr(0, dot));
  }
  setting.replaces = settings.contains(name);
  const Key* key = find_key(name, false);
  if (key != nullptr && key->type == Type::kList && setting.value.is_array()) {
    setting.value = splice(setting.value, setting.replaces ? settings.at(name).value : Json());
  }
  settings.insert_or_assign(name, std::move(setting));
}

void add_file(Settings& settings, const fs::path& file, const Env& env, Strings chain = {},
              const Origin* extended_at = nullptr) {
  Settings own = read_settings(file, extended_at);
  if (auto extends = own.extract("extends")) {
    const Origin& origin = extends.mapped().origin;
    const fs::path base =
        check_value("extends", {.type = Type::kPath}, extends.mapped(), env).get<std::string>();
    chain.push_back(fs::absolute(file));
    std::error_code error;
    const bool is_cycle = std::ranges::any_of(
        chain, [&](const std::string& seen) { return fs::equivalent(seen, base, error); });
    if (is_cycle) {
      reject_at(origin, "extends goes in a circle: " + join(chain, " -> ") + " -> " + base.string(),
                "remove extends from one of these files");
    }
    if (chain.size() >= kMaxChain) {
      reject_at(origin, fmt::format("extends goes through more than {} files", kMaxChain),
                "merge some of them");
    }
    add_file(settings, base, env, chain, &origin);
  }
  for (auto& [name, setting] : own) override_key(settings, name, std::move(setting));
}

std::string suggest_override(const Settings& settings, const std::string& name, bool recipe) {
  if (settings.contains("params." + name)) return "did you mean params." + name + "?";
  std::string hint = suggest_key(name);
  if (recipe) return hint;
  if (contains_any(hint, {"mean optimizer.", "mean model.", "mean data."}))
    hint = "values of your own go in [params]";
  return hint + (hint.ends_with('?') ? " A" : "; a") + "rguments for your program go after --";
}

void add_overrides(Settings& settings, const Strings& overrides) {
  const bool recipe =
      !settings.contains("run.command") &&
      std::ranges::none_of(overrides, [](const auto& text) { return text.starts_with("run.command="); });
  for (const std::string& text : overrides) {
    const Origin origin{"argument '" + text + "'", fs::current_path()};
    const size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0) {
      reject_at(origin, "expected KEY=VALUE", "write it without spaces, like resources.nodes=4");
    }
    if (!is_utf8(text)) reject_at(origin, "not UTF-8 text", "a config holds only UTF-8");
    const std::string name = text.substr(0, equals);
    if (name == "extends")
      reject_at(origin, "extends works only in a file", "put it on the config's first line");
    const Key* key = find_key(name, recipe);
    if (key == nullptr) reject_at(origin, "unknown key " + name, suggest_override(settings, name, recipe));
    override_key(settings, name, {read_argument(*key, std::string_view(text).substr(equals + 1)), origin});
  }
}

std::string text_in(const Settings& settings, std::string_view name) {
  const auto found = settings.find(name);
  return found != settings.end() ? plain_text(found->second.value) : "";
}

// Returns the key's default as it would be written after KEY=, or "" if it has no default with these
// settings.
std::string_view default_of(const Key& key, const Settings& settings) {
  if (key.name == "train.steps" && settings.contains("train.epochs")) return "";
  if (key.name == "optimizer.weight_decay" && text_in(settings, "optimizer.kind") == "sgd") return "0.0";
  return recipe_of(key).empty() || recipe_of(key) == text_in(settings, "train.recipe") ? key.fallback : "";
}

Settings add_layers(Settings settings, const fs::path& file, const Strings& overrides, const Env& env) {
  add_file(settings, file, env);
  add_overrides(settings, overrides);
  return settings;
}

// Raises the default heartbeat time-out for large jobs, so that the coordinator gets at most 2,000 heartbeats
// a second. Each worker sends five per time-out.
Config scale_heartbeat_timeout(Config config) {
  constexpr const char* kKey = "recovery.heartbeat_timeout";
  if (config.is_written(kKey)) return config;
  const int64_t tasks = config.integer("resources.nodes") * config.tasks_per_node();
  const auto needed = std::chrono::floor<std::chrono::seconds>(config.duration(kKey) * tasks / kManyTasks);
  if (needed <= config.duration(kKey)) return config;
  return with_values(config, {{kKey, fmt::format("{}s", needed.count())}});
}

Config resolve(Settings settings, const fs::path& file, const Env& env, bool strict = true) {
  // "" unsets what a lower layer set. In tables that accept any key, such as [env], it is an ordinary value.
  std::erase_if(settings, [](const auto& entry) {
    return entry.second.value == "" && (entry.first.starts_with(kGroups) ||
                                        std::ranges::find(keys(), entry.first, &Key::name) != keys().end());
  });
  const bool recipe = !settings.contains("run.command");
  const Origin by_default{"", fs::current_path()};
  settings.try_emplace("run.name", Setting{file.stem().string(), {file, {}}});
  for (const Key& key : keys()) {
    const std::string_view fallback = default_of(key, settings);
    if (fallback.empty() || (key.scope != Scope::kAll && !recipe)) continue;
    settings.try_emplace(std::string(key.name), Setting{read_argument(key, fallback), by_default});
  }
  for (auto& [name, setting] : settings) {
    const Key* key = find_key(name, recipe);
    if (key == nullptr && !strict) continue;
    if (name.ends_with(".extends") && key == nullptr) {
      reject_at(setting.origin, "extends is inside a table", "move it above the first [table]");
    }
    if (key == nullptr) reject_at(setting.origin, "unknown key " + name, suggest_key(name));
    setting.value = check_value(name, *key, setting, env);
  }
  return scale_heartbeat_timeout({std::move(settings), file});
}

Config only_point(Sweep sweep, const fs::path& file) {
  if (sweep.keys.empty()) return std::move(sweep.points.front());
  throw UsageError(fmt::format("{} sweeps over {}, which only a new submission can do", file.string(),
                               join(sweep.keys, ", ")),
                   "start a sweep with run submit");
}

Sweep expand(Settings settings, const fs::path& file, const Env& env, const Draws& earlier = {}) {
  Sweep sweep{.draws = earlier};
  const std::vector<Settings> points = take_points(settings, sweep);
  if (points.empty()) sweep.points.push_back(resolve(settings, file, env));
  for (const Settings& point : points) {
    Settings own = settings;
    for (const auto& [name, setting] : point) {
      if (!has(sweep.keys, name)) sweep.keys.push_back(name);
      override_key(own, name, setting);
    }
    sweep.points.push_back(resolve(std::move(own), file, env));
  }
  if (!points.empty()) check_sweep(sweep);
  return sweep;
}

// A frozen config is complete, so the user's own config does not apply to it.
Settings users_settings(const fs::path& file, const Env& env) {
  Settings settings;
  const auto dir = user_config_dir(env);
  const bool frozen = is_file(file) && access(file.c_str(), R_OK) == 0 &&
                      read_file(file, kFrozenHeader.size()) == kFrozenHeader;
  if (dir && !frozen && is_file(*dir / "config.toml")) add_file(settings, *dir / "config.toml", env);
  return settings;
}

}  // namespace

Sweep load_sweep(const fs::path& file, const Strings& overrides, const Env& env, const Draws& earlier) {
  return expand(add_layers(users_settings(file, env), file, overrides, env), file, env, earlier);
}

Config load_evaluation(const fs::path& file, const Env& env) {
  Settings settings = add_layers(users_settings(file, env), file, {}, env);
  std::erase_if(settings,
                [](const auto& entry) { return has({"sweep", "evaluate", "after"}, table_of(entry.first)); });
  return resolve(std::move(settings), file, env);
}

Config load(const fs::path& file, const Strings& overrides, const Env& env) {
  return only_point(load_sweep(file, overrides, env), file);
}

Config load_frozen(const fs::path& file, const Strings& overrides, const Env& env) {
  return only_point(expand(add_layers({}, file, overrides, env), file, env), file);
}

Config parse_frozen(std::string_view text, const fs::path& file, const Env& env) {
  return resolve(parse_toml(text, file, file.parent_path()), file, env);
}

Config load_in_rank(const fs::path& file, const Env& env) {
  return resolve(add_layers({}, file, {}, env), file, env, /*strict=*/false);
}

Config with_values(const Config& config, const Json& values) {
  Settings settings = config.settings();
  for (const auto& item : values.items()) {
    settings[item.key()].value = item.value();
    if (item.value().is_null()) settings.erase(item.key());
  }
  return {std::move(settings), config.file()};
}

Config with_shape(const Config& config, std::optional<std::pair<int, int>> nodes_and_ranks) {
  if (!nodes_and_ranks) return config;
  const auto [nodes, ranks_per_node] = *nodes_and_ranks;
  Json values{{"resources.nodes", nodes}};
  if (ranks_per_node != config.ranks_per_node()) values["resources.ranks_per_node"] = ranks_per_node;
  return with_values(config, values);
}

Config with_seed(const Config& config, std::optional<int64_t> seed) {
  if (config.find<int64_t>("train.seed") != kDrawSeed) return config;
  return with_values(config,
                     {{"train.seed", seed.value_or(static_cast<int64_t>(random_fraction() * 0x1p31))}});
}

Config with_training_defaults(const Config& config) {
  Settings settings = config.settings();
  for (const Key& key : keys()) {
    const std::string_view fallback = default_of(key, settings);
    if (fallback.empty() || key.scope != Scope::kTrain) continue;
    const std::string name(key.name);
    settings.try_emplace(name, Setting{check_value(name, key, {read_argument(key, fallback), {}}, {}), {}});
  }
  return {std::move(settings), config.file()};
}

}  // namespace run::config
