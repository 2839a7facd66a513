"""Evaluations, forks, and what --after hands on."""

import csv
import io
import json
import sys
from pathlib import Path

import pytest
from support import (
    HOLD,
    OWN_FILES,
    PRELUDE,
    TOY,
    check_result,
    final_weights,
    metrics,
    rank_log,
    training_script,
    wait_until,
)
from test_sweeps import submit

# It reads the checkpoint only once the project has a file `go`.
EVALUATE = """
while not os.path.exists(sys.argv[2]):
    time.sleep(0.02)
step = int(Path(sys.argv[1], "rank-0").read_text().split()[0])
run_client.log(0, accuracy=step / 100, loss=-step)
"""


def evaluated_toy(project, more=""):
    project.write(PRELUDE + EVALUATE, "evaluate.py")
    command = json.dumps([*TOY[:2], "evaluate.py", "{after.checkpoint}", str(project.dir / "go")])
    project.write(f"run = {{command = {command}, snapshot = true}}", "score.toml")
    return project.toy(
        more=f"checkpoint.keep = 1\nevaluate = {{config = 'score.toml', every = 20}}\n{more}",
        args=["--steps=55"],
    )


def curves_of(project, folder):
    curves = json.loads(project.run("report", folder, "--json").stdout)["runs"][0]["curves"]
    return {curve["name"]: curve["points"] for curve in curves}


def test_checkpoints_are_evaluated_after_they_were_pruned_with_the_code_of_the_submit(lab):
    folder = lab.submit(evaluated_toy(lab))
    lab.write("raise SystemExit('edited since')", "evaluate.py")
    lab.run("wait", folder)
    evaluations = lab.status(folder)["evaluations"]
    assert [(one["step"], one["has_results"]) for one in evaluations] == [
        (20, False),
        (40, False),
        (55, False),
    ]
    assert [path.name for path in (folder / "checkpoints").glob("step-*")] == ["step-00000055"]
    assert lab.status("last")["run_dir"] == str(folder)
    assert "needs job/run_1" in lab.run("rm", folder, status=1).stderr

    (lab.dir / "go").touch()
    for one in evaluations:
        lab.run("wait", one["run_dir"])
    curves = curves_of(lab, folder)
    assert curves["accuracy"] == [[20, 0.2], [40, 0.4], [55, 0.55]]
    assert curves["eval_loss"] == [[20, -20], [40, -40], [55, -55]] and len(curves["loss"]) == 55
    assert not list(folder.glob("evaluations/*/step-*"))
    assert lab.status("score")["parent"]["run_dir"] == str(folder)
    lab.run("rm", *(one["run_dir"] for one in evaluations))
    assert lab.status(folder)["metrics"]["accuracy"] == 0.55
    rows = csv.DictReader(io.StringIO(lab.run("export", folder, "--to", "csv").stdout))
    assert [row["step"] for row in rows if row["accuracy"]] == ["20", "40", "55"]


def test_an_evaluation_that_slurm_refuses_stays_due(lab):
    env = lab.wrap("sbatch", 'case $* in *score/*) echo full >&2; exit 1 ;; esac; exec "$REAL" "$@"')
    (lab.dir / "go").touch()
    folder = lab.submit(evaluated_toy(lab), "evaluate.every=", "--wait", env=env)
    assert "1 not yet submitted" in lab.run("status").stdout
    assert not (lab.dir / "runs/score").exists()
    lab.run("wait", lab.run("evaluate").stdout.strip())
    assert curves_of(lab, folder)["accuracy"] == [[55, 0.55]]
    assert lab.run("evaluate").stdout == ""


@pytest.mark.train
def test_each_point_of_a_local_sweep_is_evaluated_with_its_own_model(project):
    config = project.gpt(
        "evaluate.config = 'test.toml'\nsweep = {'model.width' = [16, 32], metric = 'eval_val_loss'}\n"
    )
    project.write("extends = 'job.toml'\n[train]\nmode = 'test'\nweights = '{after.checkpoint}'", "test.toml")
    folders, _ = submit(project, config, "--local")
    assert len(folders) == 2
    for point in project.status("job")["points"]:
        assert point["score"] == pytest.approx(point["metrics"]["val_loss"])


def scored_by_command(project, command):
    project.write(
        f"run.command = {json.dumps(command)}\nmetrics.from_log = ['score {{score}}']", "score.toml"
    )


