#include "base/process_tree.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/units.hpp"

namespace run {

std::string process_file(pid_t pid, const std::string& name) {
  try {
    return read_file("/proc/" + std::to_string(pid) + "/" + name);
  } catch (const Error&) {
    return "";
  }
}

std::optional<int64_t> number_named(const std::string& name, const std::string& table) {
  for (const std::string& line : split(table, '\n')) {
    if (line.starts_with(name + " ") || line.starts_with(name + "\t"))
      return parse_count(split(trim(line.substr(name.size())), ' ').front());
  }
  return std::nullopt;
}

std::optional<ProcessInfo> process_info(pid_t pid) {
  // The fields are counted from the one after the name; see proc_pid_stat(5).
  enum : uint8_t {
    kState,
    kParent,
    kGroup,
    kFlags = 6,
    kUser = 11,
    kSystem,
    kChildUser,
    kChildSystem,
    kStartTime = 19,
    kBlocked = 29,
    kIgnored,
    kCaught
  };
  constexpr int64_t kForkedWithoutExec = 0x40;
  const std::string stat = process_file(pid, "stat");
  const size_t open = stat.find('(');
  const size_t close = stat.rfind(')');
  const Strings fields = split(trim(std::string_view(stat).substr(close + 1)), ' ');
  if (fields.size() <= kCaught) return std::nullopt;
  const auto number = [&](size_t field) { return parse_count(fields[field]).value_or(0); };
  return ProcessInfo{pid,
                     static_cast<pid_t>(number(kParent)),
                     static_cast<pid_t>(number(kGroup)),
                     stat.substr(open + 1, close - open - 1),
                     fields[kState].front(),
                     static_cast<uint64_t>(number(kBlocked) | number(kCaught)),
                     fields[kStartTime],
                     static_cast<uint64_t>(number(kIgnored)),
                     number(kUser) + number(kSystem) + number(kChildUser) + number(kChildSystem),
                     (number(kFlags) & kForkedWithoutExec) != 0};
}

std::optional<ProcessInfo> current_state(const ProcessInfo& process) {
  auto now = process_info(process.pid);
  return now && now->start_time == process.start_time ? now : std::nullopt;
}

ProcessTree ProcessTree::scan() {
  std::vector<ProcessInfo> all;
  for (const std::string& name : list_dir("/proc")) {
    const auto pid = parse_count(name);
    if (auto info = pid ? process_info(static_cast<pid_t>(*pid)) : std::nullopt)
      all.push_back(std::move(*info));
  }
  return ProcessTree(std::move(all));
}

std::vector<ProcessInfo> ProcessTree::children(pid_t pid) const {
  std::vector<ProcessInfo> found;
  std::ranges::copy_if(all_, std::back_inserter(found),
                       [&](const ProcessInfo& one) { return one.parent == pid; });
  return found;
}

std::vector<ProcessInfo> ProcessTree::descendants(pid_t pid) const {
  std::vector<ProcessInfo> found = children(pid);
  // The loop is bounded, since ids that were reused during the scan could form a cycle.
  for (size_t i = 0; i < found.size() && i < all_.size(); ++i)
    std::ranges::move(children(found[i].pid), std::back_inserter(found));
  return found;
}

std::vector<ProcessInfo> ProcessTree::family(pid_t pid) const {
  std::vector<ProcessInfo> found = descendants(pid);
  if (const auto self = std::ranges::find(all_, pid, &ProcessInfo::pid); self != all_.end())
    found.insert(found.begin(), *self);
  return found;
}

bool signal_descendants(int signal, const std::vector<pid_t>& spared) {
  std::set<pid_t> left_alone(spared.begin(), spared.end());
  bool taken = false;
  for (const ProcessInfo& process : ProcessTree::scan().descendants(getpid())) {
    if (left_alone.contains(process.pid) || left_alone.contains(process.parent) ||
        left_alone.contains(process.group)) {
      left_alone.insert(process.pid);
    } else {
      taken |= kill(process.pid, signal) == 0;
    }
  }
  return taken;
}

void kill_descendants_except(const std::vector<ProcessInfo>& spared) {
  // Each round kills our children, whose own children then become ours.
  for (bool killed = true; killed && has_children();) {
    killed = false;
    for (const ProcessInfo& child : ProcessTree::scan().children(getpid())) {
      const bool is_spared = std::ranges::any_of(spared, [&](const ProcessInfo& one) {
        return one.pid == child.pid && one.start_time == child.start_time;
      });
      if (is_spared || kill(child.pid, SIGKILL) != 0) continue;
      waitpid(child.pid, nullptr, 0);
      killed = true;
    }
  }
}

void kill_descendants() { kill_descendants_except({}); }

DescendantKiller::DescendantKiller() { adopt_orphans(); }

DescendantKiller::~DescendantKiller() {
  try {
    kill_descendants();
  } catch (const std::exception& error) {
    report(error);
  }
}

std::string process_stamp(pid_t pid) {
  const auto info = process_info(pid);
  if (!info || info->state == 'Z') return {};
  const std::string boot = read_file_if_there("/proc/sys/kernel/random/boot_id").value_or("");
  return std::string(trim(boot)) + "+" + info->start_time;
}

double own_start_time() {
  timespec since_boot{};
  clock_gettime(CLOCK_BOOTTIME, &since_boot);
  const auto ticks = parse_count(process_info(getpid()).value_or(ProcessInfo{}).start_time);
  if (!ticks) return epoch_seconds();
  const double now = static_cast<double>(since_boot.tv_sec) + static_cast<double>(since_boot.tv_nsec) / 1e9;
  return epoch_seconds() -
         std::max(0.0, now - static_cast<double>(*ticks) / static_cast<double>(sysconf(_SC_CLK_TCK)));
}

std::vector<OpenFile> open_files(pid_t pid) {
  std::vector<OpenFile> files;
  std::error_code error;
  for (fs::directory_iterator entry("/proc/" + std::to_string(pid) + "/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code closed;
    // The link's own permissions tell how the file was opened.
    const fs::perms mode = fs::symlink_status(entry->path(), closed).permissions();
    fs::path path = fs::read_symlink(entry->path(), closed);
    if (!closed) files.push_back({std::move(path), (mode & fs::perms::owner_write) != fs::perms::none});
  }
  return files;
}

}  // namespace run
