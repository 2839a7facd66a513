"""run.framework and run_client.loop, with the scripts in scripts/."""

import json
import os
import shutil
import signal
import sys

import pytest
from support import REPO, RUN, events, metrics, rank_log, training_script, wait_until, waiting_processes

pytestmark = pytest.mark.release


def hold(folder, step):
    (folder / f"hold-{step}").touch()


def wait_until_held(folder, step):
    wait_until(lambda: (folder / f"held-{step}-0").exists(), f"rank 0 is held at step {step}")


def release(folder, step):
    (folder / f"hold-{step}").unlink()


def final_models(folder):
    return (folder / "final.txt").read_text().split()


def decisions(folder):
    return len(events(folder, "decided"))


@pytest.mark.parametrize(
    "kind",
    ["ddp", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("trainer", "lightning", "fsdp"))],
)
def test_a_script_survives_a_preemption_a_killed_rank_and_a_hang(lab, kind):
    config = training_script(lab, kind, "--epochs=4")
    undisturbed = lab.submit(config, "resources.ranks_per_node=2", "--local")
    # The hold files must be there before the ranks are.
    wait = 'setup.job=["until [ -e {run_dir}/go ]; do sleep 0.05; done"]'
    folder = lab.submit(config, "resources.nodes=2", "checkpoint.every=8", "recovery.hang_timeout=30s", wait)
    for step in (13, 27, 35):
        hold(folder, step)
    (folder / "go").touch()

    wait_until_held(folder, 13)
    lab.preempt()
    wait_until(lambda: events(folder, "stopping"), "the stop has begun")
    release(folder, 13)
    wait_until_held(folder, 27)
    status = lab.status(folder)
    assert lab.why(folder, "cause") == ("preempted",)
    assert (status["lost_steps"], status["last_step"]) == (0, 40)
    assert 13 <= events(folder, "resumed")[1]["step"] < 27
    assert not (folder / "final.txt").exists()

    os.kill(lab.ranks(folder)[1], signal.SIGKILL)
    wait_until(lambda: decisions(folder) == 2, "the kill has been noticed")
    release(folder, 27)
    wait_until(lambda: decisions(folder) == 3, "the hang has been noticed")
    assert lab.why(folder, "cause") == ("hang",)
    release(folder, 35)

    lab.run("wait", folder)
    assert final_models(folder) == final_models(undisturbed) != []
    assert {line["step"] for line in metrics(folder) if "loss" in line} == set(range(1, 41))
    assert rank_log(folder).count("run: attached to") == lab.status(folder)["attempts"] == 4


@pytest.mark.parametrize(
    ("script", "variants"),
    [
        ("with_trainer.py", [":0", "best:1", "stream:0"]),
        ("with_lightning.py", [":0", "old-name by-steps:1"]),
        ("with_loop.py", [":1", "fsdp:0", "accelerate:0"]),
    ],
)
def test_a_resume_from_any_step_gives_the_weights_of_a_training_without_run(project, script, variants):
    training_script(project, "trainer")
    settings = "resources.ranks_per_node = 2\ncheckpoint = {every = 1, keep = 100}\nrecovery.max_restarts = 0"
    config = project.command([sys.executable, "resume_everywhere.py", script, *variants], settings)
    folder = project.submit(config, "--local")
    for name in variants:
        models = final_models(folder / name)
        assert len(models) >= 10
        assert models == [models[0]] * len(models), name


def test_a_warm_start_of_trainer_gives_the_weights_of_an_undisturbed_run(project):
    config = training_script(project, "trainer", "--epochs=1")
    undisturbed = project.submit(config, "recovery.warm_start=false", "--local")
    process, folder = project.submit_in_background(config, "checkpoint.every=4", "--local")
    hold(folder, 10)
    wait_until_held(folder, 10)
    (waiting,) = wait_until(lambda: waiting_processes(project), "a process is ready")
    os.kill(project.ranks(folder)[0], signal.SIGKILL)
    wait_until(lambda: project.ranks(folder).get(0) == waiting, "it has taken the rank's place")
    release(folder, 10)
    project.finish(process)
    assert final_models(folder) == final_models(undisturbed) != []
    assert [event["step"] for event in events(folder, "resumed")] == [None, 8]


