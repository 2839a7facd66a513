#pragma once

#include <functional>
#include <future>
#include <map>

#include "store/run_folder.hpp"

// What a worker finds out about the shared file systems, and does for its ranks there.
namespace run::worker {

// Writes a small file to the run folder and removes it. Returns errno if that fails, and else 0.
int try_writing_to(const store::RunFolder& folder);

// Flushes the files in a checkpoint's staging folder that this worker's ranks still have open or mapped for
// writing. NFS sends a file to its server when it is closed, and until then no other node can flush it.
// Throws an Error if that fails, as it does when a quota is full.
void flush_open_files(const fs::path& staging);

// Finds out whether the ranks wait for a file system, by making requests that no cache can answer.
class StorageCheck {
 public:
  // Asks each file system that the ranks now use, unless it has yet to answer an earlier request. The run
  // folder's is left to the node's first worker.
  void start(const store::RunFolder& folder, bool is_first_on_node);

  // A folder of the latest check whose file system has not yet answered; empty if there is none.
  std::string waiting_for() const;

 private:
  void ask(const fs::path& dir, std::function<void()> request);

  std::vector<fs::path> in_use_;
  std::map<fs::path, std::future<void>> answers_;
};

}  // namespace run::worker
