#pragma once

#include <fmt/format.h>

#include <map>

#include "init/draft.hpp"
#include "plan/shell.hpp"

namespace run::init {

// Parts of a script, each with its line and a reason.
class LineNotes {
 public:
  void add(const plan::Statement& part, const std::string& reason) {
    constexpr size_t kMaxLength = 80;
    const std::string start = part.text.substr(0, std::min(kMaxLength, part.text.find('\n')));
    const char* more = start.size() < part.text.size() ? " ..." : "";
    notes_.emplace(part.line, printable(fmt::format("{}{} ({})", start, more, reason)));
  }

  // Each is like "line 12: what it was (why)".
  Strings list() const {
    Strings lines;
    for (const auto& [line, note] : notes_) lines.push_back(fmt::format("line {}: {}", line, note));
    return lines;
  }

 private:
  std::multimap<size_t, std::string> notes_;
};

// The config that a script is converted to, and the parts of the script that it leaves out or does
// differently.
struct ScriptDraft : Draft {
  LineNotes not_converted;  // the user has to look at these
  LineNotes not_needed;     // run does these itself
};

}  // namespace run::init
