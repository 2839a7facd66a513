#pragma once

#include <termios.h>

#include <optional>

#include "base/signals.hpp"
#include "base/text.hpp"

namespace run::view {

// The whole terminal, for as long as this lives. It is given back as it was, also for Ctrl-Z.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  static size_t rows();
  // The lines must fit.
  void draw(const Strings& lines);

  // Readable when wait would return at once.
  int fd() const { return events_.get(); }
  bool has_event() const;

  // Returns early for a key or a resize, with the keys that were typed; nothing once a signal says to end.
  std::optional<std::string> wait(Duration at_most);

 private:
  void take();
  void give_back();

  Signals signals_;
  Fd events_;
  std::optional<termios> modes_;  // as they were; nothing if there is no keyboard
  Strings shown_;
};

}  // namespace run::view
