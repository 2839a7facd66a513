"""ls, status and logs."""

import json
import re
import shutil
import signal
import subprocess

import pytest
from support import (
    HOLD,
    HOSTILE,
    RUN,
    in_terminal,
    order,
    process_stat,
    wait_for_ranks,
    wait_for_steps,
    wait_until,
)

FALLING = "for step in range(1, 51): run_client.log(step, loss=int(sys.argv[-1] == 'x') + 10 / step)"


def names(project, *args, **options):
    return [row["name"] for row in project.rows("ls", *args, **options)]


def test_ls_lists_the_newest_first_from_any_folder_and_filters(project):
    assert "no runs yet" in project.run("ls").stderr
    project.submit(project.python(FALLING, "train.steps = 50"), "--local")
    project.submit(project.command(["false"]), "run.name=other", "run.root=elsewhere", "--local", status=1)
    _, held = project.submit_in_background(project.command(HOLD), "--local")
    wait_for_ranks(held, 1)
    project.dir = project.tmp
    assert names(project) == ["job/run_2", "other/run_1", "job/run_1"]
    assert names(project, "job") == ["job/run_2", "job/run_1"]
    assert names(project, "ot*") == names(project, "--state", "failed") == ["other/run_1"]
    assert names(project, "--state", "running,completed", "-n", "1") == ["job/run_2"]
    assert names(project, "--since", "1ms") == []
    assert "did you mean other/run_1?" in project.run("status", "othre/run_1", status=2).stderr
    assert "use pending, running" in project.run("ls", "--state", "done", status=2).stderr
    table = [line.split() for line in project.run("ls", "--show", "train.steps").stdout.splitlines()]
    assert table[0] == ["RUN", "STATE", "PROGRESS", "STEP", "loss", "steps", "AGE", "NOTE"]
    assert table[3][:6] == ["job/run_1", "completed", "100%", "50", "0.20000", "50"]
    assert "exited with status 1" in " ".join(table[2])


def test_status_shows_progress_speed_and_a_curve(project):
    process, folder = project.submit_in_background(project.toy(more="train.steps = 100_000"), "--local")
    wait_for_steps(folder, attempt=0, count=25)
    status = project.status(folder)
    assert status["progress"] == pytest.approx(status["step"] / 100_000)
    assert status["seconds_left"] == pytest.approx((100_000 - status["step"]) / status["steps_per_second"])
    text = project.run("status").stdout
    for row in (
        r"progress +-+ 0%, \w+ left",
        r"step +\d+ of 100000",
        r"speed .*step",
        r"loss +1 \|",
        "checkpoint +checkpoints/step-",
    ):
        assert re.search(f"^{row}", text, re.MULTILINE), text
    assert text.isascii() and re.search(
        "[\u2801-\u28ff]", project.run("status", env={"LANG": "C.UTF-8"}).stdout
    )
    (folder / "finish").touch()
    project.finish(process)


def test_torn_lines_and_a_run_that_cannot_be_read_are_harmless(project):
    folder = project.submit(project.python(FALLING), "--local")
    for file in (folder / "metrics.jsonl", *folder.glob("events/*.jsonl")):
        with file.open("a") as torn:
            torn.write('{"format":1,"step":99,"loss":0.0')
    later = shutil.copytree(folder, folder.with_name("run_2"), symlinks=True)
    (later / "events/launch-0.jsonl").write_text('{"format":99}\n')
    result = project.run("ls", "--json")
    row = json.loads(result.stdout)
    assert (row["state"], row["step"], row["metrics"]["loss"]) == ("completed", 50, 0.2)
    assert "run_2 is left out" in result.stderr
    for command in ("status", "report", "why", "logs"):
        assert project.run(command, folder).stderr == ""


