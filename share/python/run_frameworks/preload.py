"""Repeats the imports of a rank's third-party modules, as far as they are sure to do what they did there."""

from __future__ import annotations

import contextlib
import importlib
import os
import random
import re
import signal
import stat
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from .import_log import ImportLog, location_of
from .resume_watch import watch_for_resume_point

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_STARTS_MPI = "mpi4py.MPI"
_NOT_READ_BY_IMPORTS = {"PL_GLOBAL_SEED", "PL_SEED_WORKERS"}  # Lightning's seed_everything sets these


class SpoiledError(BaseException):
    """An import has done what must not happen ahead of time, so this process is of no use.

    It is no Exception, which a library would catch.
    """

    def __init__(self, reason: str, safe_records: int) -> None:
        self.reason = reason
        self.safe_records = safe_records


def _installed_in(location: str) -> str:
    """The site-packages folder that holds a third-party module, or else an empty string."""
    found = re.match(r".*?/(site|dist)-packages/", location)
    return found.group() if found else ""


def _source(location: str) -> str:
    """Two copies of a module have different sources. That of Python's own modules is empty."""
    return _installed_in(location) or ("" if location.startswith(_STANDARD_LIBRARY) else location)


def _has_gpu_open() -> bool:
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            link = f"/proc/self/fd/{name}"
            if re.search(r"/(nvidia[^/]*|kfd|renderD\d+)$", os.readlink(link)) and stat.S_ISCHR(
                os.stat(link).st_mode
            ):
                return True
    return False


def _shared_state() -> dict[str, object]:
    """What a program sets up between its imports, so that it matters which of the two comes first."""
    state: dict[str, object] = {
        "Python's random state": random.getstate(),
        "a signal handler": [signal.getsignal(number) for number in signal.valid_signals()],
        "the root logger": list(sys.modules["logging"].root.handlers) if "logging" in sys.modules else [],
    }
    if get_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        state["NumPy's random state"] = [
            bytes(part) if hasattr(part, "shape") else part for part in get_state()
        ]
    if get_state := getattr(sys.modules.get("torch"), "get_rng_state", None):
        state["PyTorch's random state"] = get_state().tolist()
    return state


class Preloader:
    """While it imports, it is also the first finder of sys.meta_path, and keeps the user's own code out."""

    def __init__(self, log: ImportLog, main_package: str, limit: int | None, will_resume: bool) -> None:
        """`limit` is how many of the log's records are safe. `main_package` is that of `python -m`.

        With `will_resume`, the attempt may get arguments and RUN_CHECKPOINT that are not yet known.
        """
        self.log = log
        self.main_package = main_package
        self.limit = limit
        self.will_resume = will_resume
        self.has_imported = False
        self._first_path = list(sys.path)
        self._position = 0
        self._variables: dict[bytes, bytes | None] = {}  # these two as the rank had them at that position
        self._folder = ""
        self._locations: dict[str, str | None] = {}  # of the imports that the rank has finished
        self._looked_for: set[str] = set()
        self._objection = ""

    def catch_up(self) -> str:
        """Imports what is new in the log. Returns why it has left the rest out, if a user should know."""
        records = self.log.read()
        self._locations = {record[1]: record[2] for record in records if record[0] == "end"}
        for kind, *fields in records[self._position : self.limit]:
            if kind == "state":
                self._variables, self._folder = fields
            elif kind == "begin" and self._is_wanted(name := fields[0]):
                if name not in self._locations:
                    return ""  # the rank is still in this import, which may even be where it trains
                if difference := self._find_difference(name):
                    return difference
                self._import(name)
            self._position += 1
        return ""

    def is_other_copy(self, name: str, location: str) -> bool:
        """Whether the rank has taken this module from somewhere else."""
        theirs = self._locations.get(name)
        return bool(theirs) and _source(theirs or "") != _source(location)

    def _find(self, package: str) -> str:
        if package in sys.modules:
            return location_of(getattr(sys.modules[package], "__spec__", None))
        finders = [one for one in sys.meta_path if one is not self and hasattr(one, "find_spec")]
        return location_of(next(filter(None, (one.find_spec(package, None) for one in finders)), None))

    def _is_wanted(self, name: str) -> bool:
        package = name.partition(".")[0]
        if name in sys.modules or name in self._looked_for or package == self.main_package:
            return False
        location = self._locations[name] if name in self._locations else self._find(package)
        return bool(_installed_in(location or ""))

    def _find_difference(self, name: str) -> str:
        differences = self.log.changed_variables().items() ^ self._variables.items()
        if changed := sorted({os.fsdecode(one) for one, _ in differences} - _NOT_READ_BY_IMPORTS):
            return f"the program sets {', '.join(changed)} before it imports {name}; use [env] for that"
        return (
            f"the program changes its folder before it imports {name}" if self._folder != os.getcwd() else ""
        )

    def _is_users(self, package: str) -> bool:
        location = self._find(package)
        # A library may put a folder of its own on sys.path, such as one of generated code.
        if location.startswith(
            tuple(f"{entry}{os.sep}" for entry in sys.path if entry not in self._first_path)
        ):
            return False
        is_elsewhere = _source(location) != _installed_in(location)
        return package == self.main_package or is_elsewhere or self.is_other_copy(package, location)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        self._looked_for.add(name)
        if name == _STARTS_MPI:
            self._object("starts MPI")
        if path is None and self._is_users(name):
            self._object(f"needs the program's own module {name}")

    def _object(self, objection: str) -> NoReturn:
        self._objection = self._objection or objection
        raise SpoiledError(objection, self._position)

    def _import(self, name: str) -> None:
        before = _shared_state()
        sys.meta_path.insert(0, self)
        watch = watch_for_resume_point(self._object) if self.will_resume else contextlib.nullcontext()
        try:
            with watch:
                importlib.import_module(name)
        except (Exception, SystemExit, SpoiledError) as error:
            self._objection = self._objection or f"fails ahead of time with {type(error).__name__}"
        finally:
            sys.meta_path.remove(self)
        after = _shared_state()
        changes = [f"changes {what}" for what in before if before[what] != after[what]]
        if problem := self._objection or ("uses the GPU" if _has_gpu_open() else next(iter(changes), "")):
            raise SpoiledError(f"importing {name} {problem}", self._position)
        self.has_imported = True
