"""Reaches into data loaders: PyTorch's own, and the wrappers of Accelerate and Lightning."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any

# The attributes that may lead from a loader to a generator.
_PARTS = ("sampler", "batch_sampler", "collate_fn", "data_collator", "generator", "synchronized_generator")


def _inner_loaders(loader: Any) -> list[Any]:
    """Lightning combines several loaders in one, and Accelerate wraps each."""
    return [getattr(one, "base_dataloader", one) for one in getattr(loader, "flattened", [loader])]


def _generators(owner: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    torch = sys.modules.get("torch")
    for name in _PARTS:
        part = getattr(owner, name, None)
        if torch and isinstance(part, torch.Generator):
            yield f"{path}.{name}", part
        elif part is not None and part is not owner:
            yield from _generators(part, f"{path}.{name}")


def capture(loader: Any) -> list[dict[str, Any]]:
    """What decides the order of an epoch besides the global random state."""
    return [
        {
            "generators": {path: generator.get_state() for path, generator in _generators(one)},
            "has_workers": getattr(one, "_iterator", None) is not None,
        }
        for one in _inner_loaders(loader)
    ]


def restore(loader: Any, states: list[dict[str, Any]]) -> None:
    """It may draw from the global random state."""
    for one, state in zip(_inner_loaders(loader), states):
        # Starting persistent workers draws a seed, and using them again does not.
        if getattr(one, "persistent_workers", False):
            if state["has_workers"]:
                iter(one)
            else:
                one._iterator = None
        for path, generator_state in state["generators"].items():
            *owners, name = path.split(".")[1:]
            owner = functools.reduce(getattr, owners, one)
            if getattr(owner, name) is None:  # Hugging Face's collators make theirs at the first batch
                setattr(owner, name, sys.modules["torch"].Generator())
            getattr(owner, name).set_state(generator_state)


def keeps_own_position(loader: Any) -> bool:
    """As torchdata's StatefulDataLoader does."""
    return all(hasattr(one, "load_state_dict") for one in _inner_loaders(loader))


def has_workers(loader: Any) -> bool:
    return any(getattr(one, "num_workers", 0) for one in _inner_loaders(loader))


class _SkippingSampler:
    """Stands in for a batch sampler, and leaves out its first batches once."""

    def __init__(self, wrapped: Any, count: int) -> None:
        self._wrapped = wrapped
        self._count = count

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    def __len__(self) -> int:
        return len(self._wrapped)

    def __iter__(self) -> Iterator[Any]:
        count, self._count = self._count, 0
        yield from itertools.islice(self._wrapped, count, None)


def skip_indices(loader: Any, count: int) -> bool:
    """Has the next epoch leave out so many batches without reading them. Returns whether it can."""
    loaders = _inner_loaders(loader)
    one = loaders[0]
    # Accelerate's dispatcher joins several batches of its inner loader into one.
    dispatches = any(hasattr(outer, "slice_fn") for outer in getattr(loader, "flattened", [loader]))
    if len(loaders) > 1 or dispatches or getattr(one, "batch_sampler", None) is None:
        return False
    if isinstance(one.dataset, sys.modules["torch"].utils.data.IterableDataset):
        return False
    sampler = _SkippingSampler(one.batch_sampler, count)
    vars(one)["batch_sampler"] = sampler  # a DataLoader refuses a plain assignment
    if getattr(one, "_iterator", None) is not None:
        one._iterator._index_sampler = sampler
    return True
