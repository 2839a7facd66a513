"""run export, into the real trackers' local stores."""

import csv
import json
import math
import sys

import pytest
import trackers
import wandb_server
from support import RUN, run_id, wait_for_steps, wait_until

# It logs `factor` times the step, and in the first attempt goes slowly from step 15 on until it is stopped.
PROGRAM = """
steps, factor, waits = map(int, sys.argv[1:])
latest = run_client.latest_checkpoint()
step = int((latest / "step").read_text()) if latest else 0
while step < steps:
    step += 1
    run_client.log(step, loss=factor * step)
    if step % 10 == 0:
        run_client.log(step, **{"val/acc@1": factor})
    now = run_client.step(step)
    while waits and attempt == 0 and step == 15 and not now.stop and not (home / "go").exists():
        time.sleep(0.02)
        now = run_client.step(step)
    if now.checkpoint or step == steps:
        with run_client.checkpoint(step) as folder:
            (folder / "step").write_text(str(step))
    if now.stop:
        break
"""
SETTINGS = """
params = {steps = 40, factor = 1, waits = 0, data = "postgres://me:hunter2@db/x"}
checkpoint = {every = 10, keep = 9}
env.HF_AUTH = "hunter2"
"""


def config_in(project, more=""):
    project.python(PROGRAM)
    command = [sys.executable, "-S", "train.py", "{params.steps}", "{params.factor}", "{params.waits}"]
    return project.command(command, SETTINGS + more)


def roll_back(project, folder, *flags):
    project.run("resume", folder, "--from=20", "params.steps=30", "params.factor=2", *flags)


def curves(steps, rolled_back=False, accuracy="val/acc@1"):
    def factor(step):
        return 2 if rolled_back and step > 20 else 1

    return {
        "loss": [[step, factor(step) * step] for step in range(1, steps + 1)],
        accuracy: [[step, factor(step)] for step in range(10, steps + 1, 10)],
    }


def table(text):
    return list(csv.DictReader(text.splitlines(keepends=True)))


@pytest.mark.release
@pytest.mark.tooling
def test_a_run_that_was_preempted_and_rolled_back_is_one_run_with_each_step_once(lab):
    def export():
        return [lab.run("export", folder, f"--to={to}").stdout for to in ("mlflow", "wandb", "tensorboard")]

    trackers.use_local_stores(lab)
    folder = lab.submit(config_in(lab), "params.waits=1")
    wait_for_steps(folder, attempt=0, count=16)
    first = export()
    add_metric = "import mlflow; c = mlflow.MlflowClient(); e = c.get_experiment_by_name('job'); "
    add_metric += "c.log_metric(c.search_runs([e.experiment_id])[0].info.run_id, 'added_by_hand', 1)"
    lab.call(trackers.program("python"), "-c", add_metric)
    lab.preempt()
    lab.run("wait", folder)
    assert lab.why(folder, "cause") == ("preempted",)
    assert export()[0] == first[0], "a run that has only gone on keeps its MLflow run"

    with trackers.tensorboard(lab, "run-tensorboard", "false") as shown:
        name = f"job/run_1-{run_id(folder)}"
        wait_until(lambda: shown() == {name: curves(40)}, "TensorBoard shows the export")
        roll_back(lab, folder, "--wait")
        assert export() == export()
        wait_until(lambda: shown() == {name: curves(30, rolled_back=True)}, "it shows the roll-back")
    with trackers.tensorboard(lab, folder, "true") as shown:
        wait_until(lambda: shown() == {"tensorboard": curves(30, rolled_back=True)}, "it shows the run's own")

    (in_mlflow,), (in_wandb,) = trackers.runs_in(lab, "mlflow"), trackers.runs_in(lab, "wandb")
    assert in_mlflow["curves"] == curves(30, rolled_back=True, accuracy="val/acc_1")
    assert in_wandb["curves"] == curves(30, rolled_back=True)
    assert in_mlflow["status"] == "FINISHED"
    for run in in_mlflow, in_wandb:
        assert (run["id"], run["name"]) == (run_id(folder), "job/run_1")
        assert int(run["config"]["params.factor"]) == 2
        assert "hunter2" not in json.dumps(run)


