#pragma once

#include <functional>
#include <string>

#include "base/loop.hpp"

namespace run {

// A connection from a process on this node that sends lines of text.
class LineConnection {
 public:
  struct Handlers {
    std::function<void(const std::string&)> line;
    std::function<void()> closed;  // only this one may destroy the connection
  };

  LineConnection(Loop& loop, Fd socket, Handlers handlers);
  LineConnection(const LineConnection&) = delete;
  LineConnection& operator=(const LineConnection&) = delete;

  // The line is dropped if the other side has stopped reading.
  void send(const std::string& line) const;

 private:
  void read();

  Fd socket_;
  Handlers handlers_;
  std::string inbox_;
  Loop::Handle watch_;
};

}  // namespace run
