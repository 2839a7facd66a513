"""Lets a training program checkpoint, stop and resume under `run`.

    if folder := run_client.latest_checkpoint():
        first = load(folder) + 1
    for step in range(first, last + 1):
        ...
        run_client.log(step, loss=loss)
        now = run_client.step(step)
        if now.checkpoint or step == last:
            with run_client.checkpoint(step) as folder:
                if rank == 0:
                    torch.save(state, folder / "state.pt")
        if now.stop:
            break

`run` puts this file on PYTHONPATH. To start the program without `run` too, copy it beside the program. There
it finds no checkpoint and asks for none. It needs Python 3.8 and nothing else.
"""

from __future__ import annotations

import contextlib
import json
import math
import operator
import os
import re
import shutil
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

__all__ = ["Now", "busy", "checkpoint", "latest_checkpoint", "log", "step"]

_VERSION = 1  # of the messages, which src/protocol/client.hpp describes
_SOCKET = os.environ.get("RUN_SOCKET", "")
_LONGEST_LINE = 100_000


class Now(NamedTuple):
    """What to do after a step. It is the same on every rank."""

    checkpoint: bool
    stop: bool

    def __bool__(self) -> bool:
        raise TypeError("use .checkpoint or .stop of what run_client.step returns")


def _place() -> tuple[int, int]:
    """Rank and world size. A program that starts its own ranks knows them better than its environment."""
    rank, world = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    dist = sys.modules.get("torch.distributed")
    if getattr(dist, "is_initialized", bool)() and dist and dist.get_world_size() > world:
        return dist.get_rank(), dist.get_world_size()
    return rank, world


class _Connection:
    def __init__(self, steps: bool = False) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(None)
        self.inbox = b""
        try:
            self.socket.connect("\0" + _SOCKET)
        except OSError as error:
            self.socket.close()
            raise RuntimeError(
                "run_client cannot reach this rank's worker: it has ended, or a container hides its network"
            ) from error
        _state.connections.add(self)
        rank, world = _place()
        self.send("hello", version=_VERSION, rank=rank, world=world, steps=steps)
        self.welcome = self.expect("welcome")

    def __enter__(self) -> _Connection:
        return self

    def __exit__(self, *_: object) -> None:
        _state.connections.discard(self)
        self.socket.close()

    def send(self, kind: str, **fields: object) -> None:
        self.socket.sendall(json.dumps({"type": kind, **fields}).encode() + b"\n")

    def receive(self, wait: bool) -> dict[str, Any] | None:
        while b"\n" not in self.inbox:
            try:
                data = self.socket.recv(65536, 0 if wait else socket.MSG_DONTWAIT)
            except BlockingIOError:
                return None
            if not data:
                raise RuntimeError("this rank's worker is gone")
            self.inbox += data
        line, _, self.inbox = self.inbox.partition(b"\n")
        message: dict[str, Any] = json.loads(line)
        return message

    def expect(self, kind: str) -> dict[str, Any]:
        while True:
            message = self.receive(wait=True)
            if message and message["type"] == kind:
                return message


class _Stepper(_Connection):
    def __init__(self) -> None:
        super().__init__(steps=True)
        self.every: int = self.welcome["every"]
        self.calls = 0
        self.save_at: set[int] = set()
        self.stop_at = math.inf

    def step(self, number: int) -> Now:
        self.calls += 1
        self.socket.sendall(b'{"type":"step","step":%d}\n' % number)
        fenced = False
        while message := self.receive(wait=fenced):
            if message["type"] == "fence":
                fenced = True
            elif message["type"] == "decision":
                fenced = False
                if message["checkpoint"]:
                    self.save_at.add(message["call"])
                if message["stop"]:
                    self.stop_at = message["call"]
        due = self.calls in self.save_at or (self.every > 0 and number > 0 and number % self.every == 0)
        self.save_at.discard(self.calls)
        return Now(due, self.calls >= self.stop_at)


