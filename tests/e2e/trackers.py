"""Reads what `run` has written with the real TensorBoard, MLflow and W&B of envs/trackers.txt."""

import contextlib
import json
import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

from conftest import unavailable
from support import REPO

TRACKERS = Path(os.environ.get("RUN_ENVS", REPO / ".envs")) / "trackers"
# Both SDKs would otherwise report to their makers.
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}

READ_MLFLOW = """
import json, mlflow
client = mlflow.MlflowClient()
for run in client.search_runs([one.experiment_id for one in client.search_experiments()]):
    history = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
    curves = {name: [[one.step, one.value] for one in points] for name, points in history.items()}
    print(json.dumps({"id": run.data.tags["run.run_id"], "own_id": run.info.run_id, "name": run.info.run_name,
                      "status": run.info.status, "config": run.data.params, "curves": curves}))
"""

READ_WANDB = """
import glob, json
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.internal.datastore import DataStore
def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}
for path in sorted(glob.glob("wandb/offline-run-*/*.wandb")):
    run = {"file": path, "config": {}, "curves": {}}
    store = DataStore()
    store.open_for_scan(path)
    for record in map(Record.FromString, iter(store.scan_data, None)):
        if record.HasField("run"):
            run.update(id=record.run.run_id, name=record.run.display_name, group=record.run.run_group)
        run["config"].update(values(record.config.update))
        row = values(record.history.item)
        for name in [name for name in row if not name.startswith("_")]:
            run["curves"].setdefault(name, []).append([row["_step"], row[name]])
    print(json.dumps(run))
"""


def program(name):
    if not (TRACKERS / "bin" / name).exists():
        unavailable(f"{TRACKERS} is not the environment of envs/trackers.txt, which `make tools` creates")
    return TRACKERS / "bin" / name


def use_local_stores(project):
    """Puts the SDKs' Python first on PATH, with both trackers in the project's folder."""
    store = (project.dir / "mlruns").as_uri()
    project.env.update(
        OFFLINE, MLFLOW_TRACKING_URI=store, PATH=f"{program('python').parent}:{project.env['PATH']}"
    )


def runs_in(project, tracker):
    script = {"mlflow": READ_MLFLOW, "wandb": READ_WANDB}[tracker]
    return [json.loads(line) for line in project.call(program("python"), "-c", script).stdout.splitlines()]


@contextlib.contextmanager
def tensorboard(project, logdir, in_rust):
    """Gives a function that returns the curves that TensorBoard's server shows, by run and tag."""
    # Not through project.start, since the lab's login node has a network of its own.
    command = [
        program("tensorboard"),
        f"--logdir={logdir}",
        "--host=127.0.0.1",
        "--port=0",
        f"--load_fast={in_rust}",
    ]
    server = subprocess.Popen(
        [*command, "--reload_interval=1"],
        cwd=project.dir,
        env=project.env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )

    def get(path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{address}data/plugin/scalars/{path}", timeout=60) as answer:
            return json.load(answer)

    def curves():
        return {
            run: {tag: [point[1:] for point in get(f"scalars?run={run}&tag={tag}")] for tag in tags}
            for run, tags in get("tags").items()
        }

    try:
        address = next(
            found[0] for line in server.stderr if (found := re.search(r"http://127.0.0.1:\d+/", line))
        )
        yield curves
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()