def test_names_and_logs_cannot_steer_the_terminal(project):
    program = (
        f"text = {HOSTILE!r}; print(text); run_client.log(1, **{{text: 1}}); run_client.log(2, **{{text: 2}})"
    )
    config = project.python(
        f"{program}; sys.stdout.buffer.write(b'\\x9b2J\\n'); raise SystemError({HOSTILE!r})"
    )
    folder = project.submit(config, "--local", "recovery.max_restarts=0", status=1)
    folder.parent.rename(folder.parent.with_name("a\x1b[2J\x9bb"))
    for command in ("ls", "status", "why", "logs", "wait"):
        result = project.run(command, status=None)
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", result.stdout + result.stderr), command
        assert "visible" in result.stdout + result.stderr


def test_colour_needs_a_terminal_and_no_no_color(project):
    project.submit(project.python(FALLING), "--local")
    for command in ("ls", "status", "doctor"):
        assert "\x1b[" in in_terminal(project, command)
        assert (
            "\x1b"
            not in in_terminal(project, command, NO_COLOR="1") + project.run(command, status=None).stdout
        )


def test_a_reader_that_leaves_early_causes_no_noise(project):
    _, folder = project.submit_in_background(project.command(f"seq 3; {HOLD}"), "--local")
    wait_for_ranks(folder, 1)
    for command in ("logs -f", "ls", "status", "report -o -", "manual", "schema", "--help", "doctor"):
        result = project.call("bash", "-c", f"{RUN} {command} | head -c 1; echo ${{PIPESTATUS[0]}} >&2")
        assert not re.search("error|pipe|141", result.stderr, re.IGNORECASE), command


def test_logs_are_merged_or_by_rank(project):
    command = r"seq -f $RANK-%g 3; printf '10%%\r50%%\r100%%\nunfinished'"
    config = project.command(command, 'resources.ranks_per_node = 2\nsetup.job = ["echo prepared"]')
    project.submit(config, "--local")
    assert project.run("logs", "--rank", "1").stdout == "1-1\n1-2\n1-3\n100%\nunfinished\n"
    assert project.run("logs", "--rank", "0", "-n", "3").stdout == "0-3\n100%\nunfinished\n"
    assert project.run("logs", "--job").stdout == "prepared\n"
    assert project.run("logs", "-n", "1").stdout == "job| prepared\n1| unfinished\n0| unfinished\n"
    assert "it has had 2 ranks" in project.run("logs", "--rank", "2", status=2).stderr


def test_following_goes_through_a_restart_and_a_requeue(lab):
    submit, folder = lab.submit_in_background(lab.toy(more="resources.nodes = 2"), "--follow")
    follower = lab.start(RUN, "logs", "-f", "--rank", "1")
    for attempt, fault in enumerate(
        [lambda: order(folder, 0, "1 / 0"), lambda: lab.call("scontrol", "requeue", lab.job_of(folder)), None]
    ):
        while not follower.stdout.readline().startswith(f"attempt {attempt} on"):
            assert follower.poll() is None
        wait_for_steps(folder, attempt)
        if fault:
            fault()
    (folder / "finish").touch()
    assert "has ended: completed" in lab.finish(follower).stderr
    result = lab.finish(submit)
    assert result.stdout == ""
    for line in ("0| attempt 0 on", "0| ZeroDivisionError", "1| attempt 2 on", "job| run: back to the queue"):
        assert result.stderr.count(line) == 1, result.stderr


def test_ctrl_c_ends_only_the_following(project):
    _, folder = project.submit_in_background(project.command(f"echo up; {HOLD}"), "--local")
    follower = project.start(RUN, "logs", "-f", "--rank", "0")
    assert "is running" in next(line for line in follower.stderr if "no such log" not in line)
    follower.send_signal(signal.SIGINT)
    project.finish(follower, 130)
    assert project.status(folder)["state"] == "running"


