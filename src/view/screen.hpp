#pragma once

#include <termios.h>

#include <optional>

#include "base/signals.hpp"
#include "base/text.hpp"

namespace run::view {

// Takes over the whole terminal for the object's lifetime. It restores the terminal afterwards, and for
// Ctrl-Z.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  static size_t rows();
  // The lines must fit the terminal.
  void draw(const Strings& lines);

  // This descriptor is readable when wait would return at once.
  int fd() const { return events_.get(); }
  bool has_event() const;

  // Waits for a key, a resize or the time-out, and returns the keys that were typed. Returns nothing if a
  // signal asks the program to end.
  std::optional<std::string> wait(Duration at_most);

 private:
  void take();
  void give_back();

  Signals signals_;
  Fd events_;
  std::optional<termios> modes_;  // the modes to restore; nothing if there is no keyboard
  Strings shown_;
};

}  // namespace run::view
