#include "coordinator/hash_shares.hpp"

#include <algorithm>
#include <queue>

namespace run::coordinator {
namespace {

constexpr uint64_t kCostOfOpening = uint64_t{512} << 10;  // a file, in bytes that could be read in that time
constexpr uint64_t kLeastShare = uint64_t{64} << 20;      // less is not worth another worker
constexpr size_t kLargestBatch = size_t{256} << 10;       // in bytes of a message, or of its answer

uint64_t cost_of(const protocol::FileToHash& file) { return file.size + kCostOfOpening; }

size_t message_bytes(const protocol::FileToHash& file) {
  return file.name.size() + (64 * (1 + file.part_ends.size()));
}

}  // namespace

void HashShares::note_writer(ConnectionId worker, const Strings& files) {
  for (const std::string& file : files) writers_[file] = worker;
}

std::map<ConnectionId, std::vector<size_t>> HashShares::assign(
    const std::vector<protocol::FileToHash>& files, const std::vector<ConnectionId>& workers) const {
  std::map<ConnectionId, std::vector<size_t>> assigned;
  std::map<ConnectionId, uint64_t> loads;
  for (const ConnectionId worker : workers) loads[worker] = 0;
  std::vector<size_t> rest;
  for (size_t index = 0; index < files.size(); ++index) {
    const auto writer = writers_.find(files[index].name);
    if (writer == writers_.end() || !loads.contains(writer->second) || !files[index].part_ends.empty()) {
      rest.push_back(index);
      continue;
    }
    assigned[writer->second].push_back(index);
    loads[writer->second] += cost_of(files[index]);
  }

  using Load = std::pair<uint64_t, ConnectionId>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> least_loaded;
  for (const auto& [worker, load] : loads) least_loaded.emplace(load, worker);
  std::ranges::stable_sort(rest, std::greater(), [&](size_t index) { return files[index].size; });
  for (auto next = rest.begin(); next != rest.end() && !least_loaded.empty();) {
    const auto [load, worker] = least_loaded.top();
    least_loaded.pop();
    uint64_t share = 0;
    for (; next != rest.end() && share < kLeastShare; ++next) {
      assigned[worker].push_back(*next);
      share += cost_of(files[*next]);
    }
    least_loaded.emplace(load + share, worker);
  }
  return assigned;
}

std::vector<HashShares::Share> HashShares::share_out(const protocol::HashFiles& request,
                                                     const std::vector<ConnectionId>& workers) {
  result_.emplace().files.resize(request.files.size());
  outstanding_.clear();
  std::vector<Share> shares;
  for (const auto& [worker, files] : assign(request.files, workers)) {
    size_t bytes = kLargestBatch;
    for (const size_t index : files) {
      if (bytes >= kLargestBatch) {
        shares.push_back({worker, {.dir = request.dir, .sync = request.sync, .batch = ++next_batch_}});
        outstanding_[next_batch_].worker = worker;
        bytes = 0;
      }
      shares.back().second.files.push_back(request.files[index]);
      outstanding_[next_batch_].files.push_back(index);
      bytes += message_bytes(request.files[index]);
    }
  }
  writers_.clear();
  return shares;
}

void HashShares::add(const protocol::FileHashes& answer) {
  const auto batch = outstanding_.extract(answer.batch);
  if (!batch || !result_) return;
  if (result_->error.empty()) std::tie(result_->error, result_->hint) = std::tie(answer.error, answer.hint);
  const std::vector<size_t>& places = batch.mapped().files;
  for (size_t i = 0; i < std::min(places.size(), answer.files.size()); ++i)
    result_->files[places[i]] = answer.files[i];
}

void HashShares::drop(ConnectionId worker) {
  std::erase_if(outstanding_, [&](const auto& batch) { return batch.second.worker == worker; });
}

std::optional<protocol::FileHashes> HashShares::take_result() {
  return outstanding_.empty() ? std::exchange(result_, std::nullopt) : std::nullopt;
}

}  // namespace run::coordinator
