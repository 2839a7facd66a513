"""The checkpoints that a program writes by itself, under recovery.checkpoint_glob."""

import os
import sys
import zipfile

import pytest
from support import RUN, events, rank_log, wait_until

PRELUDE = """
import os, sys, time, zipfile
from pathlib import Path
rank, attempt, home = int(os.environ["RANK"]), int(os.environ["RUN_ATTEMPT"]), Path(os.environ["RUN_DIR"])
given = os.environ.get("RUN_CHECKPOINT")
ckpt = home / "ckpt"
def save(name, text): ckpt.mkdir(exist_ok=True); (ckpt / name).write_text(str(text))
def wait_for(name):
    while not (home / name).exists(): time.sleep(0.01)
"""
SHOW = "print(given and os.path.relpath(given, home))"


def program(project, text, pattern="ckpt/*"):
    command = [sys.executable, "-S", project.write(PRELUDE + text, "train.py")]
    return project.command(command, f'recovery.checkpoint_glob = "{{run_dir}}/{pattern}"')


SLOW_SAVE = """
if rank == 0:
    ckpt.mkdir()
    with open(ckpt / "ckpt.pt", "w") as file:
        file.write("first half, "); file.flush(); (home / "writing").touch()
        wait_for("go"); file.write("second half")
elif rank == 1 and (wait_for("writing") or "fails" in sys.argv): sys.exit(1)
time.sleep(1000)
"""


@pytest.mark.parametrize(
    "setting", ["recovery.stop_signal=TERM", "recovery.stop_signal=INT", 'launch.wrapper=["timeout", "1000"]']
)
def test_a_stop_waits_until_a_program_without_a_handler_has_closed_its_file(project, setting):
    settings = [setting, "recovery.stop_timeout=500ms", "--local"]
    process, folder = project.submit_in_background(program(project, SLOW_SAVE), *settings)
    wait_until((folder / "writing").exists, "the save has begun")
    project.stop_during_a_slow_save(folder)
    project.finish(process, 1)
    assert (folder / "ckpt/ckpt.pt").read_text() == "first half, second half"


def test_no_rank_gets_the_stop_signal_while_one_on_another_node_is_saving(lab):
    folder = lab.submit(program(lab, SLOW_SAVE), "resources.nodes=2")
    wait_until((folder / "writing").exists, "the save has begun")
    stop = lab.start(RUN, "stop", folder)
    wait_until(lambda: events(folder, "fault"), "the workers have been told")
    lab.call("sleep", "1")
    assert sorted(lab.ranks(folder)) == [0, 1]
    (folder / "go").touch()
    lab.finish(stop)
    assert (folder / "ckpt/ckpt.pt").read_text() == "first half, second half"


def test_another_ranks_failure_does_not_cut_a_save(project):
    config = program(project, "sys.argv.append('fails')" + SLOW_SAVE)
    process, folder = project.submit_in_background(
        config, "resources.ranks_per_node=2", "recovery.max_restarts=0", "--local"
    )
    wait_until(lambda: events(folder, "fault"), "rank 1 has failed")
    project.call("sleep", "0.5")
    (folder / "go").touch()
    project.finish(process, 1)
    assert (folder / "ckpt/ckpt.pt").read_text() == "first half, second half"


def test_a_program_that_saves_without_pause_is_stopped_between_two_saves(project):
    text = """
ckpt.mkdir()
while True:
    with open(ckpt / "ckpt.pt", "w") as file: time.sleep(0.03); file.write("whole")
    (home / "writing").touch(); time.sleep(0.03)
"""
    process, folder = project.submit_in_background(program(project, text), "--local")
    wait_until((folder / "writing").exists, "it has saved")
    project.run("stop", folder)
    project.finish(process, 1)
    assert (folder / "ckpt/ckpt.pt").read_text() == "whole"


def test_a_stop_waits_between_the_files_of_a_folder_but_not_for_a_log(project):
    text = """
(ckpt / "1").mkdir(parents=True)
log = open(ckpt / "1/train.log", "a")
(home / "writing").touch()
while not list(home.glob("events/request-*")): time.sleep(0.01); os.utime(ckpt / "1")
for name in ("model", "optimizer"): time.sleep(1); save(f"1/{name}", name)
time.sleep(1000)
"""
    process, folder = project.submit_in_background(program(project, text), "--local")
    wait_until((folder / "writing").exists, "the save has begun")
    project.run("stop", folder)
    project.finish(process, 1)
    assert (folder / "ckpt/1/optimizer").read_text() == "optimizer"


def test_a_file_that_is_never_closed_holds_a_stop_for_no_longer_than_a_hang(project):
    process, folder = project.submit_in_background(
        program(project, SLOW_SAVE), "recovery.hang_timeout=1s", "--local"
    )
    wait_until((folder / "writing").exists, "the file is open")
    project.run("stop", folder)
    project.finish(process, 1)


def test_the_only_match_is_put_out_of_harms_way_if_it_is_cut_short(project):
    folder = project.submit(program(project, SHOW + "\nsave('ckpt.pt', 'new')"), "--local")
    with zipfile.ZipFile(folder / "ckpt/ckpt.pt", "w") as archive:
        archive.writestr("weights", "x" * 1000)
    os.truncate(folder / "ckpt/ckpt.pt", 500)
    assert "starts from the beginning" in project.run("resume", "--local").stderr
    assert (folder / "set-aside/attempt-1/ckpt/ckpt.pt").stat().st_size == 500
    for command in ("status", "why"):
        said = project.run(command).stdout
        assert "started from the beginning" in said and "it is cut short" in said


