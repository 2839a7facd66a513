#include "view/diff.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <map>
#include <set>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/process.hpp"
#include "config/toml.hpp"
#include "store/run_info.hpp"
#include "view/secrets.hpp"

namespace run::view {
namespace {

constexpr off_t kLargestToShow = off_t{1} << 20;

Json differing_settings(const store::RunFolder& first, const store::RunFolder& second) {
  const Json one = config::read_unchecked(first.config());
  const Json other = config::read_unchecked(second.config());
  for (const auto& [values, folder] : {std::tie(one, first), std::tie(other, second)}) {
    if (values.empty()) throw Error(folder.config().string() + " cannot be read", "restore it");
  }
  const Json shown_one = without_secrets(one);
  const Json shown_other = without_secrets(other);
  std::set<std::string> keys;
  for (const Json* values : {&one, &other}) {
    for (const auto& item : values->items()) keys.insert(item.key());
  }
  Json settings = Json::object();
  for (const std::string& key : keys) {
    if (config::toml_value(one.value(key, Json())) != config::toml_value(other.value(key, Json())))
      settings[key] = Json::array({shown_one.value(key, Json()), shown_other.value(key, Json())});
  }
  return settings;
}

// The snapshot's files and links, without what git and Python keep there for themselves.
void list_code(const fs::path& code, const fs::path& subfolder, std::map<std::string, FileInfo>& files) {
  for (const std::string& name : list_dir(code / subfolder)) {
    const auto info =
        name == ".git" || name == "__pycache__" ? std::nullopt : examine(code / subfolder / name);
    if (info && S_ISDIR(info->st_mode)) list_code(code, subfolder / name, files);
    if (info && (S_ISREG(info->st_mode) || S_ISLNK(info->st_mode))) files.emplace(subfolder / name, *info);
  }
}

bool have_same_contents(const fs::path& one, const FileInfo& info, const fs::path& other,
                        const FileInfo& other_info) {
  if (S_ISLNK(info.st_mode) != S_ISLNK(other_info.st_mode)) return false;
  if (S_ISLNK(info.st_mode)) return fs::read_symlink(one) == fs::read_symlink(other);
  return (info.st_dev == other_info.st_dev && info.st_ino == other_info.st_ino) ||
         same_bytes(open_file(one, O_RDONLY), open_file(other, O_RDONLY));
}

Json differing_files(const fs::path& first, const fs::path& second) {
  std::map<std::string, FileInfo> before;
  std::map<std::string, FileInfo> after;
  list_code(first, {}, before);
  list_code(second, {}, after);
  std::map<std::string, const char*> changes;
  for (const auto& [name, info] : after) {
    const auto old = before.find(name);
    if (old == before.end()) changes[name] = "added";
    if (old != before.end() && !have_same_contents(first / name, old->second, second / name, info))
      changes[name] = "changed";
  }
  for (const auto& [name, info] : before) {
    if (!after.contains(name)) changes[name] = "removed";
  }
  Json files = Json::array();
  for (const auto& [name, change] : changes) files.push_back({{"path", name}, {"change", change}});
  return files;
}

std::string describe_code(const Json& run) {
  const Json& git = run.at("git");
  const std::string commit = git.is_object() ? config::plain_text(git.value("commit", Json())) : "";
  const std::string origin = commit.empty()
                                 ? "no git commit"
                                 : fmt::format("commit {:.12}{}", commit,
                                               git.value("dirty", false) ? ", with uncommitted changes" : "");
  return one_line(fmt::format("{}: {}, and {} snapshot", run.at("name").get<std::string>(), origin,
                              run.at("has_snapshot") == true ? "a" : "no"));
}

void add_changed_lines(const Json& runs, const std::string& path, const Style& style, const Env& env,
                       Strings& lines) {
  Strings command{"diff", "-u"};
  for (const Json& run : runs)
    command.insert(command.end(), {"-L", run.at("name").get<std::string>() + "/code/" + path});
  for (const Json& run : runs) {
    const fs::path file = store::RunFolder{run.at("run_dir").get<std::string>()}.code() / path;
    const auto info = examine(file);
    if (!info || !S_ISREG(info->st_mode) || info->st_size > kLargestToShow) return;
    command.push_back(file);
  }
  lines.emplace_back();
  for (const std::string& line : split(trim(capture(command, env, std::chrono::minutes(1)).out), '\n')) {
    const Colour colour = line.starts_with('+')   ? Colour::kGreen
                          : line.starts_with('-') ? Colour::kRed
                                                  : Colour::kPlain;
    lines.push_back(style.paint(replace_all(printable(line), "\r", ""), colour));
  }
}

}  // namespace

Json compare_runs(const store::RunFolder& first, const store::RunFolder& second) {
  Json runs = Json::array();
  for (const store::RunFolder& folder : {first, second}) {
    runs.push_back({{"run_dir", folder.dir.string()},
                    {"name", folder.label()},
                    {"git", store::read_info(folder).git},
                    {"has_snapshot", is_dir(folder.code())}});
  }
  const bool have_snapshots = is_dir(first.code()) && is_dir(second.code());
  return {{"runs", runs},
          {"settings", differing_settings(first, second)},
          {"files", have_snapshots ? differing_files(first.code(), second.code()) : Json()}};
}

Strings render_comparison(const Json& comparison, bool with_lines, const Style& style, const Env& env) {
  const Json& runs = comparison.at("runs");
  const auto cell = [](const Json& value) {
    return value.is_null() ? "(not set)" : one_line(config::toml_value(value));
  };
  std::vector<Strings> rows;
  for (const auto& item : comparison.at("settings").items())
    rows.push_back({one_line(item.key()), cell(item.value().at(0)), cell(item.value().at(1))});
  const auto name = [&](size_t index) { return one_line(runs.at(index).at("name").get<std::string>()); };
  // A difference may be at the end of a long value, so no line is cut to the terminal's width.
  Strings lines =
      rows.empty() ? Strings{"the settings are the same"}
                   : render_table({{"SETTING"}, {name(0)}, {name(1)}}, rows, {style.colour, style.unicode});
  lines.insert(lines.end(), {"", describe_code(runs.at(0)), describe_code(runs.at(1))});
  const Json& files = comparison.at("files");
  if (files.is_null()) {
    lines.emplace_back("their files cannot be compared without two snapshots");
    return lines;
  }
  if (files.empty()) lines.emplace_back("the files of the snapshots are the same");
  for (const Json& file : files)
    lines.push_back(fmt::format("  {:<8} {}", file.at("change").get<std::string>(),
                                one_line(file.at("path").get<std::string>())));
  for (const Json& file : files) {
    if (with_lines && file.at("change") == "changed")
      add_changed_lines(runs, file.at("path"), style, env, lines);
  }
  return lines;
}

}  // namespace run::view
