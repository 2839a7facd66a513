#include "store/run_info.hpp"

#include <fmt/format.h>

#include "base/env.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "base/version.hpp"
#include "store/hash.hpp"

namespace run::store {
namespace {

constexpr size_t kRunIdBytes = 8;

// If run.json has no id, the id is derived from fields that never change. The points of a sweep have the same
// creation time, so their folder names are included.
std::string derived_id(const RunFolder& folder, const RunInfo& info) {
  const std::string point = folder.is_point() ? folder.dir.filename().string() : "";
  return hash_bytes(fmt::format("{} {} {}", info.created, info.host, point)).substr(0, 2 * kRunIdBytes);
}

}  // namespace

void to_json(Json& json, const Parent& parent) {
  json = {{"run_dir", parent.dir.string()},
          {"run_id", parent.run_id},
          {"checkpoint", parent.checkpoint},
          {"step", or_null(parent.step)},
          {"evaluation", or_null(parent.evaluation)}};
}

std::string new_run_id() { return random_hex(kRunIdBytes); }

RunInfo RunInfo::now(const std::string& name, const Strings& argv) {
  RunInfo info{name, epoch_seconds(), host_name(), fs::current_path(), argv, nullptr, {{"run", kVersion}}};
  info.run_id = new_run_id();
  return info;
}

fs::path RunInfo::work_dir(const RunFolder& folder) const {
  if (!snapshot_of) return cwd;
  return cwd == *snapshot_of ? folder.code() : folder.code() / cwd.lexically_relative(*snapshot_of);
}

void write_info(const RunFolder& folder, const RunInfo& info) {
  const Json snapshot =
      info.snapshot_of ? Json{{"source", info.snapshot_of->string()}, {"links", info.links}} : Json();
  replace_file(folder.info(), to_pretty({{"format", kFolderFormat},
                                         {"run_id", info.run_id},
                                         {"name", info.name},
                                         {"created", info.created},
                                         {"host", info.host},
                                         {"cwd", info.cwd.string()},
                                         {"argv", info.argv},
                                         {"git", info.git},
                                         {"versions", info.versions},
                                         {"snapshot", snapshot},
                                         {"program", or_null(info.program)},
                                         {"parent", or_null(info.parent)}}));
}

RunInfo read_info(const RunFolder& folder) {
  const auto text = read_file_if_there(folder.info());
  if (!text) {
    throw UsageError(folder.dir.string() + " is not a run folder: it has no run.json",
                     "give a folder that `run submit` printed, such as runs/gpt/run_3");
  }
  try {
    const Json json = parse_json(*text);
    check_format(folder.dir, json.at("format"), kFolderFormat,
                 "use a later version, such as " + folder.program("run").string());
    RunInfo info{json.at("name"), json.at("created"), json.at("host"), json.at("cwd").get<std::string>(),
                 json.at("argv")};
    const auto id = find_field<std::string>(json, "run_id");
    info.run_id = id ? *id : derived_id(folder, info);
    info.git = json.at("git");
    info.versions = json.at("versions");
    info.program = find_field<std::string>(json, "program");
    if (const Json snapshot = json.value("snapshot", Json()); !snapshot.is_null()) {
      info.snapshot_of = snapshot.at("source").get<std::string>();
      info.links = snapshot.at("links").get<Strings>();
    }
    if (const auto parent = find_field<Json>(json, "parent")) {
      info.parent = {parent->at("run_dir").get<std::string>(), parent->at("run_id"), parent->at("checkpoint"),
                     find_field<int64_t>(*parent, "step"), find_field<int64_t>(*parent, "evaluation")};
    }
    return info;
  } catch (const Json::exception&) {
    throw UsageError(folder.info().string() + " is damaged",
                     "restore it, or copy it from another run of this config");
  }
}

}  // namespace run::store