def test_two_trainings_in_one_script_each_resume_from_their_own_checkpoints(project):
    config = training_script(project, "trainer", "--epochs=1", "--variant=twice")
    process, folder = project.submit_in_background(config, "--local")
    hold(folder, "after-1")
    wait_until_held(folder, "after-1")
    first = (folder / "checkpoints/training-1/model.safetensors").read_bytes()
    last = (folder / "checkpoints/last/model.safetensors").read_bytes()
    os.kill(project.ranks(folder)[0], signal.SIGKILL)
    release(folder, "after-1")
    project.finish(process)

    assert first != last == (folder / "checkpoints/last/model.safetensors").read_bytes()
    assert [event["step"] for event in events(folder, "checkpoint")] == [20, 40]
    assert rank_log(folder).count("which resumes after step 20") == 2
    assert len(final_models(folder)) == 1
    assert any("eval_loss" in line for line in metrics(folder))


def test_lightning_starts_from_the_users_checkpoint_and_validation_is_no_hang(project):
    config = training_script(project, "lightning", "--epochs=1")
    start = project.submit(config, "--local") / "checkpoints/last/last.ckpt"
    config = training_script(project, "lightning", "--epochs=2", f"--variant=resume={start}")
    process, folder = project.submit_in_background(config, "recovery.hang_timeout=20s", "--local")
    hold(folder, "validation")
    wait_until_held(folder, "validation")
    project.call("sleep", "22")  # so that the time-out has passed
    stop = project.start(RUN, "stop", folder)
    wait_until(lambda: events(folder, "stopping"), "the stop has begun")
    release(folder, "validation")
    project.finish(stop)
    project.finish(process, status=None)
    assert project.status(folder)["state"] == "stopped"
    assert not (folder / "final.txt").exists()

    project.run("resume", folder, "--local")
    assert [line["step"] for line in metrics(folder) if "train_loss" in line] == list(range(21, 41))
    assert (project.status(folder)["attempts"], len(final_models(folder))) == (2, 1)


def test_lightning_keeps_its_best_checkpoint_through_a_restart(project):
    config = training_script(project, "lightning", "--variant=keeps-best")
    process, folder = project.submit_in_background(config, "--local")
    hold(folder, 25)
    wait_until_held(folder, 25)
    os.kill(project.ranks(folder)[0], signal.SIGKILL)
    release(folder, 25)
    project.finish(process)
    assert project.status(folder)["attempts"] == 2
    assert [file.parts[-3] for file in folder.glob("lightning_logs/*/checkpoints/*")] == ["version_0"]


def test_lightning_is_not_left_to_train_a_separate_model_on_each_rank(project):
    config = training_script(project, "lightning", "--variant=one-device")
    result = project.run(
        "submit", config, "resources.ranks_per_node=2", "recovery.max_restarts=0", "--local", status=1
    )
    assert "run has started 2 ranks, but this Trainer is set up for 1" in result.stderr


def stand_in_transformers(project, version):
    """A package of that name whose Trainer only fails, since the real one is installed in one version."""
    (project.dir / "transformers").mkdir()
    project.write(f"__version__ = {version!r}\nfrom .trainer import Trainer", "transformers/__init__.py")
    project.write(
        "import types\nclass Trainer:\n  callback_handler = types.SimpleNamespace(callbacks=[])\n"
        "  def train(self, *_): raise SystemExit(3)",
        "transformers/trainer.py",
    )


@pytest.mark.parametrize("version", ["4.30.2", "6.0.0.dev0"])
def test_a_version_that_run_cannot_attach_to_is_named_and_not_restarted(project, version):
    stand_in_transformers(project, version)
    config = project.command([sys.executable, "-c", "from transformers import Trainer; Trainer().train()"])
    folder = project.submit(config, "run.framework=auto", "--local", status=1)
    assert f"not attached to Trainer of transformers {version}" in rank_log(folder)
    assert project.status(folder)["attempts"] == 1


