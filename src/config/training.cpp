#include "config/training.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"

namespace run::config {
namespace {

ParameterGroup named_group(const Config& config, const std::string& name) {
  ParameterGroup group{name, {}, config};
  group.patterns = config.list(group.key("match"));
  Settings settings = config.settings();
  // The group's min_lr is scaled, so that its learning rate decays to the same fraction of its peak.
  if (config.has(group.key("lr")) && config.has("optimizer.min_lr") && config.number("optimizer.lr") > 0) {
    settings["optimizer.min_lr"].value =
        config.number("optimizer.min_lr") / config.number("optimizer.lr") * config.number(group.key("lr"));
  }
  // Weight decay means different things in AdamW and SGD, so a group with the other algorithm does not
  // inherit it.
  const bool other_kind =
      config.has(group.key("kind")) && config.value(group.key("kind")) != config.value("optimizer.kind");
  if (other_kind) settings.erase("optimizer.weight_decay");
  for (const std::string& leaf : config.names_in(fmt::format("{}.{}", kGroups, name)))
    settings["optimizer." + leaf] = config.settings().at(group.key(leaf));
  group.settings = with_training_defaults({std::move(settings), config.file()});
  return group;
}

void check_group(const Config& config, const ParameterGroup& group) {
  const Config& own = group.settings;
  if (!group.name.empty() && group.patterns.empty()) {
    const Strings leaves = config.names_in(fmt::format("{}.{}", kGroups, group.name));
    config.reject(group.key(leaves.at(0)), "the parameter group " + group.name + " has no match",
                  R"(say which parameters it holds: match = ["head.*"])");
  }
  if (own.text("optimizer.schedule") == "step" && !own.has("optimizer.drop_every")) {
    own.reject("optimizer.schedule", "the step schedule needs " + group.key("drop_every"),
               "give the number of steps between two drops of the rate");
  }
  const bool uses_our_schedule = config.uses_recipe() || !group.name.empty();
  if (uses_our_schedule && own.find<double>("optimizer.min_lr").value_or(0) > own.number("optimizer.lr")) {
    own.reject("optimizer.min_lr",
               fmt::format("{} {} is above {} {}", group.key("min_lr"), own.number("optimizer.min_lr"),
                           group.key("lr"), own.number("optimizer.lr")),
               "lower " + group.key("min_lr") + " too");
  }
}

void check_recipe(const Config& config) {
  const std::string recipe = config.text("train.recipe");
  for (const Key& key : keys()) {
    if (recipe_of(key).empty() || recipe_of(key) == recipe || !config.has(key.name)) continue;
    config.reject(
        key.name,
        fmt::format("{} is a key of the {} recipe, but train.recipe is {}", key.name, recipe_of(key), recipe),
        "remove it, or change train.recipe");
  }
  if (!config.has("data.path")) {
    config.reject(
        "data.path", "data.path is not set",
        recipe == "gpt"
            ? "name a text file to train on (data.path=input.txt), or set run.command to your own program"
            : "name the folder of the IDX files");
  }
  if (recipe != "gpt") {
    if (config.text("train.mode") == "sample")
      config.reject("train.mode", "only the gpt recipe can sample", "use fit or test");
    return;
  }
  const int width = config.count("model.width");
  const int heads = config.count("model.heads");
  if (width % heads != 0) {
    config.reject(key_to_blame(config, {"model.heads", "model.width"}),
                  fmt::format("model.width {} cannot be shared equally by {} heads", width, heads),
                  "make model.width a multiple of model.heads");
  }
}

void check_readable(const Config& config, const char* key, const char* what, const char* kind = "PATH") {
  if (access(config.text(key).c_str(), R_OK) == 0) return;
  config.reject(key, fmt::format("{}: cannot read {}: {}", key, config.text(key), errno_text()),
                fmt::format("give {} with {}={}; a relative path in a config starts at the config's folder",
                            what, key, kind));
}

void check_text(const Config& config, const fs::path& path) {
  if (!is_file(path)) {
    config.reject("data.path",
                  "data.path: " + path.string() + " is not a file, and holds no train.bin and val.bin",
                  "name one text file, or a folder with those token files");
  }
  const double fraction = config.number("data.val_fraction");
  const auto bytes = fs::file_size(path);
  if (static_cast<double>(bytes) * std::min(fraction, 1 - fraction) < config.number("model.context") + 1) {
    config.reject(
        "data.path", fmt::format("data.path: {} has only {} bytes", path.string(), bytes),
        "both splits need more characters than model.context: use a longer text or a shorter context");
  }
}

}  // namespace

CheckpointInterval checkpoint_interval(const Config& config) {
  constexpr const char* kKey = "checkpoint.every";
  if (!config.has(kKey)) return checkpoint_interval(with_training_defaults(config));
  if (config.value(kKey) == "auto") return {.is_auto = true};
  if (config.value(kKey).is_string()) return {.time = config.duration(kKey)};
  return {.steps = config.integer(kKey)};
}

std::string ParameterGroup::key(std::string_view leaf) const {
  return name.empty() ? fmt::format("optimizer.{}", leaf) : fmt::format("{}.{}.{}", kGroups, name, leaf);
}

std::vector<ParameterGroup> parameter_groups(const Config& config) {
  std::set<std::string> names;
  for (const std::string& key : config.names_in(kGroups)) names.insert(split(key, '.').front());
  std::vector<ParameterGroup> groups{{"", {}, config}};
  for (const std::string& name : names) groups.push_back(named_group(config, name));
  return groups;
}

void check_batch(const Config& config, int64_t world_size) {
  if (config.find<std::string>("train.mode").value_or("fit") != "fit") return;
  const int64_t batch = config.integer("train.batch_size");
  if (batch % world_size != 0) {
    const int64_t below = batch / world_size * world_size;
    config.reject(key_to_blame(config, {"train.batch_size", "resources.ranks_per_node", "resources.nodes"}),
                  fmt::format("train.batch_size {} cannot be shared equally by {} ranks", batch, world_size),
                  fmt::format("it counts the samples of all ranks together: use {}{}",
                              below > 0 ? fmt::format("{} or ", below) : "", below + world_size));
  }
  if (const auto parts = config.find<int64_t>("train.accumulation"); parts > batch / world_size) {
    config.reject(
        "train.accumulation",
        fmt::format("a rank's share of the batch is {}, too few for {} parts",
                    count_of(batch / world_size, "sample"), parts.value_or(1)),
        "lower train.accumulation, or raise train.batch_size, which counts all ranks and parts together");
  }
}

void check_training(const Config& config, int64_t world_size) {
  // The default batch size does not apply to a program with its own training loop.
  if (config.uses_recipe() || config.is_written("train.batch_size")) check_batch(config, world_size);
  if (config.uses_recipe()) check_recipe(config);
  const Config full = with_training_defaults(config);
  for (const ParameterGroup& group : parameter_groups(full)) check_group(full, group);
  const bool on_gpus = full.text("train.device") == "cuda" ||
                       (full.text("train.device") == "auto" && full.count("resources.gpus_per_node") > 0);
  if (full.text("train.backend") == "nccl" && !on_gpus) {
    config.reject("train.backend", "train.backend is nccl, which needs GPUs, but the run trains on CPUs",
                  "set resources.gpus_per_node, or train.backend = \"auto\"");
  }
}

void check_first_weights(const Config& config) {
  if (config.has("train.weights"))
    check_readable(config, "train.weights", "a safetensors file or a checkpoint");
}

void check_inputs(const Config& config) {
  if (!config.uses_recipe()) return;
  const fs::path path = config.text("data.path");
  if (config.text("train.recipe") == "gpt") {
    check_readable(config, "data.path", "a text file", "FILE");
    if (!is_file(path / "train.bin") || !is_file(path / "val.bin")) check_text(config, path);
    return;
  }
  check_readable(config, "data.path", "the folder of the IDX files");
  if (!is_dir(path))
    config.reject("data.path", "data.path: " + path.string() + " is not a folder",
                  "name the folder of the IDX files");
}

}  // namespace run::config