def test_after_a_sweep_waits_for_the_evaluations_that_rank_it(lab):
    go = lab.dir / "go"
    wait = f"[ {{params.x}} = 1 ] || until [ -e '{go}' ]; do sleep 0.05; done"
    scored_by_command(lab, f"ls {{after.run_dir}}; {wait}; echo score {{params.x}}")
    more = "evaluate.config = 'score.toml'\nsweep = {'params.x' = [1, 2], metric = 'score', goal = 'max'}"
    points, _ = submit(lab, lab.command(f"echo {{params.x}}; {HOLD}", more))
    later = lab.submit(lab.command("echo {after.run_dir}"), "run.name=later", "--after", "job/sweep_1")
    first_job = lab.job_of(later)
    for point in points:
        (point / "go").touch()
    wait_until(lambda: lab.job_of(later) not in (first_job, None), "it waits for the evaluation")
    go.touch()
    lab.run("wait", later)
    assert rank_log(later) == f"{points[1]}\n"


def test_an_evaluation_keeps_its_own_copy_of_a_file_and_is_due_again_once_removed(project):
    scored_by_command(project, f"test -e '{project.dir}/go' && cat {{after.checkpoint}}")
    more = "evaluate.config = 'score.toml'\nrecovery.checkpoint_glob = '{run_dir}/ckpt'"
    folder = project.submit(project.command("echo score 1 >{run_dir}/ckpt", more), "--local")
    (folder / "ckpt").write_text("score 2\n")
    project.run("rm", "score")
    project.run("rm", folder, "--checkpoints")
    (project.dir / "go").touch()
    evaluation = project.run("evaluate", folder, "--local").stdout.split()[0]
    assert rank_log(Path(evaluation)) == "score 1\n"


def test_results_take_no_name_of_the_training_and_are_hidden_by_going_back(project):
    (project.dir / "go").touch()
    folder = project.submit(evaluated_toy(project), "checkpoint.keep=9", "--local")
    with (folder / "metrics.jsonl").open("a") as file:
        print(json.dumps({"step": 55, "time": 1.0, "eval_loss": 7}), file=file)
    project.run("resume", folder, "--from", "30", "evaluate.config=", "evaluate.every=", "--local")
    assert curves_of(project, folder)["accuracy"] == [[20, 0.2]]
    project.run("resume", folder, "evaluate.config=score.toml", "--local")
    assert curves_of(project, folder)["eval_eval_loss"] == [[55, -55]]


def test_a_wrong_evaluation_is_refused_before_anything_is_created(project):
    config = evaluated_toy(project)
    project.write("run.comand = 'x'", "score.toml")
    assert "score.toml:1" in project.run("submit", config, "--local", status=2).stderr
    assert "no file" in project.run("submit", config, "evaluate.config=none", "--local", status=2).stderr
    assert not (project.dir / "runs").exists()


def test_after_hands_on_a_checkpoint_that_did_not_exist_at_the_submit(lab):
    first = lab.submit(lab.toy("files"), *OWN_FILES, "run.name=a $b 'c'")
    config = lab.command(
        "head -1 {params.model}; echo {after.run_dir}", "params.model = '{after.checkpoint}'"
    )
    second = lab.submit(config, "--after", first)
    (first / "finish").touch()
    lab.run("wait", second)
    assert rank_log(second) == f"{json.loads((first / 'result.json').read_text())['steps']}\n{first}\n"


def test_a_run_that_needs_a_checkpoint_is_not_started_after_one_without(lab):
    first = lab.submit(lab.command(HOLD))
    config = lab.command("cat {after.checkpoint}")
    second = lab.submit(config, "--after", first)
    (first / "go").touch()
    assert "job/run_1 has no checkpoint" in lab.run("wait", second, status=1).stderr
    assert "has no checkpoint" in lab.run("submit", config, "--after", first, status=1).stderr
    assert "add --after" in lab.run("submit", config, "--dry-run").stderr


