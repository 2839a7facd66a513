#pragma once

#include <vector>

#include "base/files.hpp"

namespace run::store {

// The changes that a resume makes to a run folder. What they replace is kept beside it, as NAME.before-N.
// Unless the revision is kept, everything is put back.
class Revision {
 public:
  static constexpr const char* kMark = ".before-";

  explicit Revision(int launch) : launch_(launch) {}
  Revision(const Revision&) = delete;
  Revision& operator=(const Revision&) = delete;
  ~Revision();

  // Moves a folder out of the way, for the caller to make a new one. Returns where it went.
  fs::path set_aside(const fs::path& dir);

  // Saves a file's contents, for the caller to replace them. `lasting` is false for one that can be made
  // again.
  void save(const fs::path& file, bool lasting = true);

  void keep();

 private:
  struct Change {
    fs::path path;
    fs::path backup;  // not there if the path was not
    bool lasting;
  };
  fs::path backup_of(const fs::path& path) const;

  int launch_;
  std::vector<Change> changes_;
};

}  // namespace run::store
