"""Wraps the methods of a framework, where its callbacks do not reach."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Has a method of a class or an object call `wrapper`, with the original before its own arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


@contextlib.contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """The same as `wrap`, for the length of a block."""
    own = vars(owner).get(name)
    wrap(owner, name, wrapper)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextlib.contextmanager
def changed(owner: Any, **values: Any) -> Iterator[None]:
    """Sets attributes for the length of a block."""
    before = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def version_obstacle(version: str, oldest: str, first_too_new: str) -> str | None:
    """Says why `run` cannot attach to this version, if it is outside the range."""

    def numbers(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", text)[:2]]

    if numbers(oldest) <= numbers(version) < numbers(first_too_new):
        return None
    return f"it needs a version from {oldest} on, and below {first_too_new}"


def client_obstacle() -> str | None:
    """Says why `run` cannot attach, if the reason is the program's own use of run_client."""
    client = sys.modules.get("run_client")
    if client is None:
        return None
    if not hasattr(client, "loop"):
        return f"{client.__file__} is an old copy of run_client; delete it, or copy it again"
    if client._state.is_rank and f"{__package__}.training" not in sys.modules:
        return "the program saves and resumes through run_client by itself"
    return None


def say(message: str) -> None:
    print(f"run: {message}", file=sys.stderr, flush=True)


def not_attached_file() -> Path:
    """Until it sees this file, `run` assumes that the program has not yet reached its training."""
    return Path(os.environ["RUN_DIR"], "not-attached.txt")


def say_not_attached(framework: str, obstacle: str) -> None:
    message = f"not attached to {framework}, so run will neither save nor resume this training: {obstacle}"
    say(message)
    not_attached_file().write_text(message + "\n")
