#include "worker/file_hasher.hpp"

#include <fmt/format.h>

#include "base/env.hpp"
#include "checkpoint/hashing.hpp"

namespace run::worker {

void FileHasher::take(const protocol::HashFiles& request) {
  if (requests_++ == 0) report_progress();
  const auto answer = std::make_shared<protocol::FileHashes>(protocol::FileHashes{.batch = request.batch});
  background_.post(
      [this, request, answer] {
        answer->files = checkpoint::hash_with_progress(request, [this] {
          if (is_closing_) throw Error("the worker is exiting");
          ++progress_;
        });
      },
      [this, answer](const std::optional<Error>& error) {
        if (error) answer->error = fmt::format("on {}: {}", host_name(), error->what());
        if (error) answer->hint = error->hint();
        if (--requests_ == 0) timer_.reset();
        report_(*answer);
      });
}

void FileHasher::report_progress() {
  timer_ = loop_.after(interval_, [this, before = progress_.load()] {
    if (progress_ != before) report_(protocol::StillHashing{});
    report_progress();
  });
}

}  // namespace run::worker
