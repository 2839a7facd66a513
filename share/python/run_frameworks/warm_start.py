"""Holds a rank's command up inside Python's start-up, with its imports done, until its attempt begins.

Python then runs the program as it always does. Each message to and from the worker is a line of JSON:

    ready {why_cold}  ->  import                        the rank has imported more; `ready` follows again
                      ->  start {arguments, checkpoint}     in hex digits
    cold {why_cold}                                     this process is of no use, and exits

`why_cold` says why some or all of the imports are left to the program. It may be empty.
"""

from __future__ import annotations

import sys

_LOADED_BY_PYTHON = set(sys.modules)

# ruff: noqa: E402
import contextlib
import importlib
import json
import os
import signal
import site
import socket
from collections.abc import Iterator
from typing import Any, NoReturn

from .import_log import ImportLog, location_of
from .preload import Preloader, SpoiledError
from .resume_watch import add_arguments

_LOADED_HERE = {name for name in set(sys.modules) - _LOADED_BY_PYTHON if "." not in name}
_OOM_SCORE = "/proc/self/oom_score_adj"


@contextlib.contextmanager
def _first_to_be_killed() -> Iterator[None]:
    """If memory runs out, the kernel is to kill this process and not a rank."""
    with open(_OOM_SCORE, "r+b", buffering=0) as file:
        usual = file.read()
        file.write(b"1000")
        try:
            yield
        finally:
            file.write(usual)


@contextlib.contextmanager
def _output_held_back(scratch: str) -> Iterator[bytearray]:
    """What the imports print belongs to the next attempt's part of the log."""
    output = bytearray()
    logs = {number: os.dup(number) for number in (1, 2)}
    with open(scratch, "a+b", buffering=0) as file:
        os.unlink(scratch)
        for number in logs:
            os.dup2(file.fileno(), number)
        try:
            yield output
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for number, log in logs.items():
                os.dup2(log, number)
                os.close(log)
            file.seek(0)
            output += file.read()


def _send(worker: socket.socket, kind: str, why_cold: str) -> None:
    worker.sendall(json.dumps({"type": kind, "why_cold": why_cold[:500]}).encode() + b"\n")


def _import_until_started(worker: socket.socket, preloader: Preloader, why_limited: str) -> dict[str, Any]:
    with worker.makefile("rb") as orders:
        while True:
            why_cold = preloader.catch_up() or why_limited
            for name in _LOADED_HERE:
                if preloader.is_other_copy(name, location_of(getattr(sys.modules[name], "__spec__", None))):
                    _give_up(worker, f"the program has a module {name} of its own, in place of Python's")
            if not preloader.has_imported:
                _give_up(worker, why_cold)
            _send(worker, "ready", why_cold)
            order: dict[str, Any] = json.loads(orders.readline())
            if order["type"] == "start":
                return order


def _give_up(worker: socket.socket, reason: str) -> NoReturn:
    _send(worker, "cold", reason)
    os.killpg(0, signal.SIGKILL)  # with its wrapper, which must not go on as if the program had run
    os._exit(1)


def _take_order(order: dict[str, Any], log: ImportLog) -> None:
    add_arguments([os.fsdecode(bytes.fromhex(word)) for word in order["arguments"]])
    if checkpoint := bytes.fromhex(order["checkpoint"]):
        os.environb[b"RUN_CHECKPOINT"] = log.first_variables[b"RUN_CHECKPOINT"] = checkpoint
    importlib.invalidate_caches()


def wait_for_attempt(settings: dict[str, str], command_line: list[str], log: ImportLog) -> None:
    """`settings` are the variables that rank_start.py has removed. It raises if the worker has gone."""
    limit, why_limited = json.loads(settings.get("RUN_WARM_RETRY", '[null, ""]'))
    variables, folder = dict(os.environ), os.getcwd()
    if site.ENABLE_USER_SITE:
        site.execusercustomize()  # Python would do so only after the imports
    main_package = settings.get("RUN_PYTHON_MODULE", "").partition(".")[0]
    preloader = Preloader(log, main_package, limit, will_resume="RUN_OWN_CHECKPOINTS" in settings)
    try:
        with socket.socket(socket.AF_UNIX) as worker:
            worker.settimeout(None)
            worker.connect("\0" + settings["RUN_WARM_SOCKET"])
            with _first_to_be_killed(), _output_held_back(f"{log.file}.out") as output:
                order = _import_until_started(worker, preloader, why_limited)
    except SpoiledError as error:
        # An import cannot be undone, so Python starts again, and stops short of it.
        os.chdir(folder)
        retry = {"RUN_WARM_RETRY": json.dumps([error.safe_records, error.reason])}
        os.execve(sys.executable, command_line, {**variables, **settings, **retry})
    os.write(2, output)
    _take_order(order, log)
