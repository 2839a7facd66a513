"""Has one call of Lightning's Trainer.fit report, save and resume."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import run_client
import torch

from . import loaders
from .patching import wrapped
from .position import Position
from .training import Training, slow_work

_FILE = "last.ckpt"


def fit_attached(package: Any, trainer: Any, framework: str, fit: Callable[[str | None], None]) -> None:
    """`fit` takes the checkpoint to resume from. With None, it follows the program's own setting."""
    with Training(trainer.global_step) as training, contextlib.ExitStack() as stack:
        attachment = _Attachment(trainer, framework, training)
        for owner, name, wrapper in attachment.wrappers(package):
            stack.enter_context(wrapped(owner, name, wrapper))
        # The callback stays after the training, to log what the program tests then.
        trainer.callbacks = [one for one in trainer.callbacks if not isinstance(one, _Reporter)]
        trainer.callbacks.append(type("RunReporter", (_Reporter, package.Callback), {})(training))
        fit(str(training.checkpoint / _FILE) if training.checkpoint else None)


def _scalars(metrics: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in metrics.items() if not torch.is_tensor(value) or value.numel() == 1
    }


def _keep_checkpoint_folder(callback: Any, original: Callable[[Any], None], state: dict[str, Any]) -> None:
    """A ModelCheckpoint without a dirpath writes into its logger's folder, such as version_0.

    Each attempt's logger takes a new folder, and there the callback would forget its best checkpoints.
    """
    before = state.get("dirpath")
    if before and Path(before).parent.parent == Path(callback.dirpath).parent.parent:
        callback.dirpath = before
    original(state)


class _Reporter:
    """The hooks of a callback. Each of Lightning's two packages has a base class of its own for it."""

    def __init__(self, training: Training) -> None:
        self.training = training

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        """Logs the loss as `loss` too, whatever the program calls it, and also if it logs none."""
        if not trainer._logger_connector.should_update_logs or trainer.fit_loop._should_accumulate():
            return
        if outputs and "loss" in outputs and "loss" not in trainer.callback_metrics:
            self.training.log(
                trainer.global_step, {"loss": outputs["loss"] * trainer.accumulate_grad_batches}
            )

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        run_client.alive()

    def on_test_end(self, trainer: Any, module: Any) -> None:
        self.training.log(trainer.global_step, _scalars(trainer.callback_metrics))