@pytest.mark.parametrize("setting", ["none", "lightning"])
def test_a_framework_that_was_not_asked_for_is_left_alone(project, setting):
    stand_in_transformers(project, "5.0.0")
    text = "from transformers import Trainer; print(hasattr(Trainer.train, '__wrapped__'))"
    folder = project.submit(
        project.command([sys.executable, "-c", text]), f"run.framework={setting}", "--local"
    )
    assert rank_log(folder) == "False\n"


def test_another_program_keeps_its_own_sitecustomize_and_does_not_count_as_resumable(project):
    project.write("print('site')", "sitecustomize.py")
    config = project.command(
        [sys.executable, "-c", "raise SystemExit(3)"], f'env.PYTHONPATH = "{project.dir}"'
    )
    folder = project.submit(config, "run.framework=auto", "--local", status=1)
    assert (rank_log(folder), project.status(folder)["attempts"]) == ("site\n", 1)


PLAIN_LOOP = """
import json, random
class Sum:
    value = 0
    def state_dict(self): return {"value": self.value}
    def load_state_dict(self, state): self.value = state["value"]
class Shuffled:
    def __iter__(self): return iter(random.sample(range(7), 7))
random.seed(0)
total = Sum()
for step, batch in run_client.loop(Shuffled(), steps=30, total=total, nothing=None):
    total.value = total.value / 2 + batch + random.random()
    if step == (9, 15, 0)[attempt]: os._exit(1)
print(json.dumps([step, total.value]))
"""


def test_loop_needs_no_pytorch_and_outside_run_needs_only_run_client(project):
    folder = project.submit(project.python(PLAIN_LOOP, "checkpoint.every = 1"), "--local")
    shutil.copy(REPO / "share/python/run_client.py", project.dir)
    env = {"RANK": "0", "RUN_ATTEMPT": "2", "RUN_DIR": "."}
    alone = project.call(sys.executable, "-S", "train.py", env=env)
    assert json.loads(rank_log(folder).splitlines()[-1]) == json.loads(alone.stdout)
    assert project.status(folder)["attempts"] == 3


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("loop([1], steps=2, lr=0.1)", "cannot save lr: a float lacks state_dict"),
        (
            "loop(iter([1]), steps=2)",
            "has no batch for epoch 2; give it something that can be iterated again",
        ),
    ],
)
def test_loop_names_what_it_cannot_work_with(project, call, error):
    config = project.python(f"list(run_client.{call})", "recovery.max_restarts = 0")
    assert error in project.run("submit", config, "--local", status=1).stderr


COUNTER = """
class Count:
    value = 0
    def state_dict(self): return self.value
    def load_state_dict(self, value): self.value = value
def stage(steps, by, at=lambda step: None):
    count = Count()
    for step, _ in run_client.loop(iter(range(999)), steps=steps, count=count):
        count.value += by
        at(step)
    return count.value
"""


@pytest.mark.parametrize("separator", ["&&", "; "])
def test_a_stop_does_not_let_the_next_program_of_a_command_train(project, separator):
    wait = "touch held; until [ -e go ]; do sleep 0.01; done"
    hold_one = f"lambda step: step == 3 and attempt == 0 and os.system({wait!r})"
    project.python(f"{COUNTER}print('got', stage(9, int(sys.argv[1]), {hold_one}))")
    program = f"{sys.executable} -S train.py"
    config = project.command(["sh", "-c", f"{program} 1 {separator} {program} 100"])
    process, folder = project.submit_in_background(config, "--local")
    wait_until((project.dir / "held").exists, "the first program is held")
    stop = project.start(RUN, "stop", folder)
    wait_until(lambda: events(folder, "stopping"), "the stop has begun")
    (project.dir / "go").touch()
    project.finish(stop)
    project.finish(process, status=None)
    assert project.status(folder)["state"] == "stopped"
    assert [fault["cause"] for fault in events(folder, "fault")] == ["interrupted"]
    project.run("resume", folder, "--local")
    assert results(folder) == [9, 900]