class _State:
    def __init__(self, helper: bool = False) -> None:
        self.helper = helper  # forked from a rank, as a data loader is
        self.is_rank = False
        self.lock = threading.RLock()
        self.connections: set[_Connection] = set()
        self.stepper: _Stepper | None = None
        self.logger: _Connection | None = None
        self.last_scratch: str | None = None


_state = _State()


def _after_fork() -> None:
    global _state
    for connection in _state.connections:
        connection.socket.close()
    _state = _State(helper=_state.helper or _state.is_rank)


def _step_number(value: SupportsIndex) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**62:
        raise ValueError(f"a step counts up from 0, so it cannot be {number}")
    return number


def latest_checkpoint() -> Path | None:
    """The folder of the run's newest sound checkpoint, if it has one. Every rank gets the same."""
    if not _SOCKET:
        return None
    _state.is_rank = True
    with _Connection() as connection:
        connection.send("latest")
        path = connection.expect("latest")["path"]
    return Path(path) if path else None


def step(step: SupportsIndex) -> Now:
    """Reports that a step is done, and says what to do now. Every rank must call it equally often."""
    number = _step_number(step)
    if not _SOCKET or _state.helper:
        return Now(False, False)
    with _state.lock:
        if _state.stepper is None:
            _state.is_rank = True
            _state.stepper = _Stepper()
        return _state.stepper.step(number)


def _plain(value: Any) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, (int, float, str)) else str(value)


def log(step: SupportsIndex, /, **values: object) -> None:
    """Adds rank 0's values to metrics.jsonl; tensors too. On other ranks it does nothing."""
    number = _step_number(step)
    if not _SOCKET or _place()[0] != 0:
        return
    line = json.dumps(_plain({"step": number, "time": time.time(), **values}))
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"a line of metrics may have {_LONGEST_LINE} characters, and this has {len(line)}")
    with _state.lock:
        if _state.logger is None:
            _state.logger = _Connection()
        _state.logger.send("log", line=line)


@contextlib.contextmanager
def _scratch_checkpoint(number: int) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix=f"checkpoint-{number}-")
    yield Path(folder)
    if _state.last_scratch:
        shutil.rmtree(_state.last_scratch, ignore_errors=True)
    _state.last_scratch = folder
    if os.listdir(folder):
        print(f"run_client: this is not a run, so the checkpoint is in {folder}", file=sys.stderr)
    else:
        os.rmdir(folder)


@contextlib.contextmanager
def checkpoint(step: SupportsIndex) -> Iterator[Path]:
    """A folder to save into, which all ranks share. Every rank must enter, whether it writes or not.

    The block ends once all have left it and the checkpoint is committed. An exception fails the attempt.
    """
    number = _step_number(step)
    if not _SOCKET:
        with _scratch_checkpoint(number) as folder:
            yield folder
        return
    if _state.helper:
        raise RuntimeError("run_client.checkpoint is for the rank itself, not for a process forked from it")
    with _Connection() as connection:
        connection.send("saving", step=number)
        try:
            folder = Path(f"{connection.welcome['staging']}{number}")
            folder.mkdir(0o755, parents=True, exist_ok=True)
            yield folder
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            connection.send("failed", error=text[:1000], trace=traceback.format_exc()[-4000:])
            raise
        connection.send("saved")
        connection.expect("committed")


def _seconds(duration: str | float | timedelta) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, str):
        return float(duration)
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
    part = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"
    if not re.fullmatch(f"(?:{part})+", duration):
        raise ValueError(f'{duration!r} is not a duration; write it like "90s", "30m" or "1d12h"')
    return sum(float(number) * units[unit] for number, unit in re.findall(part, duration))


@contextlib.contextmanager
def busy(duration: str | float | timedelta) -> Iterator[None]:
    """No hang is seen on any rank during the block, for up to this long: "2h", seconds, or a timedelta."""
    seconds = _seconds(duration)
    if not _SOCKET:
        yield
        return
    with _Connection() as connection:
        connection.send("busy", seconds=min(seconds, 1e9))
        yield


if _SOCKET:
    os.register_at_fork(after_in_child=_after_fork)
    with contextlib.suppress(RuntimeError), _Connection():
        pass  # tells run that this program can be resumed
