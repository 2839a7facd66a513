"""Checkpoints through run_client: whatever a program does, the last good one is kept and resumed."""

import json
import os
import stat
import sys

import pytest
from support import PRELUDE, RUN, events, metrics, rank_log, wait_until

TWO = "resources.ranks_per_node = 2"
HELPERS = """
import threading
def save(step, text=None):
    with run_client.checkpoint(step) as folder: (folder / f"w{rank}").write_text(text or str(step))
def load():
    folder = run_client.latest_checkpoint()
    return folder and (folder / f"w{rank}").read_text()
def wait_for(name):
    while not (home / name).exists(): time.sleep(0.01)
"""


def program(project, text, more=""):
    return project.python(HELPERS + text, more)


def names(folder):
    return sorted(os.listdir(folder / "checkpoints"))


def steps(folder):
    return [int(name[5:]) for name in names(folder) if name.startswith("step-") and "." not in name]


def job_log(folder):
    return (folder / "logs/job.log").read_text()


NESTED = """
with run_client.checkpoint(1) as outer:
    (outer / f"w{rank}").write_text("1")
    save(2)
    (outer / f"x{rank}").write_text("1")
with run_client.checkpoint(3) as folder: (folder / f"w{rank}").write_text("3")
"""
# The two ranks finish their saves in opposite orders.
THREADS = """
def slow(step):
    with run_client.checkpoint(step) as folder:
        (folder / f"w{rank}").write_text(str(step))
        if step == 1 + rank: wait_for(f"left-{1 - rank}")
        else: (home / f"left-{rank}").touch()
        (folder / f"x{rank}").write_text("1")
threads = [threading.Thread(target=slow, args=[step]) for step in (1, 2)]
for thread in threads: thread.start()
for thread in threads: thread.join()
save(3)
"""


@pytest.mark.parametrize("text", [NESTED, THREADS], ids=["nested", "threads"])
def test_saves_that_overlap_are_both_whole(project, text):
    folder = project.submit(program(project, text, TWO), "recovery.max_restarts=0", "--local")
    assert steps(folder) == [1, 2, 3]
    files = json.loads((folder / "checkpoints/step-00000001/manifest.json").read_text())["files"]
    assert sorted(files) == ["w0", "w1", "x0", "x1"]
    assert (folder / "checkpoints/step-00000002/w1").read_text() == "2"


BACKGROUND = """
from concurrent.futures import ThreadPoolExecutor
def write(folder, step):
    if step == 1: wait_for("go")
    (folder / f"w{rank}").write_text(str(step))
def in_thread(*args):
    thread = threading.Thread(target=write, args=args, daemon=True)
    thread.start()
    return thread
ways = {
    "future": lambda *args: ThreadPoolExecutor().submit(write, *args),
    "thread": in_thread,
    "function": lambda *args: in_thread(*args).join,
}
def save_later(step, way="future"):
    with run_client.checkpoint(step) as folder: run_client.commit_after(ways[way](folder, step))
"""


@pytest.mark.parametrize("way", ["future", "thread", "function"])
def test_the_exit_waits_for_background_saves_which_are_committed_in_order(project, way):
    text = f"for step in (1, 2): save_later(step, '{way}')\n(home / f'ended-{{rank}}').touch()"
    process, folder = project.submit_in_background(program(project, BACKGROUND + text, TWO), "--local")
    wait_until(lambda: len(list(folder.glob("ended-*"))) == 2, "both blocks have ended on both ranks")
    assert steps(folder) == []
    (folder / "go").touch()
    project.finish(process)
    assert [event["step"] for event in events(folder, "checkpoint")] == [1, 2]
    assert (folder / "checkpoints/last/w1").read_text() == "2"


@pytest.mark.parametrize("loop", ["while not run_client.step(1).stop", "while True"], ids=["steps", "signal"])
def test_a_stop_waits_for_a_background_save(project, loop):
    text = f"save_later(1)\n(home / 'saving').touch()\n{loop}: time.sleep(0.01)"
    process, folder = project.submit_in_background(
        program(project, BACKGROUND + text), "recovery.stop_timeout=500ms", "--local"
    )
    wait_until((folder / "saving").exists, "the save has begun")
    project.stop_during_a_slow_save(folder)
    project.finish(process, 1)
    assert steps(folder) == [1]


