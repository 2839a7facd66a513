"""run_client, in small programs on this machine."""

import os
import sys
from pathlib import Path

import pytest
from support import (
    REPO,
    wait_until,
)

TWO = "resources.ranks_per_node = 2"


def test_ranks_far_apart_are_told_to_save_and_stop_at_the_same_calls(project):
    """They do not wait for each other, and ignore the checkpoints, so nothing else keeps them in step."""
    text = """
for step in range(1, 10**9):
    now = run_client.step(step)
    if now.checkpoint or now.stop: print(step, *now)
    if now.stop: break
    if step % 100 == 0: time.sleep(0.0005 * (rank + 1))
"""
    config = project.python(text, "resources.ranks_per_node = 3")
    process, folder = project.submit_in_background(
        config, "checkpoint.every=20ms", "recovery.heartbeat_timeout=2s", "--local"
    )
    logs = [folder / f"logs/rank-{rank}.log" for rank in range(3)]
    wait_until(
        lambda: logs[2].exists() and logs[2].read_text().count("\n") >= 3, "the slowest has seen three"
    )
    project.run("stop", folder)
    project.finish(process, 1)
    assert len({log.read_text() for log in logs}) == 1
    assert logs[0].read_text().endswith(" True True\n")


def test_a_rank_that_never_steps_earns_a_warning_and_the_signal_serves(project):
    text = """
signal.signal(signal.SIGTERM, lambda *_: ((home / f"term-{rank}").touch(), sys.exit()))
for step in range(1, 10**6):
    if rank == 0: run_client.log(step); assert not run_client.step(step).stop
    time.sleep(0.02)
"""
    process, folder = project.submit_in_background(
        project.python(text, TWO), "checkpoint.every=1s", "--local"
    )
    wait_until(
        lambda: (
            "rank 1 never calls step" in (folder / "logs/job.log").read_text()
            if (folder / "logs/job.log").exists()
            else False
        ),
        "it warns",
    )
    project.run("stop", folder)
    project.finish(process, 1)
    assert len(list(folder.glob("term-*"))) == 2


def test_a_checkpoint_that_one_rank_leaves_out_is_explained(project):
    text = """
run_client.step(1)
if rank == 0:
    with run_client.checkpoint(1): pass
run_client.step(2)
time.sleep(1000)
"""
    settings = ["recovery.hang_timeout=2s", "recovery.max_restarts=0", "--local"]
    folder = project.submit(project.python(text, TWO), *settings, status=1)
    assert "every rank must enter" in project.why(folder)["hint"]
    assert project.why(folder, "cause", "rank") == ("hang", 1)
    assert os.listdir(folder / "checkpoints") == []


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ("if rank == 0: save(2, 'x')", "rank 1 exited while others wait for it in the checkpoint of step 2"),
        ("save(2 + rank, 'x')", "rank 0 saves step 2, but rank 1 step 3"),
        ("save(2)", "no rank wrote a file into it"),
    ],
)
def test_a_misused_checkpoint_fails_at_once_and_the_last_good_one_stays(project, second, said):
    text = """
def save(step, *names):
    with run_client.checkpoint(step) as folder:
        for name in names: (folder / name).write_text("weights")
save(1, "x")
"""
    settings = ["recovery.max_restarts=0", "checkpoint.keep=1", "--local"]
    folder = project.submit(project.python(text + second, TWO), *settings, status=1)
    assert said in project.why(folder)["detail"]
    assert sorted(os.listdir(folder / "checkpoints")) == ["last", "step-00000001"]


def test_busy_and_a_growing_save_are_no_hang_but_busy_runs_out(project):
    text = """
run_client.step(1)
with run_client.busy("1h" if rank == 0 else 0): time.sleep(3)
with run_client.checkpoint(1) as folder, (folder / str(rank)).open("w") as file:
    for _ in range(30 * (rank == 0)): print("x", file=file, flush=True); time.sleep(0.1)
run_client.step(2)
with run_client.busy("1s"): time.sleep(1000)
"""
    settings = ["recovery.hang_timeout=1500ms", "recovery.max_restarts=0", "--local"]
    folder = project.submit(project.python(text, TWO), *settings, status=1)
    assert project.why(folder, "cause", "step") == ("hang", 2)


def test_a_step_saved_twice_keeps_the_later_save(project):
    text = """
for text in "ab":
    with run_client.checkpoint(5) as folder: (folder / "x").write_text(text)
print(run_client.latest_checkpoint())
"""
    folder = project.submit(project.python(text), "--local")
    assert sorted(os.listdir(folder / "checkpoints")) == ["last", "step-00000005"]
    assert (Path((folder / "logs/rank-0.log").read_text().strip()) / "x").read_text() == "b"


def test_a_forked_loader_neither_counts_as_a_rank_nor_keeps_its_connection(project):
    text = """
run_client.step(1)
if not (child := os.fork()):
    assert run_client.step(250) == (False, False)
    assert not [fd for fd in Path("/proc/self/fd").iterdir() if fd.is_socket()]
    with run_client.busy(1): run_client.log(1, loaded=3)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
run_client.step(2)
"""
    status = project.status(project.submit(project.python(text), "--local"))
    assert (status["attempts"], status["step"], status["metrics"]["loaded"]) == (1, 2, 3)


def test_the_client_is_harmless_outside_run(project):
    text = """
import run_client
assert run_client.latest_checkpoint() is None
run_client.log(1, loss=2.0)
assert run_client.step(250) == (False, False)
for step in (1, 2):
    with run_client.busy("1h30m"), run_client.checkpoint(step) as folder: (folder / "w").write_text(str(step))
"""
    project.call(sys.executable, "-BS", "-c", text, env={"PYTHONPATH": str(REPO / "share/python")})
    assert [path.read_text() for path in project.files() if path.is_file()] == ["2"]
    assert list(project.dir.iterdir()) == []


def test_a_program_that_only_logs_is_not_taken_for_hung(project):
    config = project.python("for step in range(120): run_client.log(step); time.sleep(0.1)")
    assert project.status(project.submit(config, "recovery.start_timeout=10s", "--local"))["attempts"] == 1
