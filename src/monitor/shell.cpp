#include "monitor/shell.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/process_tree.hpp"

namespace run::monitor {
namespace {

// With these, a program that the user starts in the shell would speak to the worker as if it were the rank.
bool is_for_rank_only(const std::string& name) {
  return has({"RUN_SOCKET", "RUN_MONITOR_SOCKET", "RUN_WARM_SOCKET", "RUN_WARM_RETRY", "RUN_PYTHON_SCRIPT",
              "RUN_PYTHON_MODULE", "RUN_FRAMEWORK", "TORCHELASTIC_ERROR_FILE"},
             name);
}

// These lines run inside the wrapper. They travel in a variable, since other users can read a command line.
std::string lines_to_match(pid_t program, const Env& planned) {
  constexpr size_t kLongest = 100'000;  // Linux limits each variable
  std::error_code gone;
  const fs::path cwd = fs::read_symlink(fmt::format("/proc/{}/cwd", program), gone);
  std::string lines =
      fmt::format("unset RUN_SHELL_SETUP; cd {} 2>/dev/null\n", shell_quote(gone ? "." : cwd.string()));
  for (const std::string& entry : split(process_file(program, "environ"), '\0')) {
    const std::string name = entry.substr(0, entry.find('='));
    const bool is_name = name != entry && is_variable_name(name);
    if (!is_name || is_for_rank_only(name) || has({"TERM", "PS1", "PWD", "SHELLOPTS", "BASHOPTS"}, name))
      continue;
    if (lookup(planned, name) != entry.substr(name.size() + 1) && lines.size() + entry.size() < kLongest)
      lines += "export " + shell_quote(entry) + "\n";
  }
  return lines;
}

}  // namespace

Command shell_command(const protocol::OpenShell& request, const plan::Rank& rank, const fs::path& cwd,
                      pid_t program) {
  // The child enters the folder by itself, since the worker must not wait for the shared file system.
  Command command{{"/bin/sh", "-c", R"(cd "$0" && exec "$@")", cwd}, rank.env};
  std::erase_if(command.env, [](const auto& variable) { return is_for_rank_only(variable.first); });
  std::string lines = lines_to_match(program, rank.env);
  if (request.terminal) lines += fmt::format("export TERM={}\n", shell_quote(request.terminal_type));
  // The user's start-up files are not read, since they could hide the rank's PATH.
  if (request.command.empty())
    lines += fmt::format(
        "export PS1='rank {} on {}$ '\nif command -v bash >/dev/null; then set -- bash --norc; fi\n",
        request.rank, host_name());
  command.env["RUN_SHELL_SETUP"] = lines;
  const Strings start{"sh", "-c", R"(eval "$RUN_SHELL_SETUP"; exec "$@")", "run"};
  for (const Strings& words :
       {rank.wrapper, start, request.command.empty() ? Strings{"sh"} : request.command})
    command.argv.insert(command.argv.end(), words.begin(), words.end());
  return command;
}

Shell::Shell(Loop& loop, Command command, const std::optional<protocol::TerminalSize>& terminal, Send send)
    : loop_(loop), send_(std::move(send)) {
  terminal ? open_terminal(command, *terminal) : open_pipes(command);
  for (const Stream& stream : streams_) fcntl(stream.fd.get(), F_SETFL, O_NONBLOCK);
  send_(protocol::BytesTaken{STDIN_FILENO});
  read_output(STDOUT_FILENO);
  read_output(STDERR_FILENO);
}

Shell::~Shell() {
  if (!exit_) kill(-pid_, SIGHUP);
}

void Shell::open_terminal(Command& command, const protocol::TerminalSize& size) {
  const Fd& master = streams_[STDIN_FILENO].fd = open_file("/dev/ptmx", O_RDWR | O_NOCTTY);
  std::array<char, 64> name{};
  if (unlockpt(master.get()) != 0 || ptsname_r(master.get(), name.data(), name.size()) != 0)
    throw_errno("cannot open a terminal");
  streams_[STDOUT_FILENO].fd = Fd(fcntl(master.get(), F_DUPFD_CLOEXEC, 0));
  resize(size);
  const Fd terminal = open_file(name.data(), O_RDWR | O_NOCTTY);
  command.in = command.out = command.err = terminal.get();
  pid_ = spawn(command);
}

void Shell::open_pipes(Command& command) {
  auto [in, out, err] = std::array{make_pipe(), make_pipe(), make_pipe()};
  command.in = in.read.get();
  command.out = out.write.get();
  command.err = err.write.get();
  pid_ = spawn(command);
  streams_ = {{{std::move(in.write)}, {std::move(out.read)}, {std::move(err.read)}}};
}

void Shell::resize(const protocol::TerminalSize& size) const {
  const winsize window{.ws_row = static_cast<uint16_t>(size.rows),
                       .ws_col = static_cast<uint16_t>(size.columns)};
  ioctl(streams_[STDIN_FILENO].fd.get(), TIOCSWINSZ, &window);
}

void Shell::take(const protocol::Message& message) {
  if (const auto* size = std::get_if<protocol::TerminalSize>(&message)) resize(*size);
  if (const auto* bytes = std::get_if<protocol::Bytes>(&message)) {
    input_ = bytes->data;
    input_.empty() ? streams_[STDIN_FILENO].fd.reset() : write_input();
  }
  const auto* taken = std::get_if<protocol::BytesTaken>(&message);
  if (taken != nullptr && (taken->stream == STDOUT_FILENO || taken->stream == STDERR_FILENO)) {
    streams_.at(static_cast<size_t>(taken->stream)).awaits_viewer = false;
    read_output(taken->stream);
  }
}

void Shell::write_input() {
  Stream& stream = streams_[STDIN_FILENO];
  const ssize_t count = write(stream.fd.get(), input_.data(), input_.size());
  if (count < 0 && errno != EAGAIN) return;  // the process has closed its input, so the viewer sends no more
  input_.erase(0, static_cast<size_t>(std::max<ssize_t>(count, 0)));
  if (input_.empty()) return send_(protocol::BytesTaken{STDIN_FILENO});
  stream.wait = loop_.after(Duration(5), [this] { write_input(); });
}

void Shell::read_output(int number) {
  Stream& stream = streams_.at(static_cast<size_t>(number));
  if (!stream.fd || stream.awaits_viewer) return;
  stream.wait.reset();
  std::string data(size_t{32} << 10, '\0');
  const ssize_t count = read(stream.fd.get(), data.data(), data.size());
  if (count > 0) {
    stream.awaits_viewer = true;
    return send_(protocol::Bytes{number, data.substr(0, static_cast<size_t>(count))});
  }
  // A process that the shell has left behind may keep the stream open for ever.
  if (count < 0 && errno == EAGAIN && !exit_) {
    stream.wait = loop_.watch(stream.fd.get(), [this, number] { read_output(number); });
    return;
  }
  stream.fd.reset();
  if (exit_ && !streams_[STDOUT_FILENO].fd && !streams_[STDERR_FILENO].fd)
    send_(protocol::ShellExited{exit_->shell_status()});
}

void Shell::note_exit(const Reaped& child) {
  if (child.pid != pid_ || exit_) return;
  exit_ = child.exit;
  if (!streams_[STDOUT_FILENO].fd && !streams_[STDERR_FILENO].fd)
    return send_(protocol::ShellExited{child.exit.shell_status()});
  read_output(STDOUT_FILENO);
  read_output(STDERR_FILENO);
}

}  // namespace run::monitor
