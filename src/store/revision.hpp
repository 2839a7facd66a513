#pragma once

#include <vector>

#include "base/files.hpp"

namespace run::store {

// Tracks the changes that a resume makes to a run folder. Each replaced file or folder is backed up as
// NAME.before-N. The destructor restores the backups unless `keep` was called.
class Revision {
 public:
  static constexpr const char* kMark = ".before-";

  explicit Revision(int launch) : launch_(launch) {}
  Revision(const Revision&) = delete;
  Revision& operator=(const Revision&) = delete;
  ~Revision();

  // Renames a folder so that the caller can create a new one, and returns the new name.
  fs::path set_aside(const fs::path& dir);

  // Backs up a file that the caller is about to replace. If `lasting` is false, `keep` deletes the backup,
  // which suits a file that can be generated again.
  void save(const fs::path& file, bool lasting = true);

  void keep();

 private:
  struct Change {
    fs::path path;
    fs::path backup;  // does not exist if `path` did not exist
    bool lasting;
  };
  fs::path backup_of(const fs::path& path) const;

  int launch_;
  std::vector<Change> changes_;
};

}  // namespace run::store
