#include "store/git.hpp"

#include "base/error.hpp"
#include "base/process.hpp"

namespace run::store {
namespace {

// Runs a git command with -z on everything in the tree except `skipped`, and returns the entries it prints.
Strings git_entries(const fs::path& tree, const fs::path& skipped, const Env& env, Strings arguments) {
  arguments.emplace_back("-z");
  if (skipped != tree && is_within(skipped, tree))
    arguments.insert(arguments.end(),
                     {"--", ":(exclude,literal)" + skipped.lexically_relative(tree).string()});
  const Output output = run_git(tree, arguments, env);
  if (!output.exit.ok()) throw Error("git " + output.exit.describe() + ": " + std::string(trim(output.err)));
  Strings entries = split(output.out, '\0');
  std::erase(entries, "");
  return entries;
}

}  // namespace

Output run_git(const fs::path& tree, const Strings& arguments, Env env) {
  // Inside a git hook these variables are set, and would point every command at the hook's repository.
  for (const char* name : {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}) env.erase(name);
  Strings argv{"git", "--no-optional-locks", "-C", tree};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return capture(argv, env, std::chrono::minutes(10));
}

std::optional<fs::path> find_work_tree(const fs::path& dir) {
  if (is_file(dir / ".git/HEAD") || is_file(dir / ".git")) return dir;
  return dir == dir.parent_path() ? std::nullopt : find_work_tree(dir.parent_path());
}

std::optional<fs::path> find_project(const fs::path& dir, const Env& env) {
  auto tree = find_work_tree(dir);
  std::error_code error;
  return tree && *tree != dir && fs::equivalent(*tree, lookup(env, "HOME").value_or(""), error) ? std::nullopt
                                                                                                : tree;
}

GitFiles list_git_files(const fs::path& tree, const fs::path& skipped, const Env& env) {
  const auto list = [&](const Strings& arguments) { return git_entries(tree, skipped, env, arguments); };
  GitFiles files{list({"ls-files", "--cached"}), list({"ls-files", "--others", "--exclude-standard"}),
                 list({"ls-files", "--others", "--exclude-standard", "--directory"}),
                 list({"ls-files", "--others", "--exclude-standard", "--directory", "--ignored"})};
  std::erase_if(files.untracked_dirs, [](const std::string& path) { return !path.ends_with('/'); });
  return files;
}

Json git_state(const fs::path& dir, const fs::path& skipped, const Env& env) {
  constexpr std::string_view kCommit = "# branch.oid ";
  const auto tree = find_project(dir, env);
  if (!tree) return nullptr;
  try {
    Json state{{"commit", nullptr}, {"dirty", false}};
    for (const std::string& entry : git_entries(
             *tree, skipped, env, {"status", "--porcelain=v2", "--branch", "--untracked-files=normal"})) {
      if (entry.starts_with(kCommit) && !entry.ends_with("(initial)"))
        state["commit"] = entry.substr(kCommit.size());
      if (!entry.starts_with('#')) state["dirty"] = true;
    }
    return state;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace run::store