@pytest.mark.parametrize(("kind", "choice"), [("client", "20"), ("files", "step-20.txt")])
def test_a_fork_starts_from_any_checkpoint_and_outlives_its_parent(project, kind, choice):
    settings = [*(OWN_FILES if kind == "files" else ()), "--local"]
    parent = project.submit(project.toy(kind, args=["--steps=30"]), *settings)
    config = project.toy(kind, args=["--steps=45"])
    assert (
        "checkpoint '15'"
        in project.run("submit", config, *settings, "--from", f"{parent}:15", status=2).stderr
    )
    newest = project.submit(config, *settings, "--from", parent)
    fork = project.submit(config, *settings, "--from", f"job/run_1:{choice}")
    assert "starts after step 30" in rank_log(newest) and "starts after step 20" in rank_log(fork)
    assert project.status(fork)["parent"]["run_dir"] == str(parent)
    project.run("rm", parent)
    project.run("resume", fork, "--local")
    check_result(fork)


def test_a_fork_is_refused_if_its_program_would_not_find_the_checkpoint(project):
    parent = project.submit(project.toy("files", args=["--steps=3"]), *OWN_FILES, "--local")
    fork = ["submit", "job.toml", "--from", parent, "--local"]
    assert "in another way" in project.run(*fork, status=2).stderr
    assert "does not match" in project.run(*fork, "recovery.checkpoint_glob={run_dir}/x/*", status=2).stderr
    assert not parent.with_name("run_2").exists()


@pytest.mark.train
def test_a_fork_of_run_train_goes_on_exactly_or_with_its_new_rate(project):
    config = project.gpt("checkpoint.every = 10\n")
    parent = project.submit(config, "--local")
    same = project.submit(config, "--from", f"{parent}:10", "--local")
    slower = project.submit(config, "--from", f"{parent}:10", "optimizer.lr=3e-4", "--local")
    assert final_weights(same) == final_weights(parent) != final_weights(slower)
    assert metrics(slower)[0]["lr"] == pytest.approx(metrics(same)[0]["lr"] / 10)
    assert (
        "cannot change" in project.run("submit", config, "--from", parent, "model.width=16", status=2).stderr
    )
    assert "nothing left to train" in project.run("submit", config, "--from", parent, "--dry-run").stderr


@pytest.mark.train
@pytest.mark.parametrize("kind", ["ddp", "trainer", "lightning"])
def test_a_fork_of_a_python_training_uses_the_learning_rate_of_its_own_script(project, kind):
    """With a rate of 0 the weights stay those of the checkpoint, however long the fork trains."""
    parent = project.submit(training_script(project, kind, "--epochs=1"), "--local")
    forks = [
        project.submit(training_script(project, kind, "--epochs=2", *rate), "--from", parent, "--local")
        for rate in ([], ["--lr=0"])
    ]
    ends = [(folder / "final.txt").read_text() for folder in (parent, *forks)]
    assert ends[0] == ends[2] != ends[1]
    assert "this fork trains with lr 0.0 in place of" in rank_log(forks[1])
    assert "this fork" not in rank_log(forks[0])


SCHEDULED = """
import sys, torch, run_client
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, OneCycleLR, SequentialLR
steps, rate = int(sys.argv[1]), float(sys.argv[2])
optimizers = [torch.optim.Adam([torch.zeros(1, requires_grad=True)], rate) for _ in range(3)]
parts = [LinearLR(optimizers[2], total_iters=2), CosineAnnealingLR(optimizers[2], steps - 2)]
schedulers = {
    "cosine": CosineAnnealingLR(optimizers[0], steps),
    "cycle": OneCycleLR(optimizers[1], rate, total_steps=steps),
    "both": SequentialLR(optimizers[2], parts, [2]),
}
saved = dict(zip("abc", optimizers), **schedulers)
for step, _ in run_client.loop(range(5), steps=steps, **saved):
    run_client.log(step, **{name: one.optimizer.param_groups[0]["lr"] for name, one in schedulers.items()})
    for one in (*optimizers, *schedulers.values()):
        one.step()
"""


@pytest.mark.train
def test_a_fork_with_more_steps_follows_its_own_longer_schedule(project):
    project.write(SCHEDULED, "train.py")
    config = project.command([sys.executable, "train.py"])
    parent = project.submit(config, "--local", "--", "10", "0.1")
    assert "had finished" in project.run("submit", config, "--from", parent, "--dry-run").stderr
    rates = [
        [line[name] for line in metrics(folder) if line["step"] > 10 for name in ("cosine", "cycle", "both")]
        for folder in (
            project.submit(config, *start, "--local", "--", "20", "0.3") for start in ([], ["--from", parent])
        )
    ]
    assert len(rates[0]) == 30 and rates[1] == pytest.approx(rates[0])
