#include "worker/local_dir.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "protocol/auth.hpp"

namespace run::worker {
namespace {

// TMPDIR may be inherited from the login node, and not exist on this node.
fs::path scratch_root(const Env& env) {
  for (const char* name : {"SLURM_TMPDIR", "TMPDIR"}) {
    const auto dir = lookup(env, name);
    if (dir && is_dir(*dir) && access(dir->c_str(), W_OK) == 0) return fs::absolute(*dir);
  }
  return "/tmp";
}

}  // namespace

LocalDir::LocalDir(const std::string& secret, const std::string& node, bool owner, const Env& env)
    : path_(scratch_root(env) / ("run-" + protocol::hmac(secret, "local " + node).substr(0, 12))),
      owned_(owner) {
  create_dir(path_, 0700);
  struct stat info{};
  if (lstat(path_.c_str(), &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != geteuid())
    throw Error(path_.string() + " is not a folder that you own", "set TMPDIR to a folder of your own");
}

LocalDir::~LocalDir() {
  if (!owned_) return;
  unlink(marker().c_str());
  remove_tree(path_);
}

void LocalDir::mark_set_up() const { create_file(marker(), ""); }

}  // namespace run::worker
