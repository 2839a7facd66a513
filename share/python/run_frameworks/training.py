"""One call of Trainer.train, Trainer.fit or run_client.loop, as `run` sees it.

A program may train several times, as in pre-training and fine-tuning. The trainings are numbered in their
order, and each resumes only from its own checkpoints. Their steps add up, so that a run's steps only grow.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import run_client

from .patching import say

_FORMAT = 1
_RECORD = "run-training.json"


class _Record(NamedTuple):
    """What a checkpoint says about the training that it belongs to."""

    format: int
    training: int
    step: int
    last_step: int | None
    finished: bool
    world_size: int


def _read_record(folder: Path) -> _Record:
    try:
        fields = json.loads((folder / _RECORD).read_bytes())
    except FileNotFoundError:
        raise RuntimeError(
            f"the checkpoint {folder} was saved by other code than this, so only that code can load it. "
            "Resume with the program and the run.framework that the run had, or submit a new run"
        ) from None
    if fields["format"] > _FORMAT:
        raise RuntimeError(f"the checkpoint {folder} is from a newer version of run; upgrade run")
    return _Record(*(fields[name] for name in _Record._fields))


class _Earlier:
    """The trainings that this rank has done in this attempt, also in earlier programs of its command."""

    count = 0
    steps = 0
    # Between trainings a program makes no steps, and that is no hang.
    pause = contextlib.ExitStack()

    @staticmethod
    def file() -> Path:
        return Path(
            os.environ["RUN_LOCAL_DIR"], f"trainings-{os.environ['RUN_ATTEMPT']}-{os.environ['RANK']}"
        )


def slow_work() -> contextlib.AbstractContextManager[None]:
    """For a validation or a save, which may take several times as long as the hang time-out allows a step."""
    return run_client.busy(max(60.0, 6 * float(os.environ.get("RUN_HANG_SECONDS", "600"))))


class Training:
    def __init__(self, first_step: int = 0) -> None:
        """`first_step` is the framework's count of steps if this training starts from its beginning."""
        with contextlib.suppress(OSError):  # a container may not have the folder
            _Earlier.count, _Earlier.steps = json.loads(_Earlier.file().read_bytes())
        self._number = _Earlier.count + 1
        self._offset = _Earlier.steps - first_step
        self._last_step: int | None = None
        self._step = first_step
        self.checkpoint = run_client.latest_checkpoint()
        self._record = self.checkpoint and _read_record(self.checkpoint)
        # A checkpoint of this training would become the newest, and so hide that of a later one.
        self._may_save = not self._record or self._record.training <= self._number
        if self.checkpoint and self._record and self._record.training != self._number:
            labelled = self.checkpoint.parent / f"training-{self._number}"
            self.checkpoint = labelled.resolve() if not self._may_save and labelled.exists() else None
            self._record = self.checkpoint and _read_record(self.checkpoint)
        if self._record:
            self._step = self._record.step

    def __enter__(self) -> Training:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is SystemExit:
            return
        _Earlier.count, _Earlier.steps = self._number, self._offset + self._step
        _Earlier.pause.close()
        _Earlier.pause.enter_context(run_client.busy(float("inf")))
        with contextlib.suppress(OSError):
            _Earlier.file().write_text(json.dumps([_Earlier.count, _Earlier.steps]))

    def begin(self, framework: str, last_step: int | None) -> None:
        _Earlier.pause.close()
        self._last_step = last_step
        if last_step is not None:
            run_client.last_step(self._offset + last_step)
        start = f"resumes after step {self._step} from {self.checkpoint}" if self._record else "starts"
        say(f"attached to {framework}, which {start}")

    @property
    def is_finished(self) -> bool:
        """Whether an earlier attempt got to the end, early or not. A new last step takes it up again."""
        return bool(self._record and self._record.finished and self._record.last_step == self._last_step)

    def load_rank_state(self) -> Any:
        """What this rank gave to `write_rank_state`, or None if the training does not resume."""
        if not self.checkpoint or not self._record:
            return None
        rank, world_size = run_client._place()
        if world_size != self._record.world_size and rank == 0:
            say(
                f"the checkpoint is from {self._record.world_size} ranks, and now there are {world_size}; "
                "some samples of this epoch may be repeated or left out"
            )
        return pickle.loads((self.checkpoint / f"run-rank-{rank % self._record.world_size}.pkl").read_bytes())

    def log(self, step: int, values: dict[str, Any]) -> None:
        run_client.log(self._offset + step, **values)

    def step_is_done(
        self, step: int, save: Callable[[Path], Any], *, force_save: bool = False, finished: bool = False
    ) -> None:
        """Reports the step, saves if that is due, and exits the program if it is to stop.

        `save` writes into the folder that it is given, and returns this rank's own state.
        """
        if self.is_finished or (step == self._step and not finished):
            return
        self._step = step
        now = run_client.step(self._offset + step)
        if self._may_save and (now.checkpoint or force_save or finished):
            with slow_work(), self._new_checkpoint(finished) as folder:
                state = pickle.dumps(save(folder))
                (folder / f"run-rank-{run_client._place()[0]}.pkl").write_bytes(state)
        if now.stop:
            say(f"stopping after step {step}; the code after training runs when the run is finished")
            raise SystemExit(0)

    @contextlib.contextmanager
    def _new_checkpoint(self, finished: bool) -> Iterator[Path]:
        rank, world_size = run_client._place()
        with run_client.checkpoint(self._offset + self._step) as folder:
            if rank == 0:
                record = _Record(_FORMAT, self._number, self._step, self._last_step, finished, world_size)
                (folder / _RECORD).write_text(json.dumps(record._asdict()))
                # `run` keeps the newest checkpoint that has a label, and links it under the label's name.
                (folder / f".label-training-{self._number}").touch()
            yield folder
