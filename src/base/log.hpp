#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "base/text.hpp"

namespace run {

// Uses a single write, so that lines from several processes do not mix. A closed stderr is ignored.
void write_stderr(std::string_view text);

// Writes data for other programs to read. Returns false if the pipe is closed, and throws for any other
// failure.
bool write_stdout(std::string_view text);

template <typename... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  write_stderr("run: " + printable(fmt::format(format, std::forward<Args>(args)...)) + "\n");
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write_stderr("warning: " + printable(fmt::format(format, std::forward<Args>(args)...)) + "\n");
}

}  // namespace run
