"""Lets a fork keep the learning rate and the other optimizer settings that its own script has chosen.

Loading an optimizer's state also brings back its settings, so `run submit --from` with another learning
rate would change nothing. Each checkpoint therefore records the settings that its script began with. If a
fork's script begins with others, those are put in again after the load.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .patching import say

_FORMAT = 1
_FILE = "run-optimizers.json"


def _groups_of(optimizers: Iterable[Any]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in getattr(optimizer, "param_groups", ())]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _settings_of(group: dict[str, Any]) -> dict[str, Any]:
    settings = {name: value for name, value in group.items() if _is_number(value) and name != "initial_lr"}
    if isinstance(betas := group.get("betas"), (tuple, list)) and all(map(_is_number, betas)):
        settings["betas"] = list(betas)
    # A scheduler has already changed lr, and keeps the script's own as initial_lr.
    if (rate := group.get("initial_lr", group.get("lr"))) is not None:
        settings["lr"] = float(rate)
    return settings


def _inner_schedulers(scheduler: Any) -> Iterator[Any]:
    """Accelerate and Lightning wrap a scheduler, and SequentialLR holds several."""
    scheduler = getattr(scheduler, "scheduler", scheduler)
    if hasattr(scheduler, "base_lrs"):
        yield scheduler
    for inner in getattr(scheduler, "_schedulers", ()):
        yield from _inner_schedulers(inner)


def _change_rate(group: dict[str, Any], before: float, now: float, schedulers: Iterable[Any]) -> None:
    """The schedule goes on from where it was, scaled to the new rate."""
    group["lr"] *= now / before if before else 1
    if "initial_lr" in group:
        group["initial_lr"] = now
    for scheduler in (inner for outer in schedulers for inner in _inner_schedulers(outer)):
        for index, scheduled in enumerate(scheduler.optimizer.param_groups):
            if scheduled is group:
                scheduler.base_lrs[index] = now


class OptimizerSettings:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._at_start: list[dict[str, Any]] | None = None

    def note(self, optimizers: Iterable[Any]) -> None:
        """Call this before a checkpoint is loaded. Only the first call counts."""
        if self._at_start is None:
            self._at_start = [_settings_of(group) for group in _groups_of(optimizers)]

    def save(self, folder: Path) -> None:
        record = {"format": _FORMAT, "run_id": self._run_id, "groups": self._at_start or []}
        (folder / _FILE).write_text(json.dumps(record))

    def apply(self, checkpoint: Path | None, optimizers: Iterable[Any], schedulers: list[Any]) -> None:
        """Call this after the load. It does nothing with a checkpoint of the run's own."""
        if checkpoint is None or not (checkpoint / _FILE).exists():
            return
        record = json.loads((checkpoint / _FILE).read_bytes())
        if record["run_id"] == self._run_id or record["format"] > _FORMAT:
            return
        changes = set()
        for group, before, now in zip(_groups_of(optimizers), record["groups"], self._at_start or []):
            for name in (name for name in now if before.get(name, now[name]) != now[name]):
                changes.add(f"{name} {now[name]} in place of {before[name]}")
                if name == "lr":
                    _change_rate(group, before[name], now[name], schedulers)
                else:
                    group[name] = tuple(now[name]) if name == "betas" else now[name]
        if changes:
            say(f"this fork trains with {', '.join(sorted(changes))}")
