#include "base/loop.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/error.hpp"

namespace run {

Loop::Loop() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw_errno("cannot make an event loop");
}

Loop::Handle Loop::watch(int fd, Callback callback, bool also_writable) {
  const uint64_t id = next_id_++;
  epoll_event event{.events = also_writable ? EPOLLIN | EPOLLOUT : EPOLLIN, .data = {.u64 = id}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) throw_errno("cannot watch a descriptor");
  watches_.emplace(id, std::move(callback));
  return Handle([this, fd, id] {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    watches_.erase(id);
  });
}

Loop::Handle Loop::after(Duration delay, Callback callback) {
  const auto key = std::pair(Clock::now() + delay, next_id_++);
  timers_.emplace(key, std::move(callback));
  return Handle([this, key] { timers_.erase(key); });
}

void Loop::run_until(const std::function<bool()>& done) {
  while (!done()) wait_once();
}

void Loop::wait_once() {
  std::this_thread::sleep_for(std::exchange(linger_, Duration::zero()));
  int timeout = -1;
  if (!timers_.empty()) {
    const auto left = std::chrono::ceil<Duration>(timers_.begin()->first.first - Clock::now());
    timeout = static_cast<int>(std::clamp<Duration>(left, Duration::zero(), std::chrono::hours(1)).count());
  }
  std::array<epoll_event, 256> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
  if (count < 0 && errno != EINTR) throw_errno("cannot wait for events");
  for (int i = 0; i < count; ++i) {
    const uint64_t id = events.at(static_cast<size_t>(i)).data.u64;
    const auto found = watches_.find(id);
    if (found != watches_.end()) Callback(found->second)();  // a copy, since it may cancel its own watch
  }
  if (count == std::ssize(events)) linger(Duration::zero());  // more are waiting
  const auto now = Clock::now();
  while (!timers_.empty() && timers_.begin()->first.first <= now) timers_.extract(timers_.begin()).mapped()();
}

}  // namespace run