class _Attachment:
    """Saves right before a batch or an epoch begins, when all that belongs to the step before has been done.

    Lightning resumes from several points of its loops, each in its own way, and repeats or leaves out some
    work at most of them. From these two, the loops can go on as if they had never stopped.
    """

    def __init__(self, trainer: Any, framework: str, training: Training) -> None:
        self.trainer = trainer
        self.framework = framework
        self.training = training
        self.position = Position()
        self.saved: dict[str, Any] | None = None  # this rank's state, until the loops have been resumed
        self.is_running = False  # a Tuner's callback runs the loops before the training does

    def wrappers(self, package: Any) -> list[tuple[Any, str, Callable[..., Any]]]:
        trainer, fit_loop = self.trainer, self.trainer.fit_loop
        fetcher = package.loops.fetchers._PrefetchDataFetcher
        return [
            *(
                (one, "load_state_dict", functools.partial(_keep_checkpoint_folder, one))
                for one in trainer.checkpoint_callbacks
                if self.training.checkpoint and getattr(one, "dirpath", "") is None
            ),
            (trainer, "_run_stage", self.run),
            (trainer, "save_checkpoint", self.program_saves),
            (trainer._checkpoint_connector, "restore_optimizers_and_schedulers", self.load_optimizers),
            (trainer._logger_connector, "log_metrics", self.log),
            # On TERM, Lightning's handler makes a collective call on which several ranks can deadlock.
            (trainer._signal_connector, "register_signal_handlers", lambda _: None),
            (fit_loop, "on_advance_start", self.begin_epoch),
            (fit_loop, "on_advance_end", self.do_slow_work),
            (fit_loop.epoch_loop, "on_run_start", self.begin_batches),
            (fit_loop.epoch_loop, "advance", self.begin_batch),
            (fit_loop.epoch_loop.val_loop, "run", self.do_slow_work),
            (fetcher, "__iter__", self.start_fetching),
            (fetcher, "__next__", self.fetch),
        ]

    @property
    def loader(self) -> Any:
        return self.trainer.fit_loop._combined_loader

    def run(self, original: Callable[[], None]) -> None:
        trainer = self.trainer
        self.check_world_size()
        with wrapped(trainer.fit_loop, "run", self.run_epochs):
            original()

    def load_optimizers(self, original: Callable[[], None]) -> None:
        trainer, settings = self.trainer, self.training.optimizer_settings
        settings.note(trainer.optimizers, trainer.lr_scheduler_configs)
        original()
        settings.apply(self.training.checkpoint, trainer.optimizers, trainer.lr_scheduler_configs)

    def check_world_size(self) -> None:
        ours, theirs = int(os.environ["WORLD_SIZE"]), self.trainer.world_size
        if theirs < ours:
            raise RuntimeError(
                f"run has started {ours} ranks, but this Trainer is set up for {theirs}, so they would train "
                "separate models. Leave out its devices and num_nodes, or make them match [resources]"
            )

    def run_epochs(self, original: Callable[[], None]) -> None:
        trainer = self.trainer
        trainer.fit_loop.setup_data()
        # A module that calls its optimizers itself may make any number of steps for a batch.
        is_automatic = trainer.lightning_module.automatic_optimization
        last_step = trainer.estimated_stepping_batches if is_automatic else trainer.max_steps
        limits = [trainer.max_steps, trainer.max_epochs]
        self.training.begin(self.framework, int(last_step) if 0 <= last_step < math.inf else None, limits)
        self.training.optimizer_settings.note(trainer.optimizers, trainer.lr_scheduler_configs)
        self.training.warn_if_world_size_changed()
        self.saved = self.training.load_rank_state()
        if self.saved:
            self.position.load_state_dict(self.saved["position"])
            trainer.callback_metrics.update(self.saved["metrics"])
        if self.training.is_finished:
            self.position.restore_random_state(self.loader)
        else:
            self.is_running = True
            original()
            self.position.end_epoch()
        self.step_is_done(finished=True)

    def begin_epoch(self, original: Callable[[], None]) -> None:
        if self.saved and self.position.batches == 0:
            self.leave_restart()
            self.position.restore_random_state(self.loader)
        elif self.is_running and not self.saved and self.position.batches > 0:
            self.position.end_epoch()
            self.step_is_done()
        original()

    def begin_batches(self, original: Callable[[Any], None], fetcher: Any) -> None:
        original(fetcher)
        if not self.saved:
            return
        if loaders.keeps_own_position(self.loader):
            self.position.restore_random_state(self.loader)
        else:
            self.position.seek(self.loader, lambda: iter(fetcher))
            fetcher.fetched = self.trainer.fit_loop.epoch_loop.batch_progress.current.ready
        self.leave_restart()

    def leave_restart(self) -> None:
        fit_loop = self.trainer.fit_loop
        for loop in (fit_loop, fit_loop.epoch_loop, fit_loop.epoch_loop.val_loop):
            loop._restarting = loop._resuming_from_checkpoint = False
        if hasattr(fit_loop, "reset_restart_stage"):  # from Lightning 2.5 on
            fit_loop.reset_restart_stage()
        self.saved = None

    def begin_batch(self, original: Callable[[Any], None], fetcher: Any) -> None:
        if self.is_running and self.position.batches > 0:
            self.step_is_done()
        original(fetcher)

    def is_counted(self, fetcher: Any) -> bool:
        return fetcher is self.trainer.fit_loop._data_fetcher and not self.saved

    def start_fetching(self, original: Callable[[Any], Any], fetcher: Any) -> Any:
        if self.is_counted(fetcher):
            self.position.start_epoch(self.loader)
        return original(fetcher)

    def fetch(self, original: Callable[[Any], Any], fetcher: Any) -> Any:
        return (
            self.position.fetch(lambda: original(fetcher)) if self.is_counted(fetcher) else original(fetcher)
        )

    def do_slow_work(self, original: Callable[[], Any]) -> Any:
        with slow_work():
            return original()

    def log(self, original: Callable[..., None], metrics: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if metrics and self.is_running:
            self.training.log(self.trainer.global_step, _scalars(metrics))
        original(metrics, *args, **kwargs)

    def program_saves(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self.training.program_has_saved = True
        with slow_work():
            original(*args, **kwargs)

    def step_is_done(self, finished: bool = False) -> None:
        self.training.step_is_done(self.trainer.global_step, self.save, finished=finished)

    def save(self, folder: Path) -> dict[str, Any]:
        position = self.position.state_dict(self.loader)
        self.trainer.save_checkpoint(folder / _FILE, weights_only=False)
        metrics = {name: value.cpu() for name, value in self.trainer.callback_metrics.items()}
        return {"position": position, "metrics": metrics}
