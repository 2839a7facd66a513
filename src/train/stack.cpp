#include "train/stack.hpp"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <tuple>

#include "base/fd.hpp"

namespace run::train {
namespace {

// Prints in the format of Python's fault handler, which is the format that the worker reads.
void print_stack(int signal) {
  constexpr int kOwnFrames = 2;
  std::array<void*, 64> frames{};
  const int count = backtrace(frames.data(), frames.size());
  write_all(STDERR_FILENO, "Current thread (most recent call first):\n");
  for (int i = kOwnFrames; i < count; ++i) {
    write_all(STDERR_FILENO, "  ");
    backtrace_symbols_fd(frames.data() + i, 1, STDERR_FILENO);
  }
  std::ignore = raise(signal);
}

}  // namespace

void print_stack_on_crash() {
  void* frame = nullptr;
  backtrace(&frame, 1);  // the first call loads a library, which is unsafe in a signal handler
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = print_stack;
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace run::train
