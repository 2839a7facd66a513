"""Random searches, early stopping, groups, and sweeps that grow."""

import json
import random

import pytest
import trackers
from support import TOY, events, wait_until
from test_report import visit
from test_sweeps import scores, states, submit

# It logs its point's curve. At each rung it waits for the decision, which a real program would outrun.
CURVE = """
import json
curve = json.load(open("curves.json"))[int(sys.argv[1])]
rung, factor = int(sys.argv[2]), int(sys.argv[3])
start = int((folder / "step").read_text()) if (folder := run_client.latest_checkpoint()) else 0
for step, value in curve:
    due = step >= rung
    while rung <= step:
        rung *= factor
    if step <= start:
        continue
    run_client.log(step, score=value)
    while not (stop := run_client.step(step).stop) and due:
        lines = [json.loads(one) for one in open(home / f"events/lead-{attempt}.jsonl") if one[-1] == "\\n"]
        due = not any(line["event"] == "passed_rung" and line["step"] == step for line in lines)
        time.sleep(0.005)
    if stop or step == curve[-1][0]:
        with run_client.checkpoint(step) as folder:
            (folder / "step").write_text(str(step))
        break
"""

OPTUNA = """
import json, sys, optuna
first, factor, direction = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=first, reduction_factor=factor)
study = optuna.create_study(direction=direction, pruner=pruner)
ends = []
for curve in json.load(open("curves.json")):
    trial = study.ask()
    for step, value in curve:
        trial.report(value, step)
        if pruned := trial.should_prune():
            break
    study.tell(trial, state=optuna.trial.TrialState.PRUNED if pruned else optuna.trial.TrialState.FAIL)
    ends.append(step if pruned else None)
print(json.dumps(ends))
"""


def search(project, curves, first=2, factor=3, more=""):
    project.write(json.dumps(curves), "curves.json")
    project.python(CURVE)
    rules = f"metric = 'score'\nearly_stop = {{first_step = {first}, keep_one_in = {factor}}}"
    return project.command(
        [*TOY[:2], "train.py", "{params.point}", str(first), str(factor)],
        f"[sweep]\n'params.point' = {list(range(len(curves)))}\n{rules}\n{more}",
    )


def flat_curves(*values):
    return [[[step, value] for step in range(1, 6)] for value in values]


def pruned_at(folder):
    return next((fault["step"] for fault in events(folder, "fault") if fault["cause"] == "pruned"), None)


@pytest.mark.parametrize(
    ("first", "factor", "goal", "every"), [(2, 3, "min", 1), (3, 2, "max", 1), (1, 4, "min", 5)]
)
def test_the_decisions_are_those_of_optuna(project, first, factor, goal, every):
    """The curves cross, have ties and NaN, and with `every` log so seldom that one value passes two rungs."""
    chance = random.Random(first)
    curves = []
    for point in range(27):
        level, slope = chance.randint(0, 6), chance.uniform(-0.1, 0.1)
        values = [[step, round(level + slope * step + chance.random())] for step in range(every, 41, every)]
        broken = {7: 0, 12: 4}.get(point, len(values))
        curves.append(values[:broken] + [[step, float("nan")] for step, _ in values[broken:]])
    folders, _ = submit(project, search(project, curves, first, factor, f"goal = '{goal}'"), "--local")
    reference = project.call(trackers.program("python"), "-c", OPTUNA, first, factor, f"{goal}imize")
    expected = json.loads(reference.stdout)
    assert [pruned_at(folder) for folder in folders] == expected
    assert states(project) == ["completed" if step is None else "pruned" for step in expected]
    assert len(set(expected)) >= 3


def test_a_pruned_point_has_not_failed_and_can_be_resumed(lab):
    config = search(lab, flat_curves(2, 3, 1), more="[slurm]\nmax_parallel = 1")
    folders, _ = submit(lab, config)
    later = lab.command(
        "echo {after.run_dir}; cat {after.checkpoint}/step; echo $EARLIER",
        'setup.job = ["export EARLIER={after.run_dir}"]',
    )
    after = lab.submit(later, "run.name=later", "--after", "job/sweep_1")
    assert "2 completed, 1 pruned" in lab.run("wait", "job").stderr
    lab.run("wait", after)
    assert (after / "logs/rank-0.log").read_text() == f"{folders[2]}\n5{folders[2]}\n"
    status = lab.status(folders[1])
    assert (status["state"], status["checkpoint_step"], status["lost_steps"]) == ("pruned", 2, 0)
    assert status["reason"] == "at step 2, its score of 3 was in place 2 of 2, and only the best goes on"
    assert [row["run_dir"] for row in lab.rows("ls", "--state", "pruned")] == [str(folders[1])]
    assert lab.run("ls", folders[1]).stdout.splitlines()[1].split()[1] == "pruned"

    assert "nothing to resume" in lab.run("resume", "job/sweep_1").stderr
    lab.run("resume", folders[1], "--wait")
    assert (lab.status(folders[1])["state"], lab.status(folders[1])["step"]) == ("completed", 5)