@pytest.mark.parametrize(
    ("done", "said"), [("lambda: 1 / 0", "ZeroDivisionError"), ("Popen('false').wait", "RuntimeError")]
)
def test_a_background_save_that_fails_is_not_committed(project, done, said):
    text = "from subprocess import Popen\nsave(1)\n"
    text += f"with run_client.checkpoint(2) as folder: run_client.commit_after({done})"
    folder = project.submit(program(project, text), "recovery.max_restarts=0", "--local", status=1)
    assert f"could not save step 2: {said}" in project.why(folder)["detail"]
    assert names(folder) == ["last", "step-00000001"]


LATE_WRITERS = {
    "nothing yet": "later(lambda: write(folder / 'w0'))",
    "an open file": "file = (folder / 'w0').open('w'); later(lambda: (file.write('2'), file.close()))",
    "a second file": "write(folder / 'index'); later(lambda: write(folder / 'w0'))",
    "a file that keeps its size": "write(folder / 'w0', '0'); file = (folder / 'w0').open('r+'); "
    "queue.put(lambda: (wait_for('left'), file.write('2'), file.close(), (home / 'written').touch()))",
    "a process": "subprocess.Popen(['sh', '-c', f'sleep 1; echo 2; touch {home}/written'], stdout=out())",
}


@pytest.mark.parametrize("writer", LATE_WRITERS)
def test_a_save_that_outlives_its_block_is_never_resumed_from(project, writer):
    text = f"""
import subprocess
from queue import Queue
queue = Queue()
threading.Thread(target=lambda: queue.get()(), daemon=True).start()
def write(path, text="2"): path.parent.mkdir(exist_ok=True); path.write_text(text)
def out(): return (folder / "w0").open("w")
def later(work):
    threading.Thread(target=lambda: (wait_for("left"), work(), (home / "written").touch())).start()
print("loaded", load())
if attempt == 0:
    save(1)
    with run_client.checkpoint(2) as folder: {LATE_WRITERS[writer]}
    (home / "left").touch()
    wait_for("written")
    os.kill(os.getpid(), 9)
"""
    folder = project.submit(program(project, text), "checkpoint.keep=1", "--local")
    assert rank_log(folder).splitlines() == ["loaded None", "loaded 1"]
    assert job_log(folder).count("commit_after") == 1
    assert "passed over checkpoints/step-00000002" in project.run("status").stdout
    assert [path.read_text().strip() for path in folder.glob("checkpoints/step-00000002.*/**/w0")] == ["2"]


@pytest.mark.release
def test_async_save_without_commit_after_earns_one_warning_and_no_checkpoint_is_cut_short(project):
    text = """
import torch, torch.distributed.checkpoint as dcp
state = {"w": torch.zeros(10**7)}
if folder := run_client.latest_checkpoint(): dcp.load(state, checkpoint_id=folder)
for step in (1, 2, 3):
    with run_client.checkpoint(step) as folder: saving = dcp.async_save(state, checkpoint_id=folder)
    saving.result()
sys.exit(attempt == 0)
"""
    folder = project.submit(
        project.command([sys.executable, project.write(PRELUDE + text, "t.py")]), "--local"
    )
    assert job_log(folder).count("commit_after") == project.status(folder)["attempts"] == 2
    assert list(folder.glob("checkpoints/step-00000003.uncommitted-*/.metadata"))


def test_links_odd_names_and_special_files_are_resumed(project):
    text = r"""
import socket
if folder := run_client.latest_checkpoint():
    for name in ("own", "sub/up", "frozen", "base", "all/w0", "hard", "scratch", "caf\udce9", "a\nb"):
        print((folder / name).read_text())
    sys.exit()
with run_client.checkpoint(1) as first: (first / "w0").write_text("frozen")
with run_client.checkpoint(2) as folder:
    for name in ("w", "caf\udce9", "a\nb"): (folder / name).write_text("w")
    (folder / "sub").mkdir()
    (home / "scratch").write_text("scratch")
    (folder / "own").symlink_to(folder / "w")
    (folder / "sub/up").symlink_to(f"../../{folder.name}/w")
    (folder / "frozen").symlink_to(run_client.latest_checkpoint() / "w0")
    (folder / "base").symlink_to(first / "w0")
    (folder / "all").symlink_to("../step-00000001")
    (folder / ".receipt-1").touch()
    os.link(home / "scratch", folder / "hard")
    (folder / "scratch").symlink_to(home / "scratch")
    for name, target in [("dangling", "/nowhere"), ("loop", "loop"), ("root", "/"), ("zero", "/dev/zero")]:
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    os.chdir(folder); socket.socket(socket.AF_UNIX).bind("socket")
(home / "scratch").write_text("changed")
sys.exit(1)
"""
    folder = project.submit(program(project, text), "checkpoint.keep=1", "--local")
    assert rank_log(folder).split() == ["w"] * 2 + ["frozen"] * 3 + ["scratch"] * 2 + ["w"] * 2
    assert steps(folder) == [2]
    project.run("resume", "--from", "2", "--local")


