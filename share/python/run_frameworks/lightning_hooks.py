"""Wraps Lightning's Trainer. This runs while Lightning is being imported, so it imports none of it."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from .patching import client_obstacle, say_not_attached, version_obstacle, wrap


def wrap_trainer(trainer_class: Any, always: bool) -> None:
    """Attaches to every Trainer if `always`, and else to those that have a RunCallback."""
    if "RUN_SOCKET" in os.environ and not hasattr(trainer_class, "_run_attaches_always"):
        trainer_class._run_attaches_always = always
        wrap(trainer_class, "fit", _fit)
        wrap(trainer_class, "__init__", _init)


def _package_of(method: Callable[..., None]) -> Any:
    return sys.modules[method.__module__.partition(".trainer.")[0]]


def _version_obstacle(package: Any) -> str | None:
    return version_obstacle(package.__version__, "2.2", "3")


def _is_asked(trainer: Any, callbacks: Any) -> bool:
    callbacks = callbacks if isinstance(callbacks, (list, tuple)) else [callbacks]
    return trainer._run_attaches_always or any(hasattr(one, "asks_run_to_attach") for one in callbacks)


def _init(original: Callable[..., None], trainer: Any, *args: Any, **options: Any) -> None:
    """Lightning reads its rank from the environment, but must be told the numbers of nodes and devices."""
    nodes, per_node = int(os.environ["GROUP_WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    will_attach = _is_asked(trainer, options.get("callbacks")) and not _version_obstacle(
        _package_of(original)
    )
    if nodes * per_node > 1 and will_attach:
        if options.get("devices", "auto") in ("auto", -1, "-1"):
            options.update(devices=per_node, num_nodes=nodes)
        elif options["devices"] == per_node:
            options.setdefault("num_nodes", nodes)
    original(trainer, *args, **options)


def _fit(original: Callable[..., None], trainer: Any, *args: Any, **kwargs: Any) -> None:
    def fit(checkpoint: str | None = None) -> None:
        if checkpoint is None:
            return original(trainer, *args, **kwargs)
        kwargs["ckpt_path"] = checkpoint
        # The checkpoint is the program's own, and its hyperparameters may be objects of any class.
        if "weights_only" in inspect.signature(original).parameters:
            kwargs["weights_only"] = False
        return original(trainer, *args[:4], **kwargs)

    # A Tuner calls fit only to try out a learning rate or a batch size.
    is_tuning = any(getattr(one, "_early_exit", False) for one in trainer.callbacks)
    if is_tuning or not _is_asked(trainer, trainer.callbacks):
        return fit()
    package = _package_of(original)
    framework = f"{type(trainer).__name__} of {package.__name__} {package.__version__}"
    obstacle = _version_obstacle(package) or client_obstacle()
    if hasattr(trainer.strategy.launcher, "_start_method"):
        obstacle = 'its strategy spawns or forks the ranks; use strategy="ddp"'
    if obstacle:
        say_not_attached(framework, obstacle)
        return fit()
    # Only now is run_client imported, which tells `run` that the program can be resumed.
    from .lightning_training import fit_attached

    return fit_attached(package, trainer, framework, fit)
