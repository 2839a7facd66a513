"""Notes which modules a rank imports, so that a warm start can import them ahead of time.

The log is a series of marshalled records:

    ("state", the variables that differ from the start, the working folder)    for the imports that follow
    ("begin", a module's name)
    ("end", its name, the file or folder that it came from)                     None if the import failed
"""

import _weakref
import marshal
import os
import sys

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from typing import Any

_open = open  # a program may replace the built-in


def _variables() -> "dict[bytes, bytes]":
    """A copy of os.environ would take longer than many imports do."""
    return getattr(os.environ, "_data", {})


def location_of(spec: object) -> str:
    """The file or folder of a module. It is empty for one that is missing or built in."""
    if getattr(spec, "has_location", False):
        return str(getattr(spec, "origin", ""))
    return str(next(iter(getattr(spec, "submodule_search_locations", None) or ()), ""))


class ImportLog:
    """A finder for sys.meta_path that finds nothing."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.first_variables = dict(_variables())
        self._process = os.getpid()
        self._state: object = None
        self._under_way: dict[str, object] = {}

    def clear(self) -> None:
        self._write(("state", {}, ""), mode="wb")

    def changed_variables(self) -> "dict[bytes, bytes | None]":
        first, now = self.first_variables, _variables()
        return {name: now.get(name) for name in {*first, *now} if now.get(name) != first.get(name)}

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # Python has a lock for a module for as long as it imports it, and offers no other way to learn when
        # that ends. Without a lock, a library is only asking whether the module exists.
        locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
        lock = locks[name]() if name in locks else None
        if lock is None or name in self._under_way or os.getpid() != self._process:
            return
        try:
            folder = os.getcwd()
        except OSError:
            folder = ""
        if self._state != (_variables(), folder):
            self._state = (dict(_variables()), folder)
            self._write(("state", self.changed_variables(), folder))
        self._write(("begin", str(name)))
        self._under_way[name] = _weakref.ref(lock, lambda _: self._end(name))

    def _end(self, name: str) -> None:
        del self._under_way[name]
        try:
            location = location_of(sys.modules[name].__spec__)
        except Exception:  # the import has failed, or has left something other than a module
            location = None
        self._write(("end", str(name), location))

    def _write(self, record: "tuple[Any, ...]", mode: str = "ab") -> None:
        """The file is not kept open, since the program may close or inherit all descriptors."""
        if os.getpid() != self._process:  # a data loader, say
            return
        try:
            with _open(self.file, mode, buffering=0) as file:
                file.write(marshal.dumps(record))
        except OSError:
            self._process = 0  # without a whole log, there is nothing more to note

    def read(self) -> "list[tuple[Any, ...]]":
        records = []
        with open(self.file, "rb") as file:
            try:
                while True:
                    records.append(marshal.load(file))
            except (EOFError, ValueError):  # the rank may be in the middle of a write
                return records
