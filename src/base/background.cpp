#include "base/background.hpp"

#include <pthread.h>
#include <sys/eventfd.h>

namespace run {

Background::Background(Loop& loop, const char* name) : wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_) throw_errno("cannot make an event descriptor");
  watch_ = loop.watch(wake_.get(), [this] { deliver(); });
  thread_ = std::thread([this] { work_off(); });
  if (name != nullptr) pthread_setname_np(thread_.native_handle(), name);
}

Background::~Background() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  posted_.notify_one();
  thread_.join();
}

void Background::post(Work work, Then then) {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back({std::move(work), std::move(then)});
  }
  posted_.notify_one();
}

size_t Background::waiting() {
  const std::scoped_lock lock(mutex_);
  return waiting_.size();
}

std::chrono::nanoseconds Background::cpu_time() {
  clockid_t clock = 0;
  timespec time{};
  if (pthread_getcpuclockid(thread_.native_handle(), &clock) == 0) clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void Background::work_off() {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [this] { return closing_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    Task task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    try {
      task.work();
    } catch (const Error& error) {
      task.error = error;
    } catch (const std::exception& error) {
      task.error = Error(error.what());
    }
    lock.lock();
    if (!task.then) continue;
    done_.push_back(std::move(task));
    eventfd_write(wake_.get(), 1);
  }
}

void Background::deliver() {
  eventfd_t count = 0;
  eventfd_read(wake_.get(), &count);
  std::deque<Task> done;
  {
    const std::scoped_lock lock(mutex_);
    done.swap(done_);
  }
  for (const Task& task : done) task.then(task.error);
}

}  // namespace run
