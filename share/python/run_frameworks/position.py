"""One rank's position in its data, with the random state that leads there.

A shuffled epoch is drawn from the random state at its start. So a resume goes back to that state, starts the
epoch again, passes the batches that are done, and only then takes the random state of the checkpoint.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import loaders, random_state
from .patching import say

# Reading batches again gives loader workers their random state back, but takes time. Beyond this many, they
# are skipped unread.
_MOST_BATCHES_TO_READ_AGAIN = 1000

Batch = TypeVar("Batch")


class Position:
    def __init__(self) -> None:
        self.epoch = 0
        self.batches = 0  # fetched in this epoch
        self._at_start: dict[str, Any] = {}
        # Some loaders shuffle only when their first batch is fetched, and some hold the next batch ready.
        self._at_first_fetch: dict[str, Any] = {}
        self._at_last_fetch: dict[str, Any] = {}
        self._at_save: dict[str, Any] = {}

    def start_epoch(self, loader: Any) -> None:
        """Call this right before iter(loader)."""
        self.batches = 0
        self._at_start = _capture(loader)

    def fetch(self, next_batch: Callable[[], Batch]) -> Batch:
        state = random_state.capture(gpu=False)
        batch = next_batch()
        if self.batches == 0:
            self._at_first_fetch = state
        self._at_last_fetch = state
        self.batches += 1
        return batch

    def end_epoch(self) -> None:
        self.epoch += 1
        self.batches = 0

    def state_dict(self, loader: Any) -> dict[str, Any]:
        return {**vars(self), "_at_save": _capture(loader)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def restore_random_state(self, loader: Any) -> None:
        """All that a resume needs between two epochs, or with a loader that keeps its own position."""
        _restore(loader, self._at_save)

    def seek(self, loader: Any, start: Callable[[], Iterator[Batch]]) -> Iterator[Batch]:
        """Returns the iterator that `start` makes, at the batch after the last one that was fetched."""
        to_read = self.batches
        if to_read > _MOST_BATCHES_TO_READ_AGAIN and loaders.skip_indices(loader, to_read - 2):
            to_read = 2
            if loaders.has_workers(loader):
                say("the samples go on in order, but what the loader workers draw at random starts anew")
        _restore(loader, self._at_start)
        iterator = start()
        random_state.restore(self._at_first_fetch)
        for left in range(to_read, 0, -1):
            if left == 1:
                random_state.restore(self._at_last_fetch)
            next(iterator, None)
        random_state.restore(self._at_save["random"])
        return iterator


def _capture(loader: Any) -> dict[str, Any]:
    return {"random": random_state.capture(), "loaders": loaders.capture(loader)}


def _restore(loader: Any, state: dict[str, Any]) -> None:
    loaders.restore(loader, state["loaders"])
    random_state.restore(state["random"])
