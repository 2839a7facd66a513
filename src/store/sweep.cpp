#include "store/sweep.hpp"

#include "base/error.hpp"
#include "base/json.hpp"

namespace run::store {

void write_sweep(const Sweep& sweep) {
  replace_file(sweep.dir / kSweepFile, to_pretty({{"format", kSweepFormat},
                                                  {"created", sweep.created},
                                                  {"points", sweep.points},
                                                  {"keys", sweep.keys},
                                                  {"metric", sweep.metric},
                                                  {"goal", sweep.goal}}));
}

Sweep read_sweep(const fs::path& dir) {
  const fs::path path = dir / kSweepFile;
  try {
    const Json json = parse_json(read_file(path));
    check_format(dir, json.at("format"), kSweepFormat, "use a later version");
    return {dir, json.at("created"), json.at("points"), json.at("keys"), json.at("metric"), json.at("goal")};
  } catch (const Json::exception&) {
    throw UsageError(path.string() + " is damaged",
                     "restore it; each point can still be named by its folder");
  }
}

fs::path make_array_dir(const Sweep& sweep) {
  const fs::path arrays = sweep.dir / "arrays";
  create_dir(arrays);
  size_t number = list_dir(arrays).size();
  while (!create_dir(arrays / std::to_string(number))) ++number;
  return arrays / std::to_string(number);
}

}  // namespace run::store
