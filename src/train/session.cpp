#include <ATen/Context.h>
#include <fmt/format.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/random.hpp"
#include "store/sweep.hpp"
#include "train/connect.hpp"
#include "train/session_impl.hpp"

namespace run {

std::optional<protocol::Connection> Session::Impl::connect_for_early_stopping() const {
  if (!worker || place.rank != 0 || !store::sweep_of(folder).value_or(store::Sweep{}).early_stop)
    return std::nullopt;
  return protocol::Connection(*worker);
}

int64_t Session::Impl::accumulation() const {
  const int64_t ranks = place.world_size;
  const int64_t full = parse_count(lookup(current_env(), "RUN_FULL_WORLD_SIZE").value_or("")).value_or(ranks);
  return ((settings.integer("train.accumulation") * full) + ranks - 1) / ranks;
}

const Config& Session::config() const { return impl_->config; }

const Group& Session::world() const { return impl_->world; }

const Group& Session::node() const {
  if (impl_->node) return *impl_->node;
  const auto own = std::ranges::find_if(
      impl_->hosts, [&](const train::Host& host) { return std::ranges::binary_search(host.ranks, rank()); });
  return impl_->node.emplace(
      train::subgroup(world(), own->ranks, fmt::format("node-{}", own->ranks.front())));
}

c10::Device Session::device() const { return world().device(); }

const std::filesystem::path& Session::run_dir() const { return impl_->folder.dir; }

int Session::local_rank() const { return impl_->place.local_rank; }

int64_t Session::seed() const { return impl_->settings.integer("train.seed"); }

void Session::seed_rank(int64_t step) const {
  // The seed is hashed, since the CPU's generator takes only 32 bits.
  at::manual_seed(
      mix(mix(static_cast<uint64_t>(seed()), static_cast<uint64_t>(step)), static_cast<uint64_t>(rank())));
}

void Session::print(std::string_view line, On on) const {
  if (is_main() || on == On::kEveryRank) write_all(STDOUT_FILENO, std::string(line) + "\n");
}

void Session::log(int64_t step, const Metrics& metrics) const {
  if (!is_main()) return;
  metrics::Row row{step, epoch_seconds()};
  for (const char* first : {"loss", "val_loss"}) {
    if (metrics.contains(first)) row.values.emplace_back(first, metrics.at(first));
  }
  for (const auto& [name, value] : metrics) {
    if (name.empty() || metrics::is_reserved(name))
      throw Error("a metric cannot be named '" + name + "'", "rename it");
    metrics::set_value(row.values, name, value);
  }
  const Json line = metrics::line_of(row);
  impl_->metrics_writer.add(line);
  if (const auto& worker = impl_->early_stopping)
    worker->send({{"type", "log"}, {"line", to_line(line)}, {"written", true}});
  if (impl_->metrics_writer.is_superseded()) throw Error("a later attempt has taken over this run");
}

void Session::save(const fs::path& name, const std::function<void(const fs::path&)>& write, On on) const {
  if (!is_main() && on != On::kEveryRank) return;
  const fs::path target = (run_dir() / name).lexically_normal();
  if (!is_within(target.parent_path(), run_dir()) || !target.has_filename())
    throw Error("cannot save '" + name.string() + "'", "give the name of a file within the run folder");
  const store::RunFolder& own = impl_->folder;
  for (const fs::path& taken :
       {own.config(), own.script(), own.info(), own.metrics(), own.program("run").parent_path(), own.events(),
        own.logs(), own.checkpoints()}) {
    if (is_within(target, taken))
      throw Error(fmt::format("cannot save {}: {} is run's own", name.string(), taken.filename().string()),
                  "choose another name");
  }
  store::check_holds_run(own, impl_->run_id);
  fs::path dir = run_dir();
  for (const fs::path& part : target.parent_path().lexically_relative(run_dir())) create_dir(dir /= part);
  // The file keeps its extension, since some writers choose their format by it.
  const fs::path draft = dir / fmt::format(".draft-{}-{}", random_hex(4), target.filename().string());
  try {
    write(draft);
    sync_path(draft);
    rename_path(draft, target);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

std::shared_ptr<void> Session::busy(std::chrono::seconds at_most) const {
  return impl_->worker
             ? std::make_shared<protocol::Connection>(protocol::declare_busy(*impl_->worker, at_most))
             : nullptr;
}

}  // namespace run