@pytest.mark.train
def test_run_train_is_pruned_and_a_point_that_diverges_has_not_failed(project):
    sweep = "sweep.'optimizer.lr' = [3e-3, 1e-6, 1e30]\nsweep.early_stop.first_step = 15\n"
    folders, _ = submit(project, project.gpt(sweep), "train.steps=1000", "optimizer.grad_clip=0", "--local")
    _, slow, diverged = (project.status(folder) for folder in folders)
    assert states(project) == ["completed", "pruned", "pruned"]
    assert 15 <= slow["checkpoint_step"] == slow["step"] < 1000
    assert "diverged" in diverged["reason"] and diverged["attempts"] == 1


def test_groups_are_ranked_by_their_mean_and_points_by_their_best_value(project, browser):
    project.python(
        "x, seed = map(float, sys.argv[1:])\nfor step, loss in enumerate([x + seed, 9 - x], 1):\n"
        "    run_client.log(step, loss=loss)"
    )
    sweep = "[sweep]\n'params.x' = [2, 1, 3]\n'params.seed' = [0, 1]\n"
    sweep += "average_over = 'params.seed'\nrank_by = 'best'"
    project.run(
        "submit", project.command([*TOY[:2], "train.py", "{params.x}", "{params.seed}"], sweep), "--local"
    )
    status = project.status("job")
    assert [(group["params"], group["mean"]) for group in status["groups"]] == [
        ({"params.x": x}, x + 0.5) for x in (1, 2, 3)
    ]
    assert status["groups"][0]["spread"] == pytest.approx(0.5**0.5)
    assert [point["score"] for point in status["points"]] == [1, 2, 2, 3, 3, 4]
    _, groups, settings = (
        table.splitlines() for table in project.run("ls", "job/sweep_1").stdout.split("\n\n")
    )
    assert groups[1].split() == ["1", "1.5000", "0.71", "1", "run_1", "run_4"]
    assert [line.split() for line in settings[1:]] == [["x", str(x), f"{x}.0000", "2"] for x in (1, 2, 3)]
    seen = visit(project, project.run("report").stdout.strip())
    assert "Groups, best first" in seen["text"] and "± 0.71" in seen["text"]
    assert seen["dots"] == 12


def test_a_sweep_is_extended_with_the_next_draws_and_only_new_points(project):
    config = scores(project, "'params.x' = {uniform = [0, 1]}\nsamples = 2")
    seed = project.run("submit", config, "--local").stderr.split("sweep.seed=")[1].split()[0]
    folders, _ = submit(project, config, "--extend", "job/sweep_1", "--local")
    assert [folder.name for folder in folders] == ["run_2", "run_3"]
    project.run("submit", config, f"sweep.seed={seed}", "sweep.samples=4", "--local")
    drawn = [
        sorted(row["params"]["params.x"] for row in project.rows("ls", f"job/sweep_{n}")) for n in (1, 2)
    ]
    assert drawn[0] == drawn[1] and len(set(drawn[0])) == 4

    grid = scores(project, "'params.x' = [1, 2]")
    project.run("submit", grid, "--local")
    more = ["submit", grid, "--extend", "job/sweep_3", "--local"]
    assert project.run(*more).stdout == ""
    project.run("rm", "job/sweep_3/run_1")
    assert project.run(*more, "sweep.params.x=[1, 3]").stdout.endswith("sweep_3/run_2\n")
    project.run(*more, "params.x=1", "params.bad=5")
    assert project.rows("ls", "job/sweep_3")[1]["params"] == {"params.x": 1, "params.bad": 5}
    assert "could not be compared" in project.run(*more, "sweep.early_stop.first_step=1", status=2).stderr


def test_extend_sees_through_drawn_seeds_and_refuses_to_run_twice_at_once(project):
    config = project.command("echo {params.x} {train.seed}", "train.seed = -1\nsweep.'params.x' = [1, 2]")
    folders, _ = submit(project, config, "--local")
    more = ["submit", config, "--extend", "job/sweep_1", "--local"]
    assert "already has 2" in project.run(*more).stderr
    assert "run_2 params.x=3" in project.run(*more, "sweep.params.x=[3]", "--dry-run").stderr
    folders[0].with_name("run_2").mkdir()
    assert "another --extend" in project.run(*more, "sweep.params.x=[3]", status=1).stderr


def test_points_that_slurm_refuses_leave_the_extended_sweep_as_it_was(lab):
    config = lab.command("echo {params.x}", "sweep = {'params.x' = {uniform = [0, 1]}, samples = 2}")
    folders, _ = submit(lab, config, "--wait")
    before = (folders[0].parent / "sweep.json").read_text()
    lab.run("submit", config, "--extend", "job", env=lab.wrap("sbatch", "echo no >&2; exit 1"), status=1)
    assert (folders[0].parent / "sweep.json").read_text() == before
    assert not folders[0].with_name("run_2").exists()
    lab.run("submit", config, "--extend", "job")
    wait_until(lambda: states(lab) == ["completed"] * 4, "all have completed")
