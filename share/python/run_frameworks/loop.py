"""What run_client.loop does under `run`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import run_client

from . import loaders
from .position import Position
from .state_files import StateFiles
from .training import Training


class _Loop:
    def __init__(self, loader: Iterable[Any], objects: dict[str, Any]) -> None:
        self.loader = loader
        self.step = 0
        self.position = Position()
        self.files = StateFiles(
            {**objects, "loader": loader} if loaders.keeps_own_position(loader) else objects
        )

    def save(self, folder: Path) -> dict[str, Any]:
        run_client.commit_after(self.files.start_saving(folder))
        return {"step": self.step, "position": self.position.state_dict(self.loader)}

    def load(self, folder: Path, state: dict[str, Any]) -> None:
        self.files.load(folder)
        self.step = state["step"]
        self.position.load_state_dict(state["position"])
        self.position.restore_random_state(self.loader)

    def start_epoch(self) -> Iterator[Any]:
        run_client._set_epoch(self.loader, self.position.epoch)
        if self.position.batches == 0:
            self.position.start_epoch(self.loader)
        elif not loaders.keeps_own_position(self.loader):
            return self.position.seek(self.loader, lambda: iter(self.loader))
        iterator = iter(self.loader)
        if self.position.batches > 0:
            self.position.restore_random_state(self.loader)
        return iterator

    def batches(self, epochs: int | None) -> Iterator[Any]:
        while epochs is None or self.position.epoch < epochs:
            fetch = functools.partial(self.position.fetch, self.start_epoch().__next__)
            try:
                while True:
                    yield fetch()
            except StopIteration:
                run_client._check_epoch(self.position.epoch, self.position.batches)
            self.position.end_epoch()


def run_loop(
    loader: Any, steps: int | None, epochs: int | None, objects: dict[str, Any]
) -> Iterator[tuple[int, Any]]:
    with Training() as training:
        loop = _Loop(loader, objects)
        last_step = _last_step(loader, steps, epochs)
        training.begin("run_client.loop", last_step, [steps, epochs])
        if training.checkpoint:
            loop.load(training.checkpoint, training.load_rank_state())
        left = None if steps is None else max(0, steps - loop.step)
        try:
            for batch in itertools.islice(loop.batches(epochs), left):
                loop.step += 1
                yield loop.step, batch
                if loop.step != last_step:
                    training.step_is_done(loop.step, loop.save)
            training.step_is_done(loop.step, loop.save, finished=True)
        finally:
            # The code after the loop may destroy the process group that the save needs.
            loop.files.wait()


def _last_step(loader: Any, steps: int | None, epochs: int | None) -> int | None:
    if epochs is None:
        return steps
    try:
        by_epochs = epochs * len(loader)
    except TypeError:
        return steps
    return by_epochs if steps is None else min(steps, by_epochs)
