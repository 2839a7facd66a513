#include "checkpoint/catalog.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/file_tree.hpp"
#include "base/random.hpp"
#include "checkpoint/staging.hpp"
#include "store/run_folder.hpp"

namespace run::checkpoint {
namespace {

constexpr std::string_view kLabelPrefix = ".label-";
constexpr std::string_view kEarlierSuffix = ".earlier-";

std::optional<int64_t> step_in(std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  const auto step = store::number_after(kStepPrefix, name.substr(0, dot));
  const bool is_ours = step && name_of_step(*step) == name.substr(0, dot) &&
                       (dot == name.size() || store::number_after(kEarlierSuffix, name.substr(dot)));
  return is_ours ? step : std::nullopt;
}

}  // namespace

std::string name_of_step(int64_t step) { return fmt::format("{}{:08}", kStepPrefix, step); }

std::string earlier_name(const Checkpoint& checkpoint) {
  return fmt::format("{}{}{}", name_of_step(checkpoint.step), kEarlierSuffix, checkpoint.sequence());
}

std::vector<Checkpoint> list_checkpoints(const fs::path& dir) {
  check_not_dangling(dir);
  std::vector<Checkpoint> all;
  for (const std::string& name : list_dir(dir)) {
    if (const auto step = step_in(name)) all.push_back({dir / name, *step, read_manifest(dir / name)});
  }
  std::error_code no_link;
  const fs::path last = fs::read_symlink(dir / "last", no_link);
  // Among checkpoints without a sequence number, the link `last` tells which was committed last.
  std::ranges::sort(all, std::greater(), [&](const Checkpoint& one) {
    const bool is_last = one.sequence() == 0 && one.dir.filename() == last;
    return std::tuple(is_last, one.sequence(), one.manifest ? one.manifest->attempt : -1,
                      one.manifest ? one.manifest->time : 0, one.step);
  });
  return all;
}

bool is_label(std::string_view name) {
  const auto fits = [](char c) { return is_word_char(c) || c == '-'; };
  return !name.empty() && name.size() <= 100 && std::ranges::all_of(name, fits) && name != "last" &&
         !name.starts_with(kStepPrefix) && !parse_count(name);
}

fs::path label_file(const fs::path& checkpoint, std::string_view label) {
  return checkpoint / fmt::format("{}{}", kLabelPrefix, label);
}

void add_label(const fs::path& checkpoint, std::string_view label, std::string_view contents) {
  // A label that is there stays as it is, since the manifest may list it.
  create_file(label_file(checkpoint, label), contents);
  sync_path(checkpoint);
}

std::set<std::string> labels_of(const fs::path& checkpoint) {
  std::set<std::string> labels;
  for (const std::string& name : list_dir(checkpoint)) {
    if (name.starts_with(kLabelPrefix) && is_label(name.substr(kLabelPrefix.size())))
      labels.insert(name.substr(kLabelPrefix.size()));
  }
  return labels;
}

void update_links(const fs::path& dir, const std::vector<Checkpoint>& newest_first) {
  std::map<std::string, fs::path> links;
  for (const Checkpoint& one : newest_first) {
    links.emplace("last", one.dir.filename());
    for (const std::string& label : labels_of(one.dir)) links.emplace(label, one.dir.filename());
  }
  for (const std::string& name : list_dir(dir)) {
    std::error_code no_link;
    const bool is_ours = step_in(fs::read_symlink(dir / name, no_link).native()).has_value();
    if (is_ours && !links.contains(name) && !fs::exists(dir / name)) remove_tree(dir / name);
  }
  for (const auto& [name, target] : links) {
    const fs::path draft = scratch_path(dir);
    create_link(target, draft);
    rename_path(draft, dir / name);
  }
  sync_path(dir);
}

fs::path rename_aside(const fs::path& dir, int64_t step, std::string_view why) {
  fs::path target = dir.parent_path() / fmt::format("{}.{}-{}", name_of_step(step), why, random_hex(3));
  rename_path(dir, target);
  return target;
}

}  // namespace run::checkpoint
