"""What a checkpoint says about the training that saved it, and so which checkpoint a training resumes from.

A program may train several times, as in pre-training and fine-tuning. The trainings are numbered in their
order, and each resumes only from its own checkpoints.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

_FORMAT = 1
_FILE = "run-training.json"


class Record(NamedTuple):
    training: int  # its number, from 1
    caller: str  # a digest of the program's arguments and of the lines that started the training
    offset: int  # what is added to the training's steps, so that the run's steps only grow
    step: int
    limits: list[int | None]  # the steps and epochs that the training was to take
    finished: bool
    world_size: int


def write_record(folder: Path, record: Record) -> None:
    (folder / _FILE).write_text(json.dumps({"format": _FORMAT, **record._asdict()}))
    # `run` keeps the newest checkpoint that has a label, and links it under the label's name.
    (folder / f".label-training-{record.training}").touch()


def _read_record(folder: Path) -> Record:
    try:
        fields = json.loads((folder / _FILE).read_bytes())
    except FileNotFoundError:
        raise RuntimeError(
            f"the checkpoint {folder} was saved by other code than this, so only that code can load it. "
            "Resume with the program and the run.framework that the run had, or submit a new run"
        ) from None
    if fields["format"] > _FORMAT:
        raise RuntimeError(f"the checkpoint {folder} is from a newer version of run; upgrade run")
    return Record(*(fields[name] for name in Record._fields))


def read_trainings(latest: Path | None) -> dict[int, tuple[Path, Record]]:
    """The last checkpoint of each training, by its number, up to the training that saved `latest`."""
    if latest is None:
        return {}
    newest = _read_record(latest)
    links = {number: latest.parent / f"training-{number}" for number in range(1, newest.training)}
    earlier = {
        number: (link.resolve(), _read_record(link)) for number, link in links.items() if link.exists()
    }
    return {**earlier, newest.training: (latest, newest)}


def choose_number(in_order: int, caller: str, saved_callers: dict[int, str]) -> int:
    """It is the next in order, unless a restarted program has skipped trainings that it had finished."""
    same = [number for number, saved in saved_callers.items() if number >= in_order and saved == caller]
    return min(same) if same and in_order in saved_callers else in_order