@pytest.mark.release
def test_a_sweep_is_a_group_and_what_was_synced_is_not_rewritten(project):
    trackers.use_local_stores(project)
    project.run("submit", config_in(project, 'sweep."env.SIZE" = ["s", "m"]'), "--local")
    project.run("export", "job", "--to=wandb")
    runs = {run["config"]["env.SIZE"]: run for run in trackers.runs_in(project, "wandb")}
    assert [(run["group"], run["curves"]) for run in runs.values()] == [("job/sweep_1", curves(40))] * 2

    (project.dir / (runs["s"]["file"] + ".synced")).touch()  # as `wandb sync` does
    roll_back(project, runs["s"]["name"], "--local")
    assert f"you can delete {runs['s']['id']}" in project.run("export", "job", "--to=wandb").stderr
    after = {run["id"]: run["curves"] for run in trackers.runs_in(project, "wandb")}
    assert after == {
        runs["s"]["id"]: curves(40),
        runs["m"]["id"]: curves(40),
        runs["s"]["id"] + "-2": curves(30, rolled_back=True),
    }


@pytest.mark.release
def test_online_it_sends_up_to_the_checkpoint_and_resumes_there(project):
    def losses_after_export():
        project.run("export", "--to=wandb")
        return {name: [[row["_step"], row["loss"]] for row in rows] for name, rows in histories().items()}

    trackers.use_local_stores(project)
    run, folder = project.submit_in_background(config_in(project), "params.waits=1", "--local")
    wait_for_steps(folder, attempt=0, count=16)
    with wandb_server.serving(project) as histories:
        assert losses_after_export() == {run_id(folder): curves(9)["loss"]}
        (folder / "go").touch()
        project.finish(run)
        assert losses_after_export() == {run_id(folder): curves(40)["loss"]}
        roll_back(project, folder, "--local")
        assert losses_after_export()[run_id(folder) + "-2"] == curves(30, rolled_back=True)["loss"]


def test_csv_has_each_step_once_also_for_a_run_without_an_id(project):
    folder = project.submit(config_in(project), "--local")
    roll_back(project, folder, "--local")
    info = json.loads((folder / "run.json").read_text())
    del info["run_id"]
    (folder / "run.json").write_text(json.dumps(info))
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"step":30,"time":1,"a \\"b\\",\\nc":null,"note":"text","attempt":1}\n{"step":31,"lo')
    rows = table(project.run("export", "--to=csv").stdout)
    assert [[int(row["step"]), float(row["loss"])] for row in rows] == curves(30, rolled_back=True)["loss"]
    assert {row["run_id"] for row in rows} == {project.status(folder)["run_id"]}
    assert list(rows[0]) == ["run", "run_id", "step", "time", "loss", "val/acc@1", 'a "b",\nc']
    assert rows[0]["val/acc@1"] == "" and math.isnan(float(rows[-1]['a "b",\nc']))


def test_it_follows_a_run_to_its_end(project):
    run, folder = project.submit_in_background(config_in(project), "params.waits=1", "--local")
    wait_for_steps(folder, attempt=0, count=16)
    export = project.start(RUN, "export", "--to=csv", "--follow", "--output=all.csv")
    wait_until((project.dir / "all.csv").exists, "the first steps are exported")
    assert len(table((project.dir / "all.csv").read_text())) == 15
    (folder / "go").touch()
    project.finish(run)
    project.finish(export)
    assert len(table((project.dir / "all.csv").read_text())) == 40


def test_mistakes_are_named_with_a_remedy(project):
    project.submit(config_in(project), "--local")
    (project.dir / "wandb").mkdir()  # the SDK's own output, which must not pass for the SDK
    for arguments, remedy in [
        (["--to=wandb", f"--python={sys.executable}"], "pip install wandb"),
        (["--to=mlflow", "--python=no/such/python"], "give --python"),
        (["--to=comet"], "wandb, mlflow, tensorboard or csv"),
        (["--to=csv", "--follow"], "add --output"),
        (["--to=mlflow", "--output=x"], "MLFLOW_TRACKING_URI"),
    ]:
        assert remedy in project.run("export", *arguments, status=2).stderr
    assert not list(project.tmp.glob("run-export-*"))
