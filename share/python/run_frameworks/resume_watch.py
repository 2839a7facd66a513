"""Notices an import that reads the arguments or RUN_CHECKPOINT, which a waiting process does not yet have."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

_listeners: list[Callable[[str], object]] = []


def _note_read(what: str) -> None:
    for listener in _listeners:
        listener(f"reads {what} before the checkpoint is known")


class _Arguments(list):  # type: ignore[type-arg]
    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            _note_read("the arguments")
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        _note_read("the arguments")
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        return word in iter(self)


class _Variables(type(os.environ)):  # type: ignore[misc]
    def __getitem__(self, name: str) -> Any:
        if name == "RUN_CHECKPOINT":
            _note_read(name)
        return super().__getitem__(name)


_arguments = _Arguments()  # always the same list, since a module may keep it and read it later


@contextlib.contextmanager
def watch_for_resume_point(on_read: Callable[[str], object]) -> Iterator[None]:
    """Calls `on_read` with a few words on what is being read."""
    arguments, plain = sys.argv, type(os.environ)
    _arguments[:] = arguments
    sys.argv, os.environ.__class__ = _arguments, _Variables
    _listeners.append(on_read)
    try:
        yield
    finally:
        _listeners.clear()
        sys.argv, os.environ.__class__ = arguments, plain


def add_arguments(words: list[str]) -> None:
    for arguments in (sys.argv, _arguments, getattr(sys, "orig_argv", [])):
        arguments.extend(words)
