#include "coordinator/hashing_by_workers.hpp"

namespace run::coordinator {

std::vector<protocol::FileHash> HashingByWorkers::hash(const protocol::HashFiles& request) {
  protocol::FileHashes result = wait_for_workers(request);
  if (!result.error.empty()) throw Error(result.error, result.hint);
  result.files.resize(request.files.size());
  protocol::HashFiles rest{request.dir, request.sync};
  std::vector<size_t> places;
  for (size_t index = 0; index < request.files.size(); ++index) {
    if (!result.files[index].hash.empty()) continue;
    rest.files.push_back(request.files[index]);
    places.push_back(index);
  }
  for (auto place = places.begin(); protocol::FileHash& hash : checkpoint::hash_here(rest))
    result.files[*place++] = std::move(hash);
  return std::move(result.files);
}

protocol::FileHashes HashingByWorkers::wait_for_workers(const protocol::HashFiles& request) {
  std::unique_lock lock(mutex_);
  if (is_closed_) return {};
  std::future<protocol::FileHashes> result = awaited_.emplace().get_future();
  lock.unlock();
  to_loop_.post([] {}, [this, request](const auto& /*error*/) { ask_(request); });
  return result.get();
}

void HashingByWorkers::answer(protocol::FileHashes result) {
  const std::scoped_lock lock(mutex_);
  if (awaited_) awaited_->set_value(std::move(result));
  awaited_.reset();
}

void HashingByWorkers::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  answer({});
}

}  // namespace run::coordinator
