"""Sends runs to Weights & Biases or MLflow. `run export` starts it as: export.py TRACKER FOLDER PROJECT.

The folder has a file for each run: a line with the fields of Run, and then a line for each step.

Neither tracker can take a logged value back. So a tracker's run is extended for as long as ours has only gone
on, and is replaced by a new one once a restart or a roll-back has changed what was sent.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import math
import os
import re
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

EXIT_NO_SDK = 3


class Row(NamedTuple):
    step: int
    time: float
    values: dict[str, float]


@dataclass
class Run:
    run_id: str
    label: str  # "gpt/run_3"
    name: str  # "gpt"
    sweep: str | None
    run_dir: str
    record: str  # the path of its exports.json
    created: float
    state: str
    checkpoint_step: int | None
    config: dict[str, Any]
    rows: list[Row]

    @staticmethod
    def read(path: Path) -> Run:
        with path.open(encoding="utf-8") as file:
            header = json.loads(next(file))
            rows = [
                Row(step, time, {name: math.nan if one is None else one for name, one in values.items()})
                for step, time, values in map(json.loads, file)
            ]
        return Run(**header, rows=rows)

    def settled_rows(self) -> list[Row]:
        """The rows that neither the running program nor a restart is expected to change."""
        if self.state not in ("pending", "running"):
            return self.rows
        return [row for row in self.rows[:-1] if row.step < (self.checkpoint_step or math.inf)]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


# MLflow

MLFLOW_ID_TAG = "run.run_id"
MLFLOW_STATES = {"pending": "SCHEDULED", "running": "RUNNING", "completed": "FINISHED", "failed": "FAILED"}
MLFLOW_LONGEST_NAME = 250
MLFLOW_LONGEST_PARAM = 6000


def mlflow_name(name: str) -> str:
    """MLflow allows few characters in a name, and uses it as a relative path."""
    parts = re.sub(r"[^/\w.\- :]", "_", name[:MLFLOW_LONGEST_NAME]).split("/")
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)


def mlflow_metric_names(rows: list[Row]) -> dict[str, str]:
    """MLflow's file store cannot have the file "loss" beside the folder of "loss/aux"."""
    names = {name: mlflow_name(name) for name in {name for row in rows for name in row.values}}
    folders = tuple(f"{name}/" for name in names.values())
    return {
        ours: name.replace("/", "_") if name.startswith(folders) else name for ours, name in names.items()
    }


class MLflow:
    """Asks the tracker what it has, and so needs no record of earlier exports."""

    def __init__(self, sdk: Any, project: str) -> None:
        self.entities = sdk.entities
        self.client = sdk.MlflowClient()
        self.project = project or os.environ.get("MLFLOW_EXPERIMENT_NAME")

    def send(self, run: Run) -> str:
        params = {
            mlflow_name(key): (value if isinstance(value, str) else json.dumps(value))[:MLFLOW_LONGEST_PARAM]
            for key, value in run.config.items()
        }
        names = mlflow_metric_names(run.rows)
        points = {
            (names[name], row.step): (value, row.time)
            for row in run.rows
            for name, value in row.values.items()
        }
        experiment = self.experiment_for(run)
        earlier = self.client.search_runs([experiment], f"tags.`{MLFLOW_ID_TAG}` = '{run.run_id}'")
        sent = self.points_to_keep(earlier[0], params, points) if earlier else None
        target = earlier[0] if sent is not None else self.create(experiment, run, earlier)
        target_id = target.info.run_id
        self.client.log_batch(
            target_id,
            metrics=[
                self.entities.Metric(name, value, round(time * 1000), step)
                for (name, step), (value, time) in points.items()
                if (name, step) not in (sent or ())
            ],
            params=[
                self.entities.Param(*item) for item in params.items() if item[0] not in target.data.params
            ],
        )
        status = MLFLOW_STATES.get(run.state, "KILLED")
        if status in ("SCHEDULED", "RUNNING"):
            self.client.update_run(target_id, status)
        else:
            self.client.set_terminated(
                target_id, status, round(1000 * (run.rows[-1].time if run.rows else run.created))
            )
        # This comes last, so that an interrupted export leaves a whole run in the tracker.
        for old in earlier:
            if old.info.run_id != target_id:
                self.client.delete_run(old.info.run_id)
        return f"MLflow run {target_id}"

    def experiment_for(self, run: Run) -> str:
        name = self.project or run.name
        found = self.client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self.client.create_experiment(name))

    def create(self, experiment: str, run: Run, earlier: list[Any]) -> Any:
        """Tags, notes and a name that someone gave to the run that it replaces are carried over."""
        tags = {"mlflow.runName": run.label, **(earlier[0].data.tags if earlier else {})}
        tags.update({MLFLOW_ID_TAG: run.run_id, "run.run_dir": run.run_dir})
        if run.sweep:
            tags["run.sweep"] = run.sweep
        return self.client.create_run(experiment, round(run.created * 1000), tags)

    def points_to_keep(
        self, old: Any, params: dict[str, str], points: dict[tuple[str, int], tuple[float, float]]
    ) -> set[tuple[str, int]] | None:
        """The names and steps that the tracker's run has, or None if any of its values no longer holds."""
        if any(params.get(key, value) != value for key, value in old.data.params.items()):
            return None
        sent = set()
        # Metrics that someone else has added to the tracker's run are left alone.
        for name in old.data.metrics.keys() & {name for name, _ in points}:
            for metric in self.client.get_metric_history(old.info.run_id, name):
                point = points.get((name, metric.step))
                if point is None or repr(point[0]) != repr(metric.value):  # by text, since NaN equals nothing
                    return None
                sent.add((name, metric.step))
        return sent