def results(folder):
    return [int(line[4:]) for line in rank_log(folder).splitlines() if line.startswith("got ")]


def test_a_restarted_script_may_skip_a_finished_stage_and_fail_after_training(project):
    text = f"""{COUNTER}
if attempt == 0: stage(5, 1)
value = stage(5, 100, lambda step: (attempt, step) == (0, 4) and os._exit(1))
if attempt in (1, 2): sys.exit(1)
print('got', value)"""
    folder = project.submit(project.python(text, "checkpoint.every = 1"), "--local")
    assert results(folder) == [500]
    assert project.why(folder, "passed_over") == ([],)


def test_the_metrics_of_a_second_loop_follow_those_of_the_first(project):
    text = f"{COUNTER}for by in 1, 2: stage(3, by, lambda step: run_client.log(step, loss=by))"
    folder = project.submit(project.python(text), "--local")
    assert [line["loss"] for line in metrics(folder)] == [1, 1, 1, 2, 2, 2]
    assert [line["step"] for line in metrics(folder)] == [1, 2, 3, 4, 5, 6]


def test_an_open_loop_is_not_mixed_up_with_the_next_one(project):
    text = f"""{COUNTER}
first = Count()
left_open = run_client.loop(range(9), count=first)
for step, _ in left_open:
    first.value += 1
    if step == 5: break
print('got', stage(2, 100))
next(left_open)"""
    config = project.python(text, "checkpoint.every = 1\nrecovery.restart = false")
    folder = project.submit(config, "--local", status=1)
    assert results(folder) == [200]
    assert "another training began while this one was under way" in rank_log(folder)


def test_more_epochs_take_a_finished_training_up_again_unless_a_later_one_builds_on_it(project):
    text = f"""{COUNTER}
class Stream:
    def __iter__(self): return iter(range(3))
for step, _ in run_client.loop(Stream(), epochs=int(os.environ["EPOCHS"]), count=Count()): pass
if attempt > 1: stage(1, 1)"""
    folder = project.submit(project.python(text, "env.EPOCHS = 1\nrecovery.max_restarts = 0"), "--local")
    project.run("resume", folder, "env.EPOCHS=2", "--local")
    assert project.status(folder)["checkpoint_step"] == 6
    project.run("resume", folder, "--local")
    assert "--from training-1" in project.run("resume", folder, "env.EPOCHS=3", "--local", status=1).stderr
    project.run("resume", folder, "--from", "training-1", "--local")
    assert project.status(folder)["checkpoint_step"] == 10


def test_a_trainer_with_a_progress_bar_stops_without_a_crash(project):
    config = training_script(project, "trainer", "--variant=bar", "--epochs=1000")
    process, folder = project.submit_in_background(config, "--local")
    wait_until(lambda: metrics(folder), "it trains")
    project.run("stop", folder)
    process.wait()
    assert "stopping after step" in rank_log(folder) and "Fatal Python error" not in rank_log(folder)


def test_a_trainers_divergence_is_not_hidden_by_its_filter(project):
    config = training_script(project, "trainer", "--variant=diverges")
    folder = project.submit(config, "recovery.on_nan=fail", "checkpoint.every=2", "--local", status=1)
    assert project.why(folder, "cause", "diverged_step") == ("diverged", 5)
    assert (folder / "checkpoints/before-nan").resolve().name == "step-00000004"


@pytest.mark.parametrize("launcher", ["uv", "conda"])
def test_it_attaches_under_an_environment_manager(project, launcher):
    training_script(project, "lightning")
    words = {
        "uv": ["uv", "run", "--offline", "--no-project", f"--python={sys.executable}"],
        "conda": ["conda", "run", "--no-capture-output", "-p", sys.prefix],
    }[launcher]
    config = project.command([*words, "python", "with_lightning.py", "--out={run_dir}", "--epochs=1"])
    assert project.status(project.submit(config, "run.framework=auto", "--local"))["checkpoint_step"] == 20
