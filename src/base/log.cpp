#include "base/log.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace run {

void write_stderr(std::string_view text) { write_all(STDERR_FILENO, text); }

bool write_stdout(std::string_view text) {
  if (write_all(STDOUT_FILENO, text)) return true;
  if (errno == EPIPE) return false;
  throw Error("cannot write to stdout: " + errno_text());
}

}  // namespace run
