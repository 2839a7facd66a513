"""Has one call of Hugging Face's Trainer.train report, save and resume."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import run_client
import torch
from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from . import loaders
from .patching import changed, wrapped
from .position import Position
from .training import Training, slow_work


def train_attached(trainer: Any, framework: str, train: Callable[[str | None], Any]) -> Any:
    """`train` takes the checkpoint to resume from. With None, it follows the program's own setting."""
    with Training() as training, contextlib.ExitStack() as stack:
        trainer.pop_callback(_Attachment)  # that of an earlier training
        attachment = _Attachment(trainer, framework, training)
        # It stays after the training, to log what the program evaluates then.
        trainer.add_callback(attachment)
        for name, wrapper in attachment.wrappers().items():
            stack.enter_context(wrapped(trainer, name, wrapper))
        # The filter logs a loss that is not finite as 0, so `run` would prune the checkpoints from before it.
        stack.enter_context(changed(trainer.args, logging_nan_inf_filter=False))
        if not training.checkpoint:
            return train(None)
        _allow_loading_to_numbered_cpu()
        # Without this, early stopping would forget how long it has waited.
        stack.enter_context(changed(trainer.args, restore_callback_states_from_checkpoint=True))
        return train(str(training.checkpoint))


@functools.lru_cache(maxsize=None)
def _allow_loading_to_numbered_cpu() -> None:
    """Several ranks on CPUs load their optimizer to "cpu:0", which torch.load does not know."""
    torch.serialization.register_package(
        11, lambda _: None, lambda storage, location: storage if location.startswith("cpu:") else None
    )


class _Attachment(TrainerCallback):
    """Saves right before a batch is fetched, when all that belongs to the step before has been done."""

    def __init__(self, trainer: Any, framework: str, training: Training) -> None:
        self.trainer = trainer
        self.framework = framework
        self.training = training
        self.position = Position()
        self.has_position = False  # from a checkpoint, to be used in place of the Trainer's own
        self.must_seek = False
        self.batches: Iterator[Any] | None = None  # of this epoch
        self.has_ended = False

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        return {
            "get_batch_samples": self.fetch_batches,
            "_load_rng_state": lambda original, folder: None if self.has_position else original(folder),
            "_load_optimizer_and_scheduler": self.load_optimizer,
            "_maybe_log_save_evaluate": self.log_evaluate_and_save,
            "_load_best_model": self.load_best_model,
        }

    @property
    def loader(self) -> Any:
        return self.trainer.callback_handler.train_dataloader

    @property
    def is_stream(self) -> bool:
        """After a resume, the Trainer counts the epochs of data without a length from 0 again."""
        return hasattr(self.loader, "set_epoch") and not has_length(self.loader)

    def load_optimizer(self, original: Callable[[Any], None], folder: Any) -> None:
        trainer, settings = self.trainer, self.training.optimizer_settings
        settings.note([trainer.optimizer], [trainer.lr_scheduler])
        original(folder)
        settings.apply(self.training.checkpoint, [trainer.optimizer], [trainer.lr_scheduler])

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.training.begin(self.framework, state.max_steps, [state.max_steps])
        self.training.optimizer_settings.note([self.trainer.optimizer], [self.trainer.lr_scheduler])
        self.training.warn_if_world_size_changed()
        if saved := self.training.load_rank_state():
            self.position.load_state_dict(saved)
            self.has_position = self.must_seek = True

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.batches = None
        if self.training.is_finished:
            control.should_training_stop = True
        if self.must_seek:
            trainer_finds_position = args.ignore_data_skip or loaders.keeps_own_position(self.loader)
            if self.position.batches > 0 and not trainer_finds_position and not self.training.is_finished:
                return
            self.must_seek = False
            self.position.restore_random_state(self.loader)
        elif self.position.batches > 0:
            self.position.end_epoch()
            self.step_is_done()
        self.position.start_epoch(self.loader)

    def fetch_batches(self, original: Callable[..., Any], iterator: Iterator[Any], *args: Any) -> Any:
        if self.training.is_finished:
            return [], None
        if self.must_seek:
            self.must_seek = False
            iterator = self.seek()
        elif self.batches is not None and not self.is_at_end_of_epoch():
            self.step_is_done()
        if self.batches is None:
            if self.is_stream:
                self.loader.set_epoch(self.position.epoch)
            self.batches = self.counted(iterator)
        return original(self.batches, *args)

    def is_at_end_of_epoch(self) -> bool:
        return bool(self.trainer.state.epoch % 1 == 0)

    def seek(self) -> Iterator[Any]:
        """The Trainer's own resume fetches the first batch with the wrong random state."""
        if hasattr(self.loader, "set_epoch"):
            self.loader.set_epoch(self.position.epoch if self.is_stream else int(self.trainer.state.epoch))
        return self.position.seek(self.loader, lambda: iter(self.loader))

    def counted(self, iterator: Iterator[Any]) -> Iterator[Any]:
        with contextlib.suppress(StopIteration):
            while True:
                yield self.position.fetch(iterator.__next__)

    def log_evaluate_and_save(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        control = self.trainer.control
        if self.training.is_finished:
            return None
        with slow_work() if control.should_evaluate or control.should_save else contextlib.nullcontext():
            return original(*args, **kwargs)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        run_client.alive()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.training.program_has_saved = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if not self.training.is_finished or self.has_ended:
            self.training.log(state.global_step, logs)

    def load_best_model(self, original: Callable[[], Any]) -> Any:
        self.end()
        with slow_work():
            return original()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.end()

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            if self.is_at_end_of_epoch():
                self.position.end_epoch()
            self.step_is_done(finished=True)

    def step_is_done(self, finished: bool = False) -> None:
        try:
            self.training.step_is_done(self.trainer.state.global_step, self.save, finished=finished)
        except SystemExit:
            # Python 3.13 crashes at its exit if tqdm then closes a bar of the Trainer's.
            for callback in self.trainer.callback_handler.callbacks:
                if (bar := getattr(callback, "training_bar", None)) is not None and hasattr(bar, "close"):
                    bar.close()
            raise

    def save(self, folder: Path) -> dict[str, Any]:
        trainer, state = self.trainer, self.trainer.state
        position = self.position.state_dict(self.loader)
        best = state.best_model_checkpoint
        # The Trainer always saves to a subfolder that it names after the step, so a link leads that here.
        with contextlib.ExitStack() as stack:
            parent = stack.enter_context(tempfile.TemporaryDirectory())
            Path(parent, f"checkpoint-{state.global_step}").symlink_to(folder)
            stack.enter_context(wrapped(trainer, "_get_output_dir", lambda *_, **__: parent))
            stack.enter_context(
                changed(trainer.args, push_to_hub=False, save_only_model=False, save_on_each_node=False)
            )
            trainer._save_checkpoint(trainer.model, None)
            # If this is the best step, the Trainer now takes the link for its best checkpoint.
            if state.best_model_checkpoint != best:
                state.best_model_checkpoint = best
                if trainer.args.should_save:
                    state.save_to_json(folder / "trainer_state.json")
        return position
