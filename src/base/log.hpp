#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace run {

// One write, so that lines from several processes do not mix. A closed stderr is ignored.
void write_stderr(std::string_view text);

// Writes data for other programs to read. Throws if it cannot, unless the reader has left.
void write_stdout(std::string_view text);

template <typename... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  write_stderr("run: " + fmt::format(format, std::forward<Args>(args)...) + "\n");
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write_stderr("warning: " + fmt::format(format, std::forward<Args>(args)...) + "\n");
}

}  // namespace run
