#pragma once

#include <map>

#include "base/units.hpp"
#include "metrics/growing_file.hpp"
#include "metrics/sample.hpp"

namespace run::metrics {

// Finds the scalars that a program adds from now on to its event files, anywhere below a folder.
class TensorBoardSource {
 public:
  explicit TensorBoardSource(fs::path dir);

  // A large folder is listed less often, unless this is the `last` call.
  std::vector<Sample> read(bool last);

 private:
  struct EventFile {
    GrowingFile file;
    std::string unfinished;  // the start of a record
    bool damaged = false;
  };

  void read_file(const fs::path& name, EventFile& source, std::vector<Row>& rows);
  std::string name_for(const std::string& tag, const fs::path& subfolder);
  int64_t training_step_for(int64_t step);

  fs::path dir_;
  std::map<fs::path, EventFile> files_;     // by their names within the folder
  std::map<std::string, fs::path> owners_;  // the subfolder that had each tag first
  int64_t highest_step_ = 0;
  Clock::time_point next_listing_;
};

}  // namespace run::metrics
