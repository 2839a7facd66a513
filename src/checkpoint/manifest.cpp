#include "checkpoint/manifest.hpp"

#include "base/error.hpp"
#include "base/json.hpp"

namespace run::checkpoint {
namespace {

// JSON cannot hold a name that is not UTF-8, so such files are in a separate list, with their names as bytes.
constexpr const char* kOtherFiles = "other_files";

store::Digest digest_in(const Json& entry) { return {entry.at("size"), entry.at("xxh3_128")}; }

}  // namespace

std::optional<Manifest> read_manifest(const fs::path& dir) {
  const auto text = read_file_if_there(dir / kManifestName);
  if (!text) return std::nullopt;
  try {
    const Json json = parse_json(*text);
    if (json.at("format").get<int>() > kFormat)
      throw Error(dir.string() + " was written by a later version of run", "resume with that version");
    Manifest manifest{json.at("step"), json.value("attempt", 0), json.value("time", 0.0),
                      json.value("sequence", int64_t{0}), json.value("staging", "")};
    if (json.contains("diverged_step")) manifest.diverged_step = json.at("diverged_step").get<int64_t>();
    for (const auto& [name, entry] : json.at("files").items()) manifest.files[name] = digest_in(entry);
    for (const Json& entry : json.value(kOtherFiles, Json::array())) {
      const auto bytes = entry.at("name").get<std::vector<uint8_t>>();
      manifest.files[{bytes.begin(), bytes.end()}] = digest_in(entry);
    }
    return manifest;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void write_manifest(const fs::path& dir, const Manifest& manifest) {
  Json json{{"format", kFormat},
            {"step", manifest.step},
            {"attempt", manifest.attempt},
            {"time", manifest.time},
            {"sequence", manifest.sequence}};
  if (!manifest.staging.empty()) json["staging"] = manifest.staging;
  if (manifest.diverged_step) json["diverged_step"] = *manifest.diverged_step;
  Json::object_t files;
  for (const auto& [name, digest] : manifest.files) {
    Json entry{{"size", digest.size}, {"xxh3_128", digest.hash}};
    if (is_utf8(name)) {
      files.emplace_back(name, std::move(entry));
    } else {
      entry["name"] = std::vector<uint8_t>(name.begin(), name.end());
      json[kOtherFiles].push_back(std::move(entry));
    }
  }
  json["files"] = std::move(files);
  replace_file(dir / kManifestName, to_pretty(json));
  sync_path(dir);
}

}  // namespace run::checkpoint
