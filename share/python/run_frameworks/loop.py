"""What run_client.loop does under `run`."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import run_client

from . import global_batch, loaders
from .patching import changed
from .position import Position
from .state_files import StateFiles
from .training import Training


class _Loop:
    def __init__(self, loader: Iterable[Any], objects: dict[str, Any]) -> None:
        self.loader = loader
        self.step = 0
        self.position = Position()
        self.global_batch_size: int | None = None  # if run can tell
        self.files = StateFiles(
            {**objects, "loader": loader} if loaders.keeps_own_position(loader) else objects
        )

    def save(self, folder: Path) -> dict[str, Any]:
        run_client.commit_after(self.files.start_saving(folder))
        position = self.position.state_dict(self.loader)
        return {"step": self.step, "position": position, "global_batch_size": self.global_batch_size}

    def keep_global_batch(self, saved: dict[str, Any], stack: contextlib.ExitStack) -> bool:
        """Changes the batch size until the stack is closed. Returns whether it fits the saved one."""
        world_size, saved_size = run_client._place()[1], saved.get("global_batch_size")
        batches = global_batch.batch_sampler_of(self.loader, world_size)
        if size := global_batch.choose_batch_size(batches, world_size, saved_size):
            stack.enter_context(changed(batches, batch_size=size))
            self.global_batch_size = size * world_size
        return saved_size is not None and saved_size == self.global_batch_size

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
    with Training() as training, contextlib.ExitStack() as stack:
        loop = _Loop(loader, objects)
        saved = training.load_rank_state()
        if not loop.keep_global_batch(saved or {}, stack):
            training.warn_if_world_size_changed()
        last_step = _last_step(loader, steps, epochs)
        training.begin("run_client.loop", last_step, [steps, epochs])
        training.optimizer_settings.note(objects.values(), list(objects.values()))
        if training.checkpoint:
            loop.load(training.checkpoint, saved)
            training.optimizer_settings.apply(training.checkpoint, objects.values(), list(objects.values()))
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
