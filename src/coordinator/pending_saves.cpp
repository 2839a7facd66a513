#include "coordinator/pending_saves.hpp"

#include <fmt/format.h>

#include <ranges>

namespace run::coordinator {

std::optional<checkpoint::Save> PendingSaves::add(const protocol::Saved& part) {
  const checkpoint::SaveId id{part.step, part.repeat};
  Parts& parts = saves_[id];
  parts.world = part.world;
  parts.ranks.insert(part.rank);
  checkpoint::Save& save = parts.save;
  save.id = id;
  save.steps_made = std::max(save.steps_made, part.steps_made);
  save.deferred |= part.deferred;
  save.may_be_writing |= part.may_be_writing;
  save.loss_was_finite |= part.loss_was_finite;
  save.writing = std::max(save.writing, Duration(part.writing_ms));
  // If any rank waits for the commit, the whole save counts as a pause.
  const bool trains_on = part.pause_ms && (save.pause || parts.ranks.size() == 1);
  save.pause = trains_on ? std::max(save.pause, std::optional(Duration(*part.pause_ms))) : std::nullopt;
  if (save.open_file.empty()) save.open_file = part.open_file;
  if (std::ssize(parts.ranks) < parts.world) return std::nullopt;
  return saves_.extract(id).mapped().save;
}

std::optional<diagnose::Straggler> PendingSaves::straggler() const {
  if (saves_.empty()) return std::nullopt;
  const auto& [id, parts] = *saves_.begin();
  int rank = 0;
  while (parts.ranks.contains(rank)) ++rank;
  return diagnose::Straggler{rank, id.step};
}

std::optional<Fault> PendingSaves::find_deadlock() const {
  if (saves_.size() < 2) return std::nullopt;
  const auto& [id, first] = *saves_.begin();
  const auto& [other_id, other] = *saves_.rbegin();
  int64_t blocked = 0;
  for (const Parts& parts : std::views::values(saves_))
    blocked += parts.save.deferred ? 0 : std::ssize(parts.ranks);
  if (blocked < first.world) return std::nullopt;
  return Fault{.cause = cause::kCheckpoint,
               .detail = fmt::format("rank {} saves step {}, but rank {} step {}", *first.ranks.begin(),
                                     id.step, *other.ranks.begin(), other_id.step),
               .hint = "call checkpoint with the same step on every rank"};
}

}  // namespace run::coordinator
