#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <utility>

namespace run {

// A failure with a cause and, where one is known, a remedy. The process exits 1.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& cause, std::string hint = {})
      : std::runtime_error(cause), hint_(std::move(hint)) {}
  const std::string& hint() const { return hint_; }

 private:
  std::string hint_;
};

// Wrong usage or config. The process exits 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;
constexpr int kExitInterrupted = 130;

std::string errno_text(int code = errno);

// Throws "<action>: <errno text>", with a hint for the errors that have a usual remedy.
[[noreturn]] void throw_errno(const std::string& action, int code = errno);

// Prints the error and its hint to stderr, and returns the exit status that goes with it.
int report(const std::exception& error);

}  // namespace run
