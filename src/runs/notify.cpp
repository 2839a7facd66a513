#include "runs/notify.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "plan/rank.hpp"
#include "store/run_info.hpp"

namespace run::runs {

void notify(const store::RunFolder& folder, const config::Config& config, store::State state,
            const std::string& reason, Env env) {
  constexpr Duration kTimeout = std::chrono::minutes(1);
  if (!config.has("notify.command")) return;
  try {
    const std::string run_id = store::read_info(folder).run_id;
    const Strings command = plan::notify_command(config, folder.dir, run_id);
    if (command.empty()) return;
    env.emplace("RUN_ID", run_id);
    const store::History history = store::read_history(folder);
    const store::Attempt* last = history.current_attempt();
    const Fault* fault = last != nullptr && state == store::State::kFailed ? last->first_cause() : nullptr;
    env["RUN_DIR"] = folder.dir;
    env["RUN_NAME"] = folder.label();
    env["RUN_STATE"] = name_of(state);
    env["RUN_REASON"] = fault != nullptr ? fault->detail + "; " + reason : reason;
    const Output output = capture(command, env, kTimeout);
    if (output.timed_out) throw Error("it did not end in " + format_duration(kTimeout));
    if (!output.exit.ok())
      throw Error(fmt::format("it {}: {}", output.exit.describe(), last_lines(output.err, 5)));
  } catch (const Error& error) {
    warn("notify.command failed: {}", error.what());
  }
}

}  // namespace run::runs
