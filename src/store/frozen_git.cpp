#include "store/frozen_git.hpp"

#include <fmt/format.h>

#include "store/git.hpp"

namespace run::store {
namespace {

// The config includes that of the original repository. Otherwise git would know no remote, and would handle
// line endings and filters differently.
std::string frozen_config(const fs::path& original, bool uses_sha256) {
  const std::string path =
      replace_all(replace_all((original / "config").native(), "\\", "\\\\"), "\"", "\\\"");
  return fmt::format("[include]\npath = \"{}\"\n[core]\nrepositoryformatversion = {}\nbare = false\n{}", path,
                     uses_sha256 ? 1 : 0, uses_sha256 ? "[extensions]\nobjectformat = sha256\n" : "");
}

// The links need their own patterns, because a pattern such as data/ ignores a folder but not a link to it.
std::string excludes_for(const Strings& links) {
  std::string text;
  for (const std::string& link : links) {
    text += '/';
    for (const char c : link.ends_with('/') ? link.substr(0, link.size() - 1) : link)
      text += contains("*?[\\ ", {&c, 1}) ? std::string{'\\', c} : std::string{c};
    text += '\n';
  }
  return text;
}

}  // namespace

void freeze_repository(const fs::path& tree, const fs::path& copy, const Strings& links, const Env& env) {
  const Output facts =
      run_git(tree, {"rev-parse", "--git-common-dir", "HEAD", "--symbolic-full-name", "HEAD"}, env);
  const Strings lines = split(trim(facts.out), '\n');
  if (!facts.exit.ok() || lines.size() != 3) return;
  const fs::path original = (tree / lines[0]).lexically_normal();
  const std::string& commit = lines[1];
  const std::string& branch = lines[2];

  const fs::path git = copy / ".git";
  for (const char* dir : {"", "refs", "info", "objects", "objects/info"}) create_dir(git / dir);
  const auto write = [&](const char* name, std::string_view text) { create_file(git / name, text); };
  write("objects/info/alternates", (original / "objects").string() + "\n");
  write("config", frozen_config(original, commit.size() == 64));
  write("packed-refs", run_git(tree, {"show-ref"}, env).out);
  write("info/exclude",
        read_file_if_there(original / "info/exclude").value_or("") + "\n" + excludes_for(links));
  if (const auto shallow = read_file_if_there(original / "shallow")) write("shallow", *shallow);
  write("HEAD", (branch == "HEAD" ? commit : "ref: " + branch) + "\n");
  // With an index, `git diff` and `git describe --dirty` show the changes that were not yet committed.
  run_git(copy, {"--git-dir=.git", "--work-tree=.", "-c", "core.hooksPath=/dev/null", "read-tree", "HEAD"},
          env);
}

}  // namespace run::store