# Weights & Biases

RECORD_FORMAT = 1


@dataclass
class Sent:
    """What one W&B project has been sent of a run. The run's exports.json keeps it."""

    generation: int = 1  # W&B never gives an id out twice, so a replacement needs another
    count: int = 0  # of rows
    rows_digest: str = digest([])
    header_digest: str = ""  # empty until the export has finished
    offline_dir: str = ""
    uploaded: bool = False  # the server may have rows of this generation

    def id_for(self, run: Run) -> str:
        return run.run_id if self.generation == 1 else f"{run.run_id}-{self.generation}"

    def describe(self, run: Run) -> str:
        return self.offline_dir or f"W&B run {self.id_for(run)}"

    def unsynced_dir(self) -> Path | None:
        """The offline run, while it waits for `wandb sync` and so can be replaced without a trace."""
        folder = Path(self.offline_dir)
        return (
            folder
            if self.offline_dir and any(folder.glob("run-*.wandb")) and not any(folder.glob("*.synced"))
            else None
        )

    def followed_by(self, run: Run, rows: list[Row], offline: bool) -> Sent:
        """What will have been sent after an export of these rows, which are the first of the run's."""
        generation = self.generation
        uploaded = self.uploaded or bool(self.offline_dir and not self.unsynced_dir())
        if digest(run.rows[: self.count]) == self.rows_digest:
            rows = run.rows[: max(len(rows), self.count)]
        elif uploaded:
            generation, uploaded = generation + 1, False
        return Sent(generation, len(rows), digest(rows), "", self.offline_dir, uploaded or not offline)


def read_record(run: Run) -> dict[str, Sent]:
    path = Path(run.record)
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > RECORD_FORMAT:
            sys.exit(f"{path} was written by a later version of run; use that version")
        return {place: Sent(**sent) for place, sent in record["wandb"].items()}
    except (ValueError, KeyError, TypeError):
        sys.exit(f"{path} is damaged; delete it, and then export to a new --project")


def write_record(run: Run, record: dict[str, Sent]) -> None:
    draft = Path(run.record).with_name(f".exports-{os.getpid()}")
    places = {place: asdict(sent) for place, sent in record.items()}
    draft.write_text(json.dumps({"format": RECORD_FORMAT, "wandb": places}, indent=2) + "\n")
    draft.chmod(0o644)
    draft.replace(run.record)


class WandB:
    """Online, it resumes the tracker's run. W&B cannot resume offline, so there it writes all again."""

    def __init__(self, sdk: Any, project: str) -> None:
        self.sdk = sdk
        self.project = project or os.environ.get("WANDB_PROJECT")
        self.settings = sdk.setup().settings
        self.offline = self.settings.mode in ("offline", "dryrun")

    def send(self, run: Run) -> str:
        project = self.project or re.sub(r"[\\#?%:]", "_", run.name)[:128]
        place = " ".join([self.settings.base_url, self.settings.entity or "", project])
        record = read_record(run)
        before = record.get(place, Sent())
        unsynced = before.unsynced_dir()
        now = before.followed_by(run, run.rows if self.offline else run.settled_rows(), self.offline)
        header_digest = digest([run.state, run.config, self.offline and self.settings.root_dir])
        is_there = not self.offline or Path(before.offline_dir).is_dir()
        if is_there and (before.rows_digest, before.header_digest) == (now.rows_digest, header_digest):
            return before.describe(run)

        # The record comes first, since an interrupted export may have sent some of the rows.
        write_record(run, {**record, place: now})
        sync_dir = self.log(run, run.rows[: now.count], project, now.id_for(run))
        now.header_digest, now.offline_dir = header_digest, sync_dir if self.offline else ""
        write_record(run, {**record, place: now})
        if unsynced and unsynced != Path(sync_dir):
            shutil.rmtree(unsynced)
        if now.generation != before.generation:
            print(
                f"warning: {run.label} has gone back on steps that W&B already has, so it is now the W&B run "
                f"{now.id_for(run)}; you can delete {before.id_for(run)}",
                file=sys.stderr,
            )
        return now.describe(run)

    def log(self, run: Run, rows: list[Row], project: str, wandb_id: str) -> str:
        """Returns the SDK's folder for the run."""
        # What the SDK would record of this process and machine says nothing about the run.
        settings = self.sdk.Settings(
            console="off",
            disable_code=True,
            disable_git=True,
            silent=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        resume = None if self.offline else "allow"
        target = self.sdk.init(
            id=wandb_id, project=project, name=run.label, group=run.sweep, resume=resume, settings=settings
        )
        target.config.update(run.config, allow_val_change=True)
        first_step = target.starting_step
        for row in rows:
            if row.step >= first_step:
                times = {"_timestamp": row.time, "_runtime": row.time - rows[0].time}
                target.log({**row.values, **times}, step=row.step, commit=True)
        target.summary["run.state"] = run.state
        sync_dir = str(Path(target.dir).parent)
        target.finish(exit_code=int(run.state == "failed"))
        return sync_dir


def main(tracker_name: str, folder: str, project: str) -> None:
    try:
        sdk = importlib.import_module(tracker_name)
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(EXIT_NO_SDK)
    try:
        tracker = WandB(sdk, project) if tracker_name == "wandb" else MLflow(sdk, project)
        for path in sorted(Path(folder).glob("*.jsonl")):
            run = Run.read(path)
            print(f"{run.label}: {tracker.send(run)}", flush=True)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
