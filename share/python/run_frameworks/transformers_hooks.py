"""Wraps Hugging Face's Trainer. This runs while transformers is being imported, so it imports none of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .patching import client_obstacle, say_not_attached, version_obstacle, wrap


def wrap_trainer(trainer_class: Any, always: bool) -> None:
    """Attaches to every Trainer if `always`, and else to those that have a RunCallback."""
    if "RUN_SOCKET" in os.environ and not hasattr(trainer_class, "_run_attaches_always"):
        trainer_class._run_attaches_always = always
        wrap(trainer_class, "train", _train)


def _train(
    original: Callable[..., Any],
    trainer: Any,
    resume_from_checkpoint: Any = None,
    trial: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    def train(checkpoint: Any = None) -> Any:
        return original(trainer, checkpoint or resume_from_checkpoint, trial, *args, **kwargs)

    callbacks = trainer.callback_handler.callbacks
    if not trainer._run_attaches_always and not any(hasattr(one, "asks_run_to_attach") for one in callbacks):
        return train()
    version = sys.modules["transformers"].__version__
    framework = f"{type(trainer).__name__} of transformers {version}"
    obstacle = version_obstacle(version, "4.46", "6") or client_obstacle()
    if trial is not None:
        obstacle = "it is a trial of a hyperparameter search; use [sweep] for that"
    if obstacle:
        say_not_attached(framework, obstacle)
        return train()
    # Only now is run_client imported, which tells `run` that the program can be resumed.
    from .transformers_training import train_attached

    return train_attached(trainer, framework, train)
