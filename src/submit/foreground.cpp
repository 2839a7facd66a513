#include "submit/foreground.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/process_tree.hpp"
#include "base/signals.hpp"
#include "config/load.hpp"
#include "live/debugger.hpp"
#include "runs/notify.hpp"
#include "store/identity.hpp"
#include "store/run_info.hpp"
#include "supervisor/point_processes.hpp"
#include "view/ending.hpp"
#include "view/logs.hpp"

namespace run::submit {
namespace {

// Copies to stderr what is added to a log from now on.
class LogFollower {
 public:
  explicit LogFollower(const fs::path& log)
      : file_(open_file(log, O_RDWR | O_CREAT | O_APPEND)), offset_(size_of(file_)) {}

  // Returns whether the log has grown.
  bool catch_up() {
    const off_t before = offset_;
    // Read only up to the log's current end. Otherwise a rank that prints without pause would keep this
    // process from handling signals.
    for (const off_t end = size_of(file_); offset_ < end;) {
      std::string piece(static_cast<size_t>(std::min<off_t>(end - offset_, view::kLongestLogLine)), '\0');
      piece.resize(read_at(file_, offset_, piece.data(), piece.size()));
      if (piece.empty()) break;
      // End the piece at a line break, so that no character or escape sequence is cut in two.
      if (offset_ + std::ssize(piece) < end && contains(piece, "\n")) piece.resize(piece.rfind('\n') + 1);
      offset_ += std::ssize(piece);
      write_stderr(to_show(piece));
    }
    return offset_ > before;
  }

 private:
  // It keeps carriage returns, for progress bars.
  std::string to_show(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
      const std::string_view part = text.substr(0, text.find_first_of("\r\n"));
      const size_t before = std::exchange(line_length_, line_length_ + part.size());
      if (before <= view::kLongestLogLine) {
        shown += printable(part.substr(0, view::kLongestLogLine - before));
        // The line ends here, since another log may be shown before the rest of it has been written.
        if (line_length_ > view::kLongestLogLine) shown.append(view::kCutMark).append("\n");
      }
      if (part.size() == text.size()) break;
      if (line_length_ <= view::kLongestLogLine) shown += text[part.size()];
      text.remove_prefix(part.size() + 1);
      line_length_ = 0;
    }
    return shown;
  }

  size_t line_length_ = 0;
  Fd file_;
  off_t offset_;
};

// Shows the prompt of each rank that reaches a breakpoint, if we have the terminal.
class Prompts {
 public:
  Prompts(store::RunFolder folder, Env env) : folder_(std::move(folder)), env_(std::move(env)) {}

  // The coordinator says in the job's log when an attempt meets its first breakpoint. From then on, this asks
  // it.
  void look(bool has_job_log_grown, const std::function<void()>& show_logs, int cancel_fd) try {
    if (tcgetpgrp(STDIN_FILENO) != getpgrp() || is_readable(cancel_fd)) return;
    if (!run_ && has_job_log_grown && has_breakpoint())
      run_.emplace(folder_, live::Connection::Options{env_, cancel_fd});
    const std::vector<int> ranks = run_ ? live::ranks_at_breakpoints(*run_) : std::vector<int>();
    if (!run_ || ranks.empty()) return;
    note("this is the pdb of rank {}; `c` continues this rank, and Ctrl-D continues all ranks",
         ranks.front());
    if (!live::debug(*run_, ranks.front(), cancel_fd, show_logs) && !is_readable(cancel_fd))
      live::resume(*run_, std::nullopt);
  } catch (const live::NotRunning&) {
    run_.reset();
  } catch (const Error& error) {
    run_.reset();
    warn("{}", error.what());
  }

 private:
  bool has_breakpoint() const {
    const store::History history = store::read_history(folder_, store::Depth::kLatest);
    const store::Attempt* attempt = history.current_attempt();
    return attempt != nullptr && !attempt->outcome && !attempt->breakpoints.empty();
  }

  store::RunFolder folder_;
  Env env_;
  std::optional<live::Connection> run_;
};

}  // namespace

void record_early_stop(const store::RunFolder& folder, const std::string& reason, const Env& env) {
  const store::History history = store::read_history(folder);
  const store::Launch* launch = history.current_launch();
  if (launch == nullptr || history.current_attempt() != nullptr ||
      store::request_for(history.requests, launch->number, launch->job_id))
    return;
  store::record_request(folder, {.launch = launch->number, .job_id = launch->job_id});
  runs::notify(folder, config::load_frozen(folder.config(), {}, env), store::State::kStopped, reason, env);
}

int run_in_foreground(const store::RunFolder& folder, const Strings& command, const Env& env) {
  const Signals signals = Signals::for_parent();
  adopt_orphans();
  LogFollower rank_log(folder.rank_log(0));
  LogFollower job_log(folder.job_log());
  const store::RunInfo info = store::read_info(folder);
  const pid_t supervisor = supervisor::start_supervisor(folder, command, env);
  Prompts prompts(folder, env);
  std::optional<Exit> exit;
  std::optional<int> interruption;
  while (!exit) {
    const auto signal = signals.next(Duration(100));
    if (signal && *signal != SIGCHLD && !Signals::is_warning(*signal)) {
      interruption = signal;
      // Signal the whole process group, because the script may still be running a set-up line.
      kill(-supervisor, *signal);
    }
    while (const auto ended = reap()) {
      if (ended->pid == supervisor) exit = ended->exit;
    }
    if (exit) kill_descendants();
    rank_log.catch_up();
    const bool has_grown = job_log.catch_up();
    if (!exit) prompts.look(has_grown, [&] { rank_log.catch_up(); }, signals.fd());
  }
  store::check_holds_run(folder, info.run_id);
  const std::string cause =
      interruption ? "it got " + signal_name(*interruption) : "its supervisor " + exit->describe();
  if (interruption) record_early_stop(folder, cause, env);
  const int status = view::report_ending(folder, cause, 0);
  return status != 0 && interruption ? kExitInterrupted : status;
}

}  // namespace run::submit
