#include "store/checkpoints.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <ranges>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "store/events.hpp"
#include "store/hash.hpp"
#include "store/parts.hpp"

namespace run::store {
namespace {

constexpr const char* kManifest = "manifest.json";
constexpr std::string_view kLabelPrefix = ".label-";
constexpr std::string_view kScratchPrefix = ".partial-";  // being written or being deleted

fs::path staging_dir(const RunFolder& folder, int attempt, int64_t step) {
  return staging_prefix(folder, attempt) + std::to_string(step);
}

fs::path scratch_path(const RunFolder& folder) {
  return folder.checkpoints() / fmt::format("{}{}", kScratchPrefix, random_hex(6));
}

void write_manifest(const fs::path& staging, int attempt, int64_t step) {
  if (fs::exists(staging / kManifest))
    throw Error(fmt::format("a checkpoint cannot hold a {} of its own", kManifest),
                "rename the file, or put it into a subfolder");
  Json files = Json::object();
  for (const auto& entry : fs::recursive_directory_iterator(staging)) {
    sync_path(entry.path());
    if (!entry.is_regular_file()) continue;
    // The size as it was read, since NFS may remember an earlier one.
    const Digest digest = hash_file(entry.path());
    files[entry.path().lexically_relative(staging)] = {{"size", digest.size}, {"xxh3_128", digest.hash}};
  }
  const Json manifest{{"format", kCheckpointFormat},
                      {"step", step},
                      {"attempt", attempt},
                      {"time", epoch_seconds()},
                      {"files", files}};
  replace_file(staging / kManifest, to_pretty(manifest));
  sync_path(staging);
}

// Later steps than `step` are there only if they were found damaged. They stay, for their owner to look at.
void prune(const RunFolder& folder, int64_t step, int keep, const std::set<int64_t>& linked) {
  for (const int64_t old : checkpoint_steps(folder.checkpoints())) {
    // Renamed first, so that a half-deleted folder never looks like a checkpoint.
    if (old <= step && keep-- <= 0 && !linked.contains(old))
      rename_path(checkpoint_dir(folder, old), scratch_path(folder));
  }
  for (const std::string& name : list_dir(folder.checkpoints())) {
    std::error_code ignored;  // the next commit tries again
    if (name.starts_with(kScratchPrefix)) fs::remove_all(folder.checkpoints() / name, ignored);
  }
}

}  // namespace

std::string checkpoint_name(int64_t step) { return fmt::format("{}{:08}", kStepPrefix, step); }

fs::path checkpoint_dir(const RunFolder& folder, int64_t step) {
  return folder.checkpoints() / checkpoint_name(step);
}

std::vector<int64_t> checkpoint_steps(const fs::path& dir) {
  std::vector<int64_t> steps;
  for (const std::string& name : list_dir(dir)) {
    const auto step = number_after(kStepPrefix, name);
    if (step && checkpoint_name(*step) == name) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

bool has_manifest(const fs::path& dir) { return is_file(dir / kManifest); }

int64_t step_of_checkpoint(const fs::path& checkpoint) {
  const Json manifest = Json::parse(read_file(checkpoint / kManifest), nullptr, false);
  if (manifest.is_object() && manifest.value("step", Json()).is_number_unsigned()) return manifest.at("step");
  throw Error("the manifest of " + checkpoint.string() + " names no step");
}

bool is_label(std::string_view name) {
  const auto fits = [](char c) { return is_word_char(c) || c == '-'; };
  return !name.empty() && name.size() <= 100 && std::ranges::all_of(name, fits) && name != "last" &&
         !name.starts_with(kStepPrefix) && !parse_count(name);
}

void add_label(const fs::path& staging, const std::string& label) {
  open_file(staging / (std::string(kLabelPrefix) + label), O_WRONLY | O_CREAT);
}

std::set<int64_t> link_checkpoints(const RunFolder& folder, int64_t last) {
  std::map<std::string, int64_t> links{{"last", last}};
  for (const int64_t step : checkpoint_steps(folder.checkpoints())) {
    if (step > last) continue;
    for (const std::string& name : list_dir(checkpoint_dir(folder, step))) {
      if (name.starts_with(kLabelPrefix) && is_label(name.substr(kLabelPrefix.size())))
        links.emplace(name.substr(kLabelPrefix.size()), step);
    }
  }
  for (const auto& [name, step] : links) {
    const fs::path draft = scratch_path(folder);
    fs::create_directory_symlink(checkpoint_name(step), draft);
    rename_path(draft, folder.checkpoints() / name);
  }
  sync_path(folder.checkpoints());
  const auto steps = std::views::values(links);
  return {steps.begin(), steps.end()};
}

std::optional<int64_t> highest_checkpoint(const RunFolder& folder) {
  const std::vector<int64_t> steps = checkpoint_steps(folder.checkpoints());
  return steps.empty() ? std::nullopt : std::optional(steps.front());
}

std::string staging_prefix(const RunFolder& folder, int attempt) {
  return folder.checkpoints() / fmt::format("{}{}-", kScratchPrefix, attempt);
}

uintmax_t staged_amount(const RunFolder& folder, int attempt, int64_t step) {
  uintmax_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(staging_dir(folder, attempt, step), error), end;
       !error && entry != end; entry.increment(error)) {
    // Blocks too, since ranks that share a file fill it without making it longer.
    struct stat info{};
    if (stat(entry->path().c_str(), &info) == 0)
      bytes += static_cast<uintmax_t>(info.st_size + info.st_blocks);
  }
  return bytes;
}

void discard_staged(const RunFolder& folder, int attempt) {
  for (const std::string& name : list_dir(folder.checkpoints())) {
    const fs::path path = folder.checkpoints() / name;
    std::error_code ignored;
    if (path.string().starts_with(staging_prefix(folder, attempt))) fs::remove_all(path, ignored);
  }
}

fs::path stage_checkpoint(const RunFolder& folder, int attempt, int64_t step) {
  fs::path staging = staging_dir(folder, attempt, step);
  create_dir(folder.checkpoints());
  create_dir(staging);
  return staging;
}

void commit_checkpoint(const RunFolder& folder, int attempt, int64_t step, int keep) {
  const fs::path staging = staging_dir(folder, attempt, step);
  const fs::path target = checkpoint_dir(folder, step);
  if (list_dir(staging).empty()) {
    const std::string hint = "save into the folder that the checkpoint gives you";
    const auto before = highest_checkpoint(folder);
    // It would push out checkpoints that hold something.
    if (before && list_dir(checkpoint_dir(folder, *before)).size() > 1)
      throw Error("no rank wrote a file into it", hint);
    warn("the checkpoint of step {} is empty; {}", step, hint);
  }
  check_parts(staging);
  write_manifest(staging, attempt, step);
  if (is_superseded(folder, attempt)) {
    throw Error(
        fmt::format("attempt {} may not commit step {}: a later attempt has taken over", attempt, step));
  }
  if (!fs::exists(target)) {
    rename_path(staging, target);
  } else if (const bool damaged = find_damage(target).has_value();
             damaged ||
             renameat2(AT_FDCWD, staging.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) != 0) {
    // A step saved again replaces the earlier save, in one move where the file system can do that.
    rename_path(target, damaged ? fs::path(fmt::format("{}.damaged-{}", target.string(), random_hex(3)))
                                : scratch_path(folder));
    rename_path(staging, target);
  }
  prune(folder, step, keep, link_checkpoints(folder, step));
}

std::optional<std::string> find_damage(const fs::path& checkpoint) {
  // Any other failure to read is thrown: it says nothing about the checkpoint, and may pass.
  const auto text = read_file_if_there(checkpoint / kManifest);
  if (!text) return "it has no manifest";
  try {
    const Json manifest = Json::parse(*text);
    if (manifest.at("format").get<int>() > kCheckpointFormat) {
      throw Error(checkpoint.string() + " was written by a later version of run", "resume with that version");
    }
    for (const auto& [name, entry] : manifest.at("files").items()) {
      const fs::path path = checkpoint / name;
      if (!fs::is_regular_file(path)) return name + " is missing";
      if (fs::file_size(path) != entry.at("size").get<uintmax_t>()) return name + " has the wrong size";
      if (hash_file(path).hash != entry.at("xxh3_128").get<std::string>())
        return name + " has the wrong hash";
    }
  } catch (const Json::exception&) {
    return "its manifest cannot be read";
  }
  return std::nullopt;
}

std::optional<int64_t> newest_checkpoint(const RunFolder& folder) {
  const std::vector<int64_t> steps = checkpoint_steps(folder.checkpoints());
  for (const int64_t step : steps) {
    const auto damage = find_damage(checkpoint_dir(folder, step));
    if (!damage) return step;
    warn("skipping the damaged checkpoint {}: {}", checkpoint_dir(folder, step).string(), *damage);
  }
  if (!steps.empty()) warn("no sound checkpoint is left, so the program starts from the beginning");
  return std::nullopt;
}

}  // namespace run::store
