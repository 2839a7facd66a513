#include "base/error.hpp"

#include <system_error>

#include "base/log.hpp"

namespace run {
namespace {

const char* remedy(int code) {
  switch (code) {
    case ENOSPC:
    case EDQUOT:
      return "free some space, or set run.root to a file system that has room";
    case EMFILE:
      return "raise the limit on open files (ulimit -n)";
    default:
      return "";
  }
}

}  // namespace

std::string errno_text(int code) { return std::generic_category().message(code); }

void throw_errno(const std::string& action, int code) {
  throw Error(action + ": " + errno_text(code), remedy(code));
}

int report(const std::exception& error) {
  std::string text = std::string("error: ") + error.what();
  const auto* ours = dynamic_cast<const Error*>(&error);
  if (ours != nullptr && !ours->hint().empty()) text += "\n  hint: " + ours->hint();
  write_stderr(printable(text) + "\n");
  return dynamic_cast<const UsageError*>(&error) != nullptr ? kExitUsage : kExitFailed;
}

}  // namespace run
