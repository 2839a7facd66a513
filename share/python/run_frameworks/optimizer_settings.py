"""Lets a fork keep the learning rate and the other optimizer settings that its own script has chosen.

Loading an optimizer's state also brings back its settings, so `run submit --from` with another learning
rate would change nothing. Each checkpoint therefore records the settings that its script began with. If a
fork's script begins with others, those are put in again after the load. The same goes for the length and the
other numbers of a scheduler.
"""

from __future__ import annotations

import json
import warnings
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


def _numbers_of(schedulers: Iterable[Any]) -> list[dict[str, Any]]:
    """Such as T_max, total_steps and gamma."""
    return [
        {name: value for name, value in vars(inner).items() if _is_number(value) and not name.startswith("_")}
        for outer in schedulers
        for inner in _inner_schedulers(outer)
    ]


def _changes(before: dict[str, Any], now: dict[str, Any]) -> dict[str, str]:
    """Describes each setting that both have with different values."""
    return {
        name: f"{name} {now[name]} in place of {before[name]}"
        for name in now
        if before.get(name, now[name]) != now[name]
    }


class _Start:
    """The optimizers and schedulers as the script has made them."""

    def __init__(self, optimizers: Iterable[Any], schedulers: list[Any]) -> None:
        groups = _groups_of(optimizers)
        self.settings = [_settings_of(group) for group in groups]
        self.schedules = _numbers_of(schedulers)
        self._groups = [{name: group[name] for name in group if name != "params"} for group in groups]
        unwrapped = (getattr(one, "scheduler", one) for one in schedulers if any(_inner_schedulers(one)))
        self._states = [(scheduler, scheduler.state_dict()) for scheduler in unwrapped]

    def replay(self, optimizers: Iterable[Any]) -> None:
        """Starts the schedulers again, and steps each as far as the checkpoint has it."""
        reached = [scheduler.last_epoch for scheduler, _ in self._states]
        for group, at_start in zip(_groups_of(optimizers), self._groups):
            group.update(at_start)
        for scheduler, state in self._states:
            scheduler.load_state_dict(state)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the optimizer has not stepped in between
            for step in range(max(reached)):
                for (scheduler, _), last in zip(self._states, reached):
                    if step < last:
                        scheduler.step()


class OptimizerSettings:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._start: _Start | None = None

    def note(self, optimizers: Iterable[Any], schedulers: list[Any]) -> None:
        """Call this before a checkpoint is loaded. Only the first call counts."""
        self._start = self._start or _Start(optimizers, schedulers)

    def save(self, folder: Path) -> None:
        start = self._start or _Start([], [])
        record = {
            "format": _FORMAT,
            "run_id": self._run_id,
            "groups": start.settings,
            "schedules": start.schedules,
        }
        (folder / _FILE).write_text(json.dumps(record))

    def apply(self, checkpoint: Path | None, optimizers: Iterable[Any], schedulers: list[Any]) -> None:
        """Call this after the load. It does nothing with a checkpoint of the run's own."""
        if checkpoint is None or self._start is None or not (checkpoint / _FILE).exists():
            return
        record = json.loads((checkpoint / _FILE).read_bytes())
        if record["run_id"] == self._run_id or record["format"] > _FORMAT:
            return
        changes = set()
        for group, before, now in zip(_groups_of(optimizers), record["groups"], self._start.settings):
            for name, change in _changes(before, now).items():
                changes.add(change)
                if name == "lr":
                    _change_rate(group, before[name], now[name], schedulers)
                else:
                    group[name] = tuple(now[name]) if name == "betas" else now[name]
        schedules = zip(record["schedules"], self._start.schedules)
        other_schedule = {change for before, now in schedules for change in _changes(before, now).values()}
        if other_schedule:
            self._start.replay(optimizers)
        if changes := changes | other_schedule:
            say(f"this fork trains with {', '.join(sorted(changes))}")
