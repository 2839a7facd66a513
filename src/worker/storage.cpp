#include "worker/storage.hpp"

#include <fcntl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/mounts.hpp"
#include "base/random.hpp"
#include "worker/program.hpp"

namespace run::worker {
namespace {

std::vector<ProcessInfo> own_descendants() { return ProcessTree::scan().descendants(getpid()); }

fs::path proc_dir(pid_t pid) { return "/proc/" + std::to_string(pid); }

// Whether one of its threads is in an uninterruptible sleep, as it is while it waits for NFS. A GPU's driver
// puts threads to sleep in the same way, and is told by the name of the kernel function.
bool is_blocked(const ProcessInfo& process) {
  return std::ranges::any_of(list_dir(proc_dir(process.pid) / "task"), [](const std::string& name) {
    const auto thread = static_cast<pid_t>(parse_count(name).value_or(0));
    return process_info(thread).value_or(ProcessInfo{}).state == 'D' &&
           !contains_any(process_file(thread, "wchan"),
                         {"os_acquire", "nv_", "_nv", "uvm_", "amdgpu", "dma_fence"});
  });
}

// Many clusters have a dead mount that no one uses, which must not explain a hang. So a file system counts
// only if a rank has a file open on it, or if a rank is blocked, perhaps in opening one.
std::vector<Mount> mounts_in_use() try {
  std::vector<Mount> remote = mounts();
  std::erase_if(remote, std::not_fn(&Mount::is_remote));
  const std::vector<ProcessInfo> processes = own_descendants();
  if (std::ranges::any_of(processes, is_blocked)) return remote;
  std::vector<fs::path> files;
  for (const ProcessInfo& process : processes) {
    std::error_code gone;
    files.push_back(fs::read_symlink(proc_dir(process.pid) / "cwd", gone));
    for (OpenFile& file : open_files(process.pid)) files.push_back(std::move(file.path));
  }
  std::erase_if(remote, [&](const Mount& mount) {
    return std::ranges::none_of(files, [&](const fs::path& file) { return is_within(file, mount.dir); });
  });
  return remote;
} catch (const Error&) {
  return {};  // a process has ended meanwhile, or hides its files
}

bool is_awaited(const std::future<void>& answer) {
  return answer.valid() && answer.wait_for(Duration::zero()) == std::future_status::timeout;
}

std::vector<fs::path> files_mapped_for_writing(pid_t pid) {
  std::vector<fs::path> files;
  for (const std::string& line : split(process_file(pid, "maps"), '\n')) {
    if (contains(line, " rw-s ") && contains(line, "/")) files.emplace_back(line.substr(line.find('/')));
  }
  return files;
}

}  // namespace

int try_writing_to(const store::RunFolder& folder) {
  const fs::path probe = folder.logs() / (".probe-" + random_hex(6));
  Fd file(open(probe.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode));
  // NFS reports a full quota only when the file is closed.
  const int error = file && write_all(file.get(), "x") && close(file.release()) == 0 ? 0 : errno;
  unlink(probe.c_str());
  return error;
}

void flush_open_files(const fs::path& staging) {
  std::set<fs::path> files;
  for (const ProcessInfo& process : own_descendants()) {
    std::ranges::move(files_being_written(process.pid), std::inserter(files, files.end()));
    std::ranges::move(files_mapped_for_writing(process.pid), std::inserter(files, files.end()));
  }
  for (const fs::path& file : files) {
    // The folder's name is unique, and the path to it may lead through a link.
    if (std::ranges::find(file, staging.filename()) != file.end() && is_file(file)) sync_path(file);
  }
}

void StorageCheck::start(const store::RunFolder& folder, bool is_first_on_node) {
  in_use_.clear();
  if (is_first_on_node) ask(folder.dir, [folder] { try_writing_to(folder); });
  for (const Mount& mount : mounts_in_use()) {
    if (is_within(folder.dir, mount.dir)) continue;
    ask(mount.dir, [mount] {
      struct statfs info{};
      statfs(mount.dir.c_str(), &info);
    });
  }
}

// The request may be blocked for good, so its thread is never joined.
void StorageCheck::ask(const fs::path& dir, std::function<void()> request) {
  in_use_.push_back(dir);
  if (is_awaited(answers_[dir])) return;
  std::packaged_task<void()> task(std::move(request));
  answers_[dir] = task.get_future();
  std::thread(std::move(task)).detach();
}

std::string StorageCheck::waiting_for() const {
  const auto dir =
      std::ranges::find_if(in_use_, [&](const fs::path& one) { return is_awaited(answers_.at(one)); });
  return dir != in_use_.end() ? dir->string() : "";
}

}  // namespace run::worker
