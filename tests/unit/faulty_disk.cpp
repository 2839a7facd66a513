#include "faulty_disk.hpp"

#include <dirent.h>
#include <sys/types.h>

#include <cerrno>

namespace run {
namespace {

thread_local FaultyDisk* faulty_disk = nullptr;

bool disk_fails() {
  if (faulty_disk == nullptr || !faulty_disk->strikes()) return false;
  errno = EIO;
  return true;
}

}  // namespace

FaultyDisk::FaultyDisk(Kind kind, int operations_before)
    : kind_(kind), operations_before_(operations_before) {
  faulty_disk = this;
}

FaultyDisk::~FaultyDisk() { faulty_disk = nullptr; }

bool FaultyDisk::strikes() {
  const int number = count_++;
  return kind_ == Kind::kCrash ? number >= operations_before_ : number == operations_before_;
}

}  // namespace run

// NOLINTBEGIN: the linker's --wrap option dictates these names
#define RUN_WRAP(Result, failure, name, parameters, arguments) \
  extern "C" Result __real_##name parameters;                  \
  extern "C" Result __wrap_##name parameters { return run::disk_fails() ? failure : __real_##name arguments; }

RUN_WRAP(int, -1, open, (const char* path, int flags, mode_t mode), (path, flags, mode))
RUN_WRAP(DIR*, nullptr, opendir, (const char* path), (path))
RUN_WRAP(ssize_t, -1, read, (int fd, void* data, size_t size), (fd, data, size))
RUN_WRAP(ssize_t, -1, pread, (int fd, void* data, size_t size, off_t at), (fd, data, size, at))
RUN_WRAP(ssize_t, -1, write, (int fd, const void* data, size_t size), (fd, data, size))
RUN_WRAP(int, -1, mkdir, (const char* path, mode_t mode), (path, mode))
RUN_WRAP(int, -1, rename, (const char* from, const char* to), (from, to))
RUN_WRAP(int, -1, link, (const char* from, const char* to), (from, to))
RUN_WRAP(int, -1, symlink, (const char* from, const char* to), (from, to))
RUN_WRAP(int, -1, unlink, (const char* path), (path))
RUN_WRAP(int, -1, rmdir, (const char* path), (path))

// No unit test can cut the power, so none needs to wait for the disk.
extern "C" int __wrap_fsync(int /*fd*/) { return run::disk_fails() ? -1 : 0; }
// NOLINTEND