def test_a_pending_job_is_explained_and_a_hopeless_one_is_warned_of(lab):
    config = lab.command(["true"])
    result = lab.run("submit", config, 'slurm.sbatch_args=["--begin=now+2hours"]')
    assert "warning" not in result.stderr
    wait_until(lambda: lab.status("last")["expected_start"], "Slurm has an estimate")
    text = lab.run("status").stdout
    assert "may not start yet" in text and re.search(r"start +expected at \d{4}-.*, in [12]h", text), text
    for setting, words in (("resources.time=5d", "train allows 2d"), ("resources.nodes=9", "1 to 4")):
        result = lab.run("submit", config, setting, status=None)
        if (
            "Requested node configuration is not available" in result.stderr
        ):  # Slurm 24.11 refuses 9 nodes itself
            assert (setting, result.returncode) == ("resources.nodes=9", 1)
            continue
        assert result.returncode == 0 and re.search(f"can never start as it is: .*{words}", result.stderr)
        wait_until(lambda: re.search("start +never", lab.run("status").stdout), "Slurm says so too")
    assert lab.run("submit", config, 'sweep.resources.time=["1m", "5d"]').stderr.count("can never start") == 1


def test_slurm_is_asked_once_however_many_runs_there_are(lab):
    config = lab.command(HOLD, 'slurm.sbatch_args = ["--hold"]')
    for more in ([], [], ["sweep.params.x=[1, 2, 3]"]):
        lab.run("submit", config, *more)
    own = lab.start("srun", RUN, "worker", config)
    wait_for_ranks(lab.dir / own.stdout.readline().strip(), 1)
    for command in ("squeue", "scontrol", "sacct", "sinfo"):
        env = lab.wrap(command, f'echo {command} >>{lab.tmp}/asked; exec "$REAL" "$@"')
    for args in (
        ["ls"],
        ["status", "job/sweep_1"],
        ["status", "job/run_3"],
        ["report", "job/run_1", "job/sweep_1"],
    ):
        assert lab.run(*args, env=env).stderr == ""
        assert (lab.tmp / "asked").read_text() == "squeue\n"
        (lab.tmp / "asked").unlink()
    assert sorted(row["state"] for row in lab.rows("ls")) == ["pending"] * 5 + ["running"]


def test_a_job_that_has_vanished_is_never_running(own_lab):
    lab = own_lab
    folders = [lab.submit(lab.command(HOLD)) for _ in range(2)]
    for folder in folders:
        wait_for_ranks(folder, 1)
    lab.operate("halt")
    result = lab.run("ls")
    assert result.stdout.count("running?") == 2 and "could not be confirmed" in result.stderr
    assert lab.status(folders[0])["checked"] is False

    # A new cluster has forgotten both jobs, and gives the first one's id to another run.
    lab.operate("down")
    lab.operate("up")
    assert lab.job_of(lab.submit("job.toml")) == lab.job_of(folders[0])
    rows = {row["name"]: row for row in lab.rows("ls")}
    for folder in folders:
        for row in (rows[f"job/{folder.name}"], lab.status(folder)):
            assert row["state"] == "failed" and "Slurm has forgotten it" in row["explanation"]


def test_a_local_run_whose_processes_were_killed_is_not_running(project):
    _, folder = project.submit_in_background(project.command(HOLD), "--local")
    wait_for_ranks(folder, 1)

    # Children first: the death of a parent wakes them, and they would record a stop.
    def depth(pid):
        return 1 + depth(stat.parent) if pid > 1 and (stat := process_stat(pid)) else 0

    pids = sorted(project.processes(), key=depth, reverse=True)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        subprocess.run(["kill", f"-{number}", *map(str, pids)], capture_output=True)
    project.wait_for_no_processes()
    assert [row["state"] for row in project.rows("ls")] == ["failed"]


def test_the_program_may_say_where_training_ends(project):
    config = project.python(
        """
with run_client._Connection() as connection:
    for last in [1000, 40] if rank == 0 else [7]:
        connection.send("last_step", step=last)
for step in range(1, 11):
    run_client.step(step)
while not (home / "go").exists():
    time.sleep(0.01)
""",
        "params.steps = 20\nresources.ranks_per_node = 2",
    )
    process, folder = project.submit_in_background(config, "--local")
    wait_until(lambda: project.status(folder)["step"] == 10, "the steps are shown")
    for row in project.status(folder), *project.rows("ls"):
        assert (row["last_step"], row["progress"]) == (40, 0.25)
    assert project.status(folder)["seconds_left"] > 0
    (folder / "go").touch()
    project.finish(process)
