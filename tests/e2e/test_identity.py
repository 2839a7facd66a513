"""A run is known by its id, whatever becomes of its path and its job's number."""

import json
import shutil
from pathlib import Path

import pytest
from support import (
    HOLD,
    check_result,
    events,
    json_lines,
    rank_log,
    run_id,
    wait_for_ranks,
    wait_for_steps,
    wait_until,
)


def test_the_id_reaches_the_job_the_ranks_and_status(lab):
    config = lab.command(
        f"echo $RUN_ID {{run_id}} $FROM_JOB; {HOLD}", 'setup.job = ["export FROM_JOB={run_id}"]'
    )
    folder = lab.submit(config)
    wait_for_ranks(folder, 1)
    assert rank_log(folder).split() == [run_id(folder)] * 3
    assert lab.status(folder)["run_id"] == run_id(folder)
    assert run_id(folder) in lab.job_field(lab.job_of(folder), "%k")


def test_each_point_of_a_sweep_has_its_own_id_and_a_run_id_of_the_users_stays(project):
    config = project.command("echo $RUN_ID {run_id}", 'sweep."params.x" = [1, 2]')
    project.run("submit", config, "--local", env={"RUN_ID": "mine"})
    points = sorted(project.dir.glob("runs/job/sweep_1/run_*"))
    assert [rank_log(point).split() for point in points] == [["mine", run_id(point)] for point in points]
    assert len({run_id(point) for point in points}) == 2


def test_the_job_of_a_deleted_run_ends_and_writes_nothing_into_the_next(lab):
    folder = lab.submit(lab.toy(), "checkpoint.every=2")
    wait_for_steps(folder, attempt=0, count=5)
    old_job = lab.job_of(folder)
    # Suspended, the old job cannot notice before the new run has taken its place.
    lab.call("scontrol", "suspend", old_job)
    wait_until(lambda: lab.call("ps", "-o", "s=", "-p", lab.ranks(folder)[0]).stdout.strip() == "T", "it is")
    shutil.rmtree(lab.dir / "runs")
    assert lab.submit(lab.toy(), 'slurm.sbatch_args=["--hold"]') == folder
    before = sorted(folder.rglob("*"))
    lab.call("scontrol", "resume", old_job)
    lab.wait_for_state(old_job, "FAILED")
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("sweep", ["", 'sweep."params.x" = [1]'], ids=["run", "sweep"])
def test_a_job_that_waited_while_its_run_was_deleted_leaves_the_next_alone(lab, sweep):
    config = lab.command(
        "true", f'slurm.sbatch_args = ["--hold"]\nsetup.job = ["touch {{run_dir}}/set-up"]\n{sweep}'
    )
    lab.run("submit", config)
    old_job = lab.job_of(next(lab.dir.glob("runs/**/run_?")))
    shutil.rmtree(lab.dir / "runs")
    lab.run("submit", config)
    lab.call("scontrol", "release", old_job)
    lab.wait_for_state(old_job, "FAILED")
    (folder,) = lab.dir.glob("runs/**/run_?")
    assert not events(folder, "started") and not (folder / "set-up").exists()
    assert lab.status(folder)["state"] == "pending"


@pytest.mark.parametrize("kind", ["client", "held"])
def test_a_run_whose_folder_is_moved_ends_says_why_and_can_be_resumed(project, kind):
    config = project.toy() if kind == "client" else project.command(HOLD)
    process, folder = project.submit_in_background(config, "--local")
    wait_for_steps(folder, attempt=0, count=15) if kind == "client" else wait_for_ranks(folder, 1)
    moved = folder.rename(project.dir / "moved")
    assert "was moved or deleted" in project.finish(process, 1).stderr
    assert not folder.exists()
    assert project.why(moved, "cause", "state") == ("moved", "failed")
    for name in ("finish", "go"):
        (moved / name).touch()
    project.run("resume", moved, "--local")
    if kind == "client":
        check_result(moved)


def give_job_number(folder, job):
    """Makes the run's history name that job, as after Slurm has lost its state and given the number again."""
    for file in (folder / "events").glob("*.jsonl"):
        lines = [line | {"job_id": job} if line.get("job_id") else line for line in json_lines(file)]
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("stranger", ["wrapped", "a script of the same name", "another run"])
def test_another_job_with_the_runs_number_is_left_alone(lab, stranger):
    config = lab.command(HOLD)
    folder = lab.submit(config, 'slurm.sbatch_args=["--hold"]')
    lab.call("scancel", lab.job_of(folder))
    (lab.dir / "logs").mkdir()
    if stranger == "another run":
        job = lab.job_of(lab.submit(config))
    else:
        script = (
            ["--wrap=sleep 1000"]
            if stranger == "wrapped"
            else [lab.write("#!/bin/sh\nsleep 1000", "job.sbatch")]
        )
        job = lab.call("sbatch", "--parsable", "--job-name=job", "-o", "logs/job.log", *script).stdout.strip()
    lab.wait_for_state(job, "RUNNING")
    give_job_number(folder, job)
    assert lab.status(folder)["state"] == "failed"
    for command in ("stop", "cancel"):
        assert "already ended" in lab.run(command, folder).stderr
    (folder / "go").touch()
    lab.run("resume", folder, "slurm.sbatch_args=[]", "--wait")
    assert lab.state(job) == "RUNNING"


def test_after_slurm_has_lost_its_state_the_job_that_gets_the_number_is_left_alone(own_lab):
    folder = own_lab.submit(own_lab.command(HOLD), 'slurm.sbatch_args=["--hold"]')
    own_lab.operate("halt")
    for file in Path(f"/tmp/slurm-lab-{own_lab.cluster['LAB']}/state").glob("job_state*"):
        file.unlink()
    own_lab.operate("revive")
    job = own_lab.call("sbatch", "--parsable", "--hold", "--wrap=true").stdout.strip()
    assert job == own_lab.job_of(folder)
    assert "already ended" in own_lab.run("cancel", folder).stderr
    assert own_lab.state(job) == "PENDING"


def test_cancelling_a_copy_of_a_local_run_leaves_the_original_alone(project):
    process, folder = project.submit_in_background(project.command(HOLD), "--local")
    wait_for_ranks(folder, 1)
    assert "already ended" in project.run("cancel", shutil.copytree(folder, project.dir / "copy")).stderr
    (folder / "go").touch()
    project.finish(process)


def test_a_job_with_a_comment_of_the_users_is_still_the_runs(lab):
    folder = lab.submit(lab.command(HOLD), 'slurm.sbatch_args=["--comment=project 7|a"]')
    wait_for_ranks(folder, 1)
    assert lab.job_field(lab.job_of(folder), "%k") == "project 7|a"
    assert lab.status(folder)["state"] == "running"
    lab.run("cancel", folder)
    lab.wait_for_state(lab.job_of(folder), "CANCELLED")


def test_a_colon_in_the_runs_path_does_not_hide_the_client_or_the_snapshot(project):
    project.write("NAME = 'found'", "mine.py")
    (project.dir / "bin").mkdir()
    project.write("import mine, run_client; print(mine.NAME, mine.__file__)", "bin/train.py")
    config = project.command(["python", "bin/train.py"])
    folder = project.submit(config, "run.root=12:30", "run.snapshot=true", "--local")
    assert rank_log(folder).startswith("found") and rank_log(folder).endswith("/code/mine.py\n")