def test_a_checkpoint_that_will_not_load_is_passed_over_and_kept(project):
    text = """
if attempt == 0: save(10); save(20, "garbage"); os.kill(os.getpid(), 9)
save(int(load()) + 10)
"""
    folder = project.submit(program(project, text), "checkpoint.keep=2", "--local")
    (passed,) = project.status(folder)["passed_over"]
    assert (folder / passed["kept_as"] / "w0").read_text() == "garbage"
    assert (folder / "checkpoints/last/w0").read_text() == "20"
    for command in ("status", "why"):
        said = project.run(command).stdout
        assert "passed over checkpoints/step-00000020" in said and "'garbage'" in said


def test_with_every_checkpoint_damaged_they_are_kept_and_the_fresh_start_is_told(project):
    folder = project.submit(program(project, "print(load())\nsave(10)"), "checkpoint.keep=1", "--local")
    (folder / "checkpoints/last/w0").write_text("11")
    project.run("resume", "--local")
    assert rank_log(folder).split() == ["None", "None"]
    assert [path.read_text() for path in folder.glob("checkpoints/*.damaged-*/w0")] == ["11"]
    assert project.why(folder, "cause", "started_over") == ("checkpoint", True)
    for command in ("status", "why"):
        assert "started from the beginning" in project.run(command).stdout


@pytest.mark.parametrize("numbers", [[30, 10, 20, 30, 10, 20], [10] * 6], ids=["epochs", "one number"])
def test_step_numbers_that_start_again_are_resumed_and_pruned_in_commit_order(project, numbers):
    """Each attempt makes one checkpoint and fails, which a budget of one restart allows only for progress."""
    text = f"""
done = int(load() or 0)
if done < 6:
    run_client.step(1); run_client.step({numbers}[done]); save({numbers}[done], str(done + 1)); sys.exit(1)
"""
    folder = project.submit(program(project, text), "checkpoint.keep=2", "recovery.max_restarts=1", "--local")
    assert project.status(folder)["attempts"] == 7
    assert sorted(path.read_text() for path in folder.glob("checkpoints/step-*/w0")) == ["5", "6"]
    assert project.status(folder)["checkpoint_step"] == numbers[-1]


@pytest.mark.parametrize(
    "text",
    [
        "load(); save(7, str(attempt))",
        "load()\nfor step in (1, 2): run_client.step(step); save(step)",
        "load(); run_client.step(7); save(7, str(attempt))",
        "save(0); load(); run_client.step(7); save(7)",
    ],
    ids=["saves on its way out", "ignores what it loads", "repeats its last step", "saves before it loads"],
)
def test_saving_the_same_state_again_does_not_renew_the_budget(project, text):
    config = program(project, text + "\nsys.exit(1)")
    folder = project.submit(config, "recovery.max_restarts=1", "--local", status=1)
    assert project.status(folder)["attempts"] == 2


def test_a_save_before_the_program_has_asked_costs_no_checkpoint(project):
    text = """
save(0)
if attempt < 2: print(load())
if attempt < 2: save(50); sys.exit(1)
for step in (1, 2, 3): save(step)
"""
    folder = project.submit(program(project, text), "checkpoint.keep=1", "--local")
    assert rank_log(folder).split() == ["0", "50"]
    assert (folder / "checkpoints/before-restart/w0").read_text() == "50"
    assert "without having asked" in job_log(folder)


def test_a_finished_file_left_open_and_a_write_after_the_block_cost_no_checkpoint(project):
    text = """
from concurrent.futures import ThreadPoolExecutor
print(load())
if attempt == 0:
    with run_client.checkpoint(1) as folder: (folder / "w0").write_text("1")
    (folder / "samples").mkdir(parents=True); (folder / "samples/a").touch()
if attempt == 1:
    pool = ThreadPoolExecutor(); pool.submit(int).result()
    with run_client.checkpoint(2) as folder: file = (folder / "w0").open("w"); file.write("2"); file.flush()
if attempt < 2: os.kill(os.getpid(), 9)
"""
    assert rank_log(project.submit(program(project, text), "--local")).split() == ["None", "1", "2"]


