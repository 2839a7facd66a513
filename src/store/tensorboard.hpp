#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "store/run_folder.hpp"

namespace run::store {

// An attempt's event file for TensorBoard: Event messages of protobuf, framed as TFRecords.
class TensorBoardLog {
 public:
  TensorBoardLog(const RunFolder& folder, int attempt);

  // Has TensorBoard drop what earlier attempts logged from this step on.
  void start_at(int64_t step, double time);
  void add(int64_t step, double time, const std::map<std::string, double>& scalars);

 private:
  void write_event(int64_t step, double time, const std::string& content);

  fs::path path_;
  Fd file_;
};

}  // namespace run::store
