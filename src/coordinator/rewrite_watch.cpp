#include "coordinator/rewrite_watch.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace run::coordinator {
namespace {

constexpr uint32_t kWritten = IN_CLOSE_WRITE | IN_MOVED_TO;
// inotify merges consecutive equal events, so IN_OPEN is watched too, to keep two saves apart.
constexpr uint32_t kWatched = kWritten | IN_OPEN | IN_MOVED_FROM | IN_ONLYDIR;
// A save that comes later than this is assumed to come from training.
constexpr Duration kTimeToStart = std::chrono::minutes(10);

}  // namespace

RewriteWatch::RewriteWatch(const fs::path& checkpoint)
    : name_(checkpoint.filename()), inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  if (!inotify_) return;
  parent_ = inotify_add_watch(inotify_.get(), checkpoint.parent_path().c_str(), kWatched);
  inotify_add_watch(inotify_.get(), checkpoint.c_str(), kWatched);
}

void RewriteWatch::read_on(Loop& loop) {
  if (inotify_) watch_ = loop.watch(inotify_.get(), [this] { read_events(); });
}

void RewriteWatch::read_events() {
  std::array<char, 65536> buffer;
  const ssize_t size = read(inotify_.get(), buffer.data(), buffer.size());
  for (size_t at = 0; size > 0 && at < static_cast<size_t>(size);) {
    inotify_event event{};
    std::memcpy(&event, &buffer.at(at), sizeof event);
    const std::string name = event.len > 0 ? &buffer.at(at + sizeof event) : "";
    at += sizeof event + event.len;
    if ((event.mask & kWritten) == 0 || (event.wd == parent_ && name != name_)) continue;
    ++writes_[name];
    written_at_ = Clock::now();
  }
}

bool RewriteWatch::saw_any_save() {
  read_events();
  return !writes_.empty();
}

bool RewriteWatch::saw_only_an_early_save() {
  return saw_any_save() && written_at_ - began_at_ < kTimeToStart &&
         std::ranges::all_of(writes_, [](const auto& file) { return file.second == 1; });
}

}  // namespace run::coordinator