def test_a_bug_right_after_a_checkpoint_is_not_blamed_on_it(project):
    text = """
for step in range(int(load() or 0) + 1, 9):
    if step == 3: raise KeyError("bug")
    run_client.step(step); save(step)
"""
    folder = project.submit(program(project, text), "recovery.max_restarts=2", "--local", status=1)
    assert (project.status(folder)["attempts"], project.status(folder)["passed_over"]) == (3, [])


NAN = """
for step in range(int(load() or 0) + 1, 101):
    run_client.log(step, loss=float("nan") if step >= 25 else 1.0, val_loss=None, best_loss=float("inf"))
    if run_client.step(step).checkpoint: save(step)
    if step == 65 and attempt == 0: sys.exit(1)
"""


def test_the_last_checkpoint_before_a_nan_stays_and_every_command_says_so(project):
    folder = project.submit(program(project, NAN), "checkpoint.every=10", "--local")
    assert steps(folder) == [20, 80, 90, 100]
    assert project.why(folder, "cause", "step") == ("diverged", 25)
    for command in ("status", "ls", "why"):
        assert "diverged" in project.run(command).stdout
    project.write(PRELUDE + HELPERS + "print('from', load())", "train.py")
    project.run("resume", "--from", "before-nan", "--local")
    assert rank_log(folder).endswith("from 20\n")
    assert "diverged" not in project.run("ls").stdout


def test_on_nan_fail_ends_the_run_without_a_restart(project):
    folder = project.submit(
        program(project, NAN), "checkpoint.every=10", "recovery.on_nan=fail", "--local", status=1
    )
    assert project.why(folder, "cause", "state", "step") == ("diverged", "failed", 25)
    assert project.status(folder)["attempts"] == 1
    assert (folder / "checkpoints/before-nan/w0").read_text() == "20"


@pytest.mark.parametrize("order", ["log(); save(step)", "save(step); log()", "log(100); save(step)"])
def test_keep_best_keeps_the_best_by_the_monitor_across_restarts(project, order):
    text = f"""
def log(scale=1): run_client.log(step * scale, accuracy=-abs(step - 2))
for step in range(int(load() or 0) + 1, 7):
    {order}
    if step == 3: sys.exit(1)
"""
    settings = ["checkpoint.keep=1", "checkpoint.keep_best=true", "train.monitor=accuracy"]
    folder = project.submit(program(project, text), *settings, "--local")
    assert names(folder) == ["best", "last", "step-00000002", "step-00000006"]
    assert (folder / "checkpoints/best/w0").read_text() == "2"


def test_under_umask_0_only_the_owner_can_change_a_checkpoint(project):
    project.call("sh", "-c", f"umask 0; exec {RUN} submit {program(project, 'save(1)')} --local")
    root = project.dir / "runs/job/run_1/checkpoints"
    assert [path for path in [root, *root.rglob("*")] if path.stat().st_mode & stat.S_IWOTH] == []


def test_a_metric_named_time_does_not_replace_the_time_stamp(project):
    text = "run_client.log(3, time=0.35, attempt=9, step=3)"
    (line,) = metrics(project.submit(project.python(text), "--local"))
    assert line.pop("time") > 1e9
    assert line == {"step": 3, "logged_time": 0.35, "logged_attempt": 9, "attempt": 0}


@pytest.mark.release
def test_no_clean_up_crosses_a_mount_point(project, as_root):
    (project.dir / "data").mkdir()
    project.write("precious", "data/set")
    text = f"""
def mount(place): place.mkdir(); assert os.system(f"mount --bind {project.dir}/data {{place}}") == 0
mount(Path(os.environ["RUN_LOCAL_DIR"], "data"))
(Path(os.environ["RUN_LOCAL_DIR"]) / "cache").touch()
with run_client.checkpoint(1) as folder: mount(folder / "data")
save(2)
"""
    project.call("unshare", "--mount", RUN, "submit", program(project, text), "checkpoint.keep=1", "--local")
    assert (project.dir / "data/set").read_text() == "precious"
    assert not list(project.tmp.glob("*/cache"))


def test_a_save_that_the_program_leaves_behind_as_it_finishes_is_kept(project):
    text = """
save(10)
with run_client.checkpoint(20) as folder:
    (folder / "w0").write_text("20")
    run_client.commit_after(threading.Event().wait)
os._exit(0)
"""
    folder = project.submit(program(project, text), "--local")
    (kept,) = folder.glob("checkpoints/step-00000020.uncommitted-*")
    assert (kept / "w0").read_text() == "20"
    assert steps(folder) == [10]
    assert "exited before it was committed" in job_log(folder)
    assert kept.name in project.run("why", folder).stdout
