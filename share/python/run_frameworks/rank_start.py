"""What a rank's own Python does before the program's first line. It imports next to nothing."""

import os
import sys

from .import_log import ImportLog

_SETTINGS = (
    "RUN_PYTHON_SCRIPT",
    "RUN_PYTHON_MODULE",
    "RUN_IN_WRAPPER",
    "RUN_OWN_CHECKPOINTS",
    "RUN_WARM_SOCKET",
    "RUN_WARM_RETRY",
)


def _keep_compile_caches(local_dir: str) -> None:
    """Inductor keeps its cache and Triton's in the temporary folder, which a container may get anew."""
    if os.stat(os.environ.get("TMPDIR") or "/tmp").st_dev != os.stat(local_dir).st_dev:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.path.join(local_dir, "inductor"))
        os.environ.setdefault("TRITON_CACHE_DIR", os.path.join(local_dir, "triton"))


def command_line() -> "list[str]":
    with open("/proc/self/cmdline", "rb") as file:
        return [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]


def _main_module() -> "str | None":
    """The module of `python -m`, whose name may be joined to that option."""
    if sys.argv[0] != "-m":
        return None
    word = command_line()[-len(sys.argv)]
    return word.partition("m")[2] if word.startswith("-") else word


def begin() -> None:
    """In a process that is started ahead of its attempt, this returns only once that attempt begins."""
    if _main_module() != os.environ.get("RUN_PYTHON_MODULE"):
        return  # a wrapper or a set-up line has started this Python
    # They are removed, since the program's own children are not ranks.
    settings = {name: os.environ.pop(name) for name in _SETTINGS if name in os.environ}
    local_dir = os.environ["RUN_LOCAL_DIR"]
    try:
        if "RUN_IN_WRAPPER" in settings:
            _keep_compile_caches(local_dir)
    except OSError:
        pass  # a container may not have one of the folders
    log = ImportLog(os.path.join(local_dir, ".run-imports-" + os.environ["RANK"]))
    if "RUN_WARM_SOCKET" in settings:
        from .warm_start import wait_for_attempt

        wait_for_attempt(settings, command_line(), log)
    else:
        log.clear()
    sys.meta_path.insert(0, log)
