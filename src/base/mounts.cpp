#include "base/mounts.hpp"

#include <mntent.h>

#include <array>
#include <memory>

namespace run {

bool Mount::is_remote() const {
  return has(
      {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "panfs", "wekafs", "dvs", "fuse"},
      split(type, '.').front());
}

std::vector<Mount> mounts() {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "re"), endmntent);
  std::vector<Mount> found;
  std::array<char, 16384> line{};
  for (mntent entry{}; table && getmntent_r(table.get(), &entry, line.data(), line.size()) != nullptr;)
    found.push_back({entry.mnt_dir, entry.mnt_type});
  return found;
}

// A later mount hides an earlier one on the same folder.
Mount mount_holding(const fs::path& path) {
  Mount found;
  for (const Mount& mount : mounts()) {
    if (is_within(path, mount.dir) && mount.dir.native().size() >= found.dir.native().size()) found = mount;
  }
  return found;
}

}  // namespace run
