#pragma once

#include <array>

#include "scheduler.hpp"
#include "store/events.hpp"

namespace run::simulator {

constexpr const char* kRunDir = "/runs/simulated";

// A run folder in memory. Its events become a history through the real replay.
class RunFolder {
 public:
  enum File : uint8_t { kAttempt, kLead, kRescue };  // in the order in which they are replayed

  struct Checkpoint {
    int64_t step = 0;
    bool is_damaged = false;
  };

  const store::History& history() {
    for (size_t i = first_changed_; i < files_.size(); ++i) {
      store::Attempt& attempt = history_.attempts[i] = files_[i].claim;
      for (const auto& file : files_[i].lines) {
        for (const store::Event& line : file) store::apply_event(attempt, line.name, line.fields);
      }
    }
    first_changed_ = files_.size();
    return history_;
  }

  void add_launch(const std::string& job_id, bool follows) {
    history_.launches.push_back(
        {.number = history_.next_launch(), .answered = true, .job_id = job_id, .follows = follows});
  }
  void add_request(bool cancel, const std::string& job_id) {
    history_.requests.push_back({cancel, history_.launch_number(), job_id});
  }

  bool claim(const store::Attempt& attempt) {
    if (attempt.number != attempts()) return false;
    files_.push_back({attempt});
    history_.attempts.push_back(attempt);
    return true;
  }
  int attempts() const { return static_cast<int>(files_.size()); }
  bool has_file(int attempt, File file) const {
    return !files_.at(static_cast<size_t>(attempt)).lines.at(file).empty();
  }

  void add(int attempt, File file, store::Event event, double time) {
    event.fields["time"] = time;
    files_.at(static_cast<size_t>(attempt)).lines.at(file).push_back(std::move(event));
    first_changed_ = std::min(first_changed_, static_cast<size_t>(attempt));
  }

  std::optional<int64_t> newest_valid_checkpoint() const {
    const auto found =
        std::ranges::find(checkpoints.rbegin(), checkpoints.rend(), false, &Checkpoint::is_damaged);
    return found != checkpoints.rend() ? std::optional(found->step) : std::nullopt;
  }

  std::vector<Checkpoint> checkpoints;
  int stalls = 0;  // while there is one, every access blocks

 private:
  struct Files {
    store::Attempt claim;
    std::array<std::vector<store::Event>, 3> lines;
  };

  std::vector<Files> files_;
  store::History history_;
  size_t first_changed_ = 0;
};

}  // namespace run::simulator
