#pragma once

#include <map>

#include "coordinator/membership.hpp"

namespace run::coordinator {

// Shares the reading of a checkpoint's files out among the workers, and gathers their hashes. It serves one
// request at a time.
class HashShares {
 public:
  using Share = std::pair<ConnectionId, protocol::HashFiles>;

  // These files will go to this worker, whose node probably still has them in memory.
  void note_writer(ConnectionId worker, const Strings& files);

  // Returns the messages to send. Other files go to the workers that have the least to read, and a small
  // checkpoint goes whole to the first.
  std::vector<Share> share_out(const protocol::HashFiles& request, const std::vector<ConnectionId>& workers);

  void add(const protocol::FileHashes& answer);
  // The files of a lost worker get an empty hash.
  void drop(ConnectionId worker);
  // Returns the result once, when no answer is outstanding.
  std::optional<protocol::FileHashes> take_result();

 private:
  struct Batch {
    ConnectionId worker = 0;
    std::vector<size_t> files;  // their places in the request
  };

  std::map<ConnectionId, std::vector<size_t>> assign(const std::vector<protocol::FileToHash>& files,
                                                     const std::vector<ConnectionId>& workers) const;

  std::map<std::string, ConnectionId> writers_;
  std::map<int64_t, Batch> outstanding_;
  int64_t next_batch_ = 0;
  std::optional<protocol::FileHashes> result_;
};

}  // namespace run::coordinator