@pytest.mark.parametrize("target", ["ckpt", "unmounted"], ids=["error", "dangling link"])
def test_a_folder_that_cannot_be_read_for_a_moment_is_waited_for(project, target):
    folder = project.submit(program(project, SHOW + "\nsave('a.pt', 1)"), "--local")
    (folder / "ckpt").rename(folder / "away")
    (folder / "ckpt").symlink_to(target)
    assert "checkpoint  unknown" in project.run("status").stdout
    process = project.start(RUN, "resume", "--local")
    wait_until(lambda: "trying again" in (folder / "logs/job.log").read_text(), "it has failed to read it")
    (folder / "link").symlink_to("away")
    (folder / "link").rename(folder / "ckpt")
    project.finish(process)
    assert rank_log(folder).split() == ["None", "ckpt/a.pt"]


@pytest.mark.parametrize("state", ["'same'", "time.time()"], ids=["same bytes", "other bytes"])
def test_rewriting_a_file_on_the_way_out_is_no_progress(project, state):
    config = program(project, f"try: open(os.urandom(8).hex())\nfinally: save('last.pt', {state})")
    folder = project.submit(config, "recovery.max_restarts=2", "--local", status=1)
    assert project.status(folder)["attempts"] == 3


def test_rewriting_a_file_each_time_another_rank_is_killed_is_no_progress(project):
    text = """
import signal
if rank == 1: wait_for(f"ready-{attempt}"); os.kill(os.getpid(), 9)
signal.signal(signal.SIGTERM, lambda *_: (save("last.pt", time.time()), sys.exit()))
(home / f"ready-{attempt}").touch(); time.sleep(1000)
"""
    settings = ["resources.ranks_per_node=2", "recovery.max_restarts=1", "--local"]
    assert project.status(project.submit(program(project, text), *settings, status=1))["attempts"] == 2


@pytest.mark.parametrize("files", [0, 1])
def test_a_program_that_refuses_to_save_over_a_folder_gets_past_its_half_written_one(project, files):
    text = f"""
if given: (Path(given) / "optimizer").read_text()
for step in range(int(Path(given).name) + 1 if given else 1, 3):
    time.sleep(0.02); (ckpt / str(step)).mkdir(parents=True)
    for number, name in enumerate(["model", "optimizer"]):
        if (attempt, step, number) == (0, 2, {files}): os.kill(os.getpid(), 9)
        save(f"{{step}}/{{name}}", step)
"""
    assert project.status(project.submit(program(project, text), "--local"))["attempts"] == 2 + files


@pytest.mark.parametrize("name", ["last.pt", "last/model.pt"], ids=["file", "folder"])
def test_rewriting_one_checkpoint_while_training_is_progress(project, name):
    text = f"""
(ckpt / "{name}").parent.mkdir(parents=True, exist_ok=True)
step = int((ckpt / "{name}").read_text()) if given else 0
for step in (step + 1, step + 2): time.sleep(0.02); save("{name}", step)
sys.exit(step < 8)
"""
    folder = project.submit(program(project, text), "recovery.max_restarts=1", "--local")
    assert project.status(folder)["attempts"] == 4


def test_a_node_whose_clock_runs_ahead_does_not_hide_later_checkpoints(project):
    text = SHOW + "\nsave(f'{attempt}.pt', attempt)\n"
    text += "os.utime(ckpt / f'{attempt}.pt', (2e9 - attempt * 3600,) * 2)\n"
    text += "os.kill(os.getpid(), 9 * (attempt < 3))"
    folder = project.submit(program(project, text), "recovery.max_restarts=1", "--local")
    assert rank_log(folder).split() == ["None", "ckpt/0.pt", "ckpt/1.pt", "ckpt/2.pt"]


@pytest.mark.parametrize(("error", "resumed"), [("import missing", "3.pt"), ("raise OSError", "1.pt")])
def test_a_fall_back_never_costs_the_newer_files(project, error, resumed):
    text = f"""
if attempt in (1, 2): {error}
for step in range(int(Path(given).stem) + 1 if given else 1, 4):
    save(f"{{step}}.pt", f"{{step}} of {{attempt}}")
"""
    folder = project.submit(program(project, text), "--local")
    project.run("resume", "--local")
    assert events(folder, "resumed_file")[-1]["path"] == f"ckpt/{resumed}"
    assert {"2 of 0", "3 of 0"} <= {path.read_text() for path in folder.rglob("*.pt")}
    assert len(list(folder.glob("set-aside/**/3.pt"))) == (resumed == "1.pt")


@pytest.mark.parametrize(
    ("whole", "half"),
    [
        (["model.safetensors", "trainer_state.json"], ["model.safetensors"]),
        (["trainer_state.json"], ["trainer_state.json", "checkpoint-is-incomplete.txt"]),
        (["__0_0.distcp", ".metadata"], ["__0_0.distcp"]),
        (["model.bin"], []),
    ],
    ids=["trainer", "trainer's mark", "dcp", "empty"],
)
def test_a_half_written_folder_is_passed_over_without_a_restart(project, whole, half):
    folder = project.submit(program(project, SHOW), "--local")
    for name, files in (("checkpoint-10", whole), ("checkpoint-20", half)):
        (folder / "ckpt" / name).mkdir(parents=True)
        for file in files:
            (folder / "ckpt" / name / file).write_text("{}")
    project.run("resume", "--local")
    assert rank_log(folder).split() == ["None", "ckpt/checkpoint-10"]
    assert "passed over ckpt/checkpoint-20" in project.run("why").stdout


def test_a_pattern_for_everything_never_matches_the_runs_own_files(project):
    text = SHOW + "\nif attempt == 1: (home / 'model.pt').write_text('x')"
    folder = project.submit(program(project, text, "*"), "--local")
    for _ in range(2):
        project.run("report")
        project.run("resume", "params.again=1", "--local")
    assert rank_log(folder).split() == ["None", "None", "model.pt"]
