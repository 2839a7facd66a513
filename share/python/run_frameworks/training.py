"""One call of Trainer.train, Trainer.fit or run_client.loop, as `run` sees it."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import run_client

from .optimizer_settings import OptimizerSettings
from .patching import changed, not_attached_file, say
from .record import Record, choose_number, read_trainings, write_record

# It is not 0, so that a shell does not go on to the command after the program.
_EXIT_STOPPED = 128 + signal.SIGTERM


@dataclasses.dataclass
class _RankProgress:
    """How far this rank has got in this attempt. A file hands it on to the next program of its command."""

    trainings: int = 0
    steps: int = 0
    is_stopped: bool = False

    @staticmethod
    def file() -> Path:
        return Path(
            os.environ["RUN_LOCAL_DIR"], f"trainings-{os.environ['RUN_ATTEMPT']}-{os.environ['RANK']}"
        )

    def read(self) -> None:
        with contextlib.suppress(OSError):  # a container may not have the folder
            vars(self).update(json.loads(self.file().read_bytes()))

    def write(self) -> None:
        with contextlib.suppress(OSError):
            self.file().write_text(json.dumps(vars(self)))


_progress = _RankProgress()
_open_trainings: list[Training] = []
# Between trainings a program makes no steps, which must not count as a hang.
_between_trainings = contextlib.ExitStack()


def slow_work() -> contextlib.AbstractContextManager[None]:
    """For a validation or a save, which may take several times as long as the hang time-out allows a step."""
    return run_client.busy(max(60.0, 6 * float(os.environ.get("RUN_HANG_SECONDS", "600"))))


def _run_id() -> str:
    """The variable RUN_ID may be the user's own."""
    with run_client._Connection() as connection:
        return str(connection.welcome["run_id"])


def _caller() -> str:
    lines = [line for _, line in traceback.walk_stack(None)]
    return hashlib.sha256(ascii([sys.argv, lines]).encode()).hexdigest()[:16]


class Training:
    def __init__(self, first_step: int = 0) -> None:
        """`first_step` is the framework's count of steps if this training starts from its beginning."""
        # A loop that was left by `break` stays open for as long as something refers to it.
        for earlier in list(_open_trainings):
            earlier._close()
        _progress.read()
        if _progress.is_stopped:
            raise SystemExit(_EXIT_STOPPED)
        saved = read_trainings(run_client.latest_checkpoint())
        caller = _caller()
        number = choose_number(
            _progress.trainings + 1, caller, {n: one.caller for n, (_, one) in saved.items()}
        )
        self.checkpoint: Path | None = saved[number][0] if number in saved else None
        self._resumed: Record | None = saved[number][1] if number in saved else None
        # A checkpoint of this training would become the newest, and so hide that of a later one.
        self._is_superseded = any(other > number for other in saved)
        offset = self._resumed.offset if self._resumed else _progress.steps - first_step
        step = self._resumed.step if self._resumed else first_step
        self._now = Record(number, caller, offset, step, [], False, run_client._place()[1])
        self.program_has_saved = False  # by itself, since the last step
        self.optimizer_settings = OptimizerSettings(_run_id())

    def __enter__(self) -> Training:
        _open_trainings.append(self)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self not in _open_trainings:
            return
        self._close()
        if error_type in (None, GeneratorExit):
            _between_trainings.enter_context(run_client.busy(float("inf")))

    def _close(self) -> None:
        _open_trainings.remove(self)
        _progress.trainings, _progress.steps = self._now.training, self._now.offset + self._now.step
        _progress.write()

    def begin(self, framework: str, last_step: int | None, limits: list[int | None]) -> None:
        """`limits` are the settings that say when the training ends."""
        _between_trainings.close()
        not_attached_file().unlink(missing_ok=True)
        self._now = self._now._replace(limits=limits)
        run_client._state.log_offset = self._now.offset
        if self._is_superseded and self._resumed and self._resumed.finished and not self.is_finished:
            raise RuntimeError(
                f"training {self._now.training} of this run now has another length, but later ones build "
                f"on it. To go on from its end: run resume --from training-{self._now.training}"
            )
        if last_step is not None:
            run_client.last_step(self._now.offset + last_step)
        start = (
            f"resumes after step {self._now.step} from {self.checkpoint}"
            if self._resumed
            else "starts from the beginning"
        )
        say(f"attached to {framework}, which {start}")

    @property
    def is_finished(self) -> bool:
        """Whether an earlier attempt got to the end, early or not. New limits take the training up again."""
        return bool(self._resumed and self._resumed.finished and self._resumed.limits == self._now.limits)

    def load_rank_state(self) -> Any:
        """What this rank's `save` returned for the checkpoint, or None if the training does not resume."""
        if not self.checkpoint or not self._resumed:
            return None
        rank = run_client._place()[0] % self._resumed.world_size
        return pickle.loads((self.checkpoint / f"run-rank-{rank}.pkl").read_bytes())

    def warn_if_world_size_changed(self) -> None:
        if self._resumed and self._resumed.world_size != self._now.world_size:
            say(
                f"the checkpoint is from {self._resumed.world_size} ranks, and now there are "
                f"{self._now.world_size}: some samples of this epoch may be repeated or left out, and state "
                "that differs by rank is not shared out anew"
            )

    def log(self, step: int, values: dict[str, Any]) -> None:
        with changed(run_client._state, log_offset=self._now.offset):  # a later training may have begun
            run_client.log(step, **values)

    def step_is_done(self, step: int, save: Callable[[Path], Any], *, finished: bool = False) -> None:
        """Reports the step, saves if that is due, and exits the program if it is to stop.

        `save` writes into the folder that it is given, and returns this rank's own state.
        """
        if self not in _open_trainings:
            raise RuntimeError(
                "another training began while this one was under way. Use run_client.loop only for training, "
                "and go through an inner or a second loader with a plain `for`"
            )
        # A restart must not go back further than the program's own checkpoints would let it.
        must_save, self.program_has_saved = self.program_has_saved or finished, False
        if step == self._now.step and not finished:
            return
        self._now = self._now._replace(step=step, finished=finished)
        now = run_client.step(self._now.offset + step)
        if (now.checkpoint or must_save) and not self._is_superseded and not self.is_finished:
            self._save(save)
        if now.stop:
            self._stop()

    def _save(self, save: Callable[[Path], Any]) -> None:
        rank = run_client._place()[0]
        with slow_work(), run_client.checkpoint(self._now.offset + self._now.step) as folder:
            if rank == 0:
                write_record(folder, self._now)
                self.optimizer_settings.save(folder)
            (folder / f"run-rank-{rank}.pkl").write_bytes(pickle.dumps(save(folder)))
        if self._now.finished:
            run_client._wait_for_commits()  # the code after training may read the last checkpoint

    def _stop(self) -> None:
        run_client._wait_for_commits()
        run_client._report_stopped()
        _progress.is_stopped = True
        say(f"stopping after step {self._now.step}; the code after training runs when the run is finished")
        raise SystemExit(_EXIT_STOPPED)
