"""Preemption, time limits, stops and cancels, on a real Slurm cluster."""

import json
import os
import signal
import sys

import pytest
from support import (
    HOLD,
    OWN_FILES,
    RUN,
    TOY,
    events,
    process_stat,
    wait_for_ranks,
    wait_for_steps,
    wait_until,
)

TWO_BY_TWO = "resources = {nodes = 2, ranks_per_node = 2}"


def start(lab, *settings, more=""):
    folder = lab.submit(lab.toy(more=f"{TWO_BY_TWO}\n{more}"), "checkpoint.every=0", *settings)
    wait_for_steps(folder, attempt=0, count=3)
    return folder


def check_nothing_lost(lab, folder, cause, attempts=2):
    wait_for_steps(folder, attempts - 1)
    status = lab.complete(folder)
    assert (status["state"], status["attempts"], status["lost_steps"]) == ("completed", attempts, 0)
    steps = [json.loads(line)["step"] for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert steps == list(range(1, status["step"] + 1))
    assert lab.why(folder, "cause") == (cause,)
    assert os.listdir(folder.parent) == [folder.name]


@pytest.mark.parametrize("grace", [20, 0])
@pytest.mark.parametrize("mode", ["REQUEUE", "CANCEL"])
def test_a_preempted_run_loses_no_step(own_lab, grace, mode):
    own_lab.call("scontrol", "update", "PartitionName=train", f"GraceTime={grace}", f"PreemptMode={mode}")
    folder = start(own_lab)
    own_lab.preempt()
    check_nothing_lost(own_lab, folder, "preempted")


@pytest.mark.release
def test_a_short_time_limit_leaves_time_to_train_and_an_extension_counts(lab):
    extended = start(lab, "resources.time=1m", "run.name=extended")
    lab.call("scontrol", "update", f"JobId={lab.job_of(extended)}", "TimeLimit=30")
    folder = start(lab, "resources.time=1m")
    wait_for_steps(folder, attempt=1)
    assert events(folder, "checkpoint")[0]["step"] > 100
    (extended / "finish").touch()
    check_nothing_lost(lab, folder, "time_limit")
    assert lab.status(extended)["attempts"] == 1
    first, second = (event["end_time"] for event in events(extended, "time_limit"))
    assert second - first == 29 * 60
    assert events(extended, "alive")


@pytest.mark.release
def test_a_time_limit_that_comes_unannounced_is_told_from_a_cancel(lab):
    folder = start(lab)
    lab.call("scontrol", "update", f"JobId={lab.job_of(folder)}", "EndTime=now+1")
    check_nothing_lost(lab, folder, "time_limit")


def test_stop_then_resume_loses_no_step(lab):
    folder = start(lab)
    assert "is stopped; its newest checkpoint is checkpoints/step-" in lab.run("stop", folder).stderr
    status = lab.status(folder)
    assert (status["state"], status["checkpoint_step"]) == ("stopped", status["step"])
    lab.run("wait", folder, status=1)
    lab.run("resume", folder)
    check_nothing_lost(lab, folder, "stopped")


@pytest.mark.parametrize("how", [["-s", "USR1"], ["-s", "USR2", "--batch"]], ids=["USR1", "B:USR2"])
def test_slurms_warning_checkpoints_and_requeues(lab, how):
    folder = start(lab)
    lab.call("scancel", *how, lab.job_of(folder))
    check_nothing_lost(lab, folder, "time_limit")


def test_a_warning_does_not_stop_a_program_that_cannot_resume(lab):
    process, folder = lab.submit_in_background(
        lab.command(f"trap 'touch $RUN_DIR/warned' USR1; {HOLD}", TWO_BY_TWO), "--wait"
    )
    wait_for_ranks(folder, 4)
    lab.call("scancel", "-s", "USR1", lab.job_of(folder))
    wait_until((folder / "warned").exists, "the program has the warning")
    (folder / "go").touch()
    lab.finish(process)


def test_a_requeue_from_outside_loses_no_step(lab):
    folder = start(lab, "recovery.restart=true")
    lab.call("scontrol", "requeue", lab.job_of(folder))
    check_nothing_lost(lab, folder, "requeued")


def test_where_requeueing_is_forbidden_a_job_follows(lab):
    folder = start(lab, more='slurm.sbatch_args = ["--no-requeue"]')
    first = lab.job_of(folder)
    waiting = lab.start(RUN, "wait", folder)
    lab.preempt()
    check_nothing_lost(lab, folder, "preempted")
    lab.finish(waiting)
    assert lab.status(folder)["job_id"] == lab.job_of(folder) != first


@pytest.mark.parametrize("how", ["scancel", "scancel -s TERM", "run cancel"])
def test_a_cancel_is_never_undone(lab, how):
    folder = start(lab, more='notify.command = "echo $RUN_STATE >>{run_dir}/told"')
    job = lab.job_of(folder)
    lab.call(*how.replace("run", str(RUN)).split(), job)
    wait_until(lambda: lab.state(job) in ("CANCELLED", "FAILED"), "the job has ended")
    state = "stopped" if "TERM" in how else "cancelled"
    assert (lab.status(folder)["state"], lab.status(folder)["attempts"]) == (state, 1)
    assert (folder / "told").read_text() == f"{state}\n"
    assert lab.call("squeue", "-h").stdout == ""
    lab.wait_for_no_processes()


SLOW_TO_SAVE = (
    "trap 'touch $RUN_DIR/saving; until [ -e $RUN_DIR/saved ]; do sleep 0.05; done; exit' TERM; " + HOLD
)


def test_a_cancel_during_a_preemption_is_not_undone(lab):
    folder = lab.submit(lab.command(SLOW_TO_SAVE, TWO_BY_TWO), "recovery.restart=true")
    wait_for_ranks(folder, 4)
    lab.preempt()
    preempted = wait_until(lambda: events(folder, "stopping"), "the preemption is seen")[0]
    assert preempted["cause"] == "preempted"
    lab.call("scancel", lab.job_of(folder))
    (folder / "saved").touch()
    lab.wait_for_state(lab.job_of(folder), "CANCELLED")
    wait_until(lambda: not lab.call("squeue", "-h").stdout, "the queue is empty")
    assert lab.status(folder)["state"] == "cancelled"


@pytest.mark.parametrize(("command", "state"), [("stop", "stopped"), ("cancel", "cancelled")])
def test_a_queued_run_is_taken_out_of_the_queue(lab, command, state):
    more = 'slurm.sbatch_args = ["--hold"]\nnotify.command = "echo $RUN_STATE >>{run_dir}/told"'
    folder = lab.submit(lab.toy(more=more))
    assert (lab.status(folder)["state"], lab.status(folder)["reason"]) == ("pending", "JobHeldUser")
    lab.run(command, folder)
    assert "already ended" in lab.run(command, folder).stderr
    assert (lab.status(folder)["state"], lab.state(lab.job_of(folder))) == (state, "CANCELLED")
    assert (folder / "told").read_text() == f"{state}\n"


def test_a_stop_does_not_wait_for_setup_job(lab):
    folder = lab.submit(lab.toy(more='setup.job = ["touch {run_dir}/waiting; sleep 1000"]'))
    wait_until((folder / "waiting").exists, "the line runs")
    lab.run("stop", folder)
    assert lab.status(folder)["state"] == "stopped"


def test_a_program_that_cannot_resume_is_not_requeued(lab):
    process, folder = lab.submit_in_background(lab.command(HOLD, TWO_BY_TWO), "--wait")
    wait_for_ranks(folder, 4)
    lab.preempt()
    assert "would begin at its first step" in lab.finish(process, 1).stderr
    wait_until(lambda: not lab.call("squeue", "-h").stdout, "the queue is empty")
    assert (lab.status(folder)["attempts"], *lab.why(folder, "cause", "state")) == (1, "preempted", "failed")


LOADER = """
import os, signal, sys, time
from pathlib import Path
home, rank = Path(os.environ["RUN_DIR"]), os.environ["RANK"]
if not (loader := os.fork()):
    signal.pause()
def save(*_):
    time.sleep(0.5)  # for a signal that was sent to the loader too to have killed it
    alive = os.waitpid(loader, os.WNOHANG) == (0, 0)
    (home / f"saved-{rank}").write_text(str(alive))
    os.kill(loader, signal.SIGKILL)
    sys.exit(0)
signal.signal(signal.SIGUSR2, save)
(home / f"up-{rank}").write_text(str(os.getpid()))
signal.pause()
"""


@pytest.mark.parametrize("how", ["preempt", "scancel"])
def test_the_stop_signal_reaches_the_program_and_spares_its_shell_and_loaders(lab, how):
    lab.write(LOADER, "train.py")
    config = lab.command(f"env {sys.executable} train.py | cat; touch $RUN_DIR/shell-$RANK", TWO_BY_TWO)
    folder = lab.submit(config, "recovery.stop_signal=USR2")
    wait_for_ranks(folder, 4)
    lab.preempt() if how == "preempt" else lab.call("scancel", lab.job_of(folder))
    lab.run("wait", folder, status=1)
    assert [(folder / f"saved-{rank}").read_text() for rank in range(4)] == ["True"] * 4
    assert len(list(folder.glob("shell-*"))) == 4
    assert events(folder, "ended")[0]["outcome"] == "interrupted"  # though every rank exited with 0


def test_a_program_with_its_own_files_is_preempted_and_goes_on(lab):
    folder = lab.submit(lab.toy("files", TWO_BY_TWO), *OWN_FILES)
    wait_until(lambda: list(folder.glob("ckpt/*")), "there is a checkpoint")
    lab.preempt()
    saved = wait_until(lambda: events(folder, "resumed_file"), "the run is back")[0]
    assert lab.complete(folder)["attempts"] == 2
    assert not saved["fell_back"]
    assert f"starts after step {saved['path'][10:-4]}\n" in (folder / "logs/rank-3.log").read_text()


def test_ranks_with_no_slurm_commands_stop_and_requeue(lab):
    folder = start(lab, 'launch.wrapper=["env", "PATH=/nowhere"]')
    lab.preempt()
    check_nothing_lost(lab, folder, "preempted")


def test_a_task_of_an_array_is_requeued_and_stopped_alone(lab):
    """The last task of an array has the array's own number as its SLURM_JOB_ID."""
    folder = lab.submit(lab.toy(more=TWO_BY_TWO), 'slurm.sbatch_args=["--hold"]')
    lab.call("scancel", lab.job_of(folder))
    script = (folder / "job.sbatch").read_text().replace("#SBATCH --hold\n", "")
    script = script.replace("_run_dir=", '[ "$SLURM_ARRAY_TASK_ID" = 1 ] || exec sleep 1000\n_run_dir=', 1)
    array = lab.call("sbatch", "--parsable", "--array=0-1", lab.write(script, "array.sbatch")).stdout.strip()
    wait_for_steps(folder, attempt=0)
    assert (lab.status(folder)["job_id"], lab.job_field(f"{array}_1", "%A")) == (f"{array}_1", array)
    lab.call("scancel", "-s", "USR1", f"{array}_1")
    wait_for_steps(folder, attempt=1)
    lab.run("stop", folder)
    assert lab.state(f"{array}_0") == "RUNNING"
    assert "Restarts=0" in lab.call("scontrol", "show", "job", f"{array}_0").stdout
    assert lab.status(folder)["state"] == "stopped"


def test_a_worker_under_plain_srun_stops_together_too(lab):
    step = lab.start("srun", "-N2", "--ntasks-per-node=2", RUN, "worker", lab.toy())
    folder = lab.dir / "runs/job/run_1"
    wait_for_steps(folder, attempt=0, count=3)
    lab.run("stop", folder)
    lab.finish(step, 130)
    status = lab.status(folder)
    assert (status["state"], status["checkpoint_step"], status["lost_steps"]) == (
        "stopped",
        status["step"],
        0,
    )


def test_a_suspended_job_neither_trains_nor_seems_to_hang(lab):
    folder = start(lab, "recovery.hang_timeout=3s", "recovery.heartbeat_timeout=3s")
    lab.call("scontrol", "suspend", lab.job_of(folder))
    wait_until(
        lambda: {process_stat(pid).state for pid in lab.ranks(folder).values()} == {"T"},
        "the ranks are stopped",
    )
    # A run that lasts longer than both time-outs.
    lab.submit(lab.command([*TOY, "client", "--steps=8", "--pause=0.5"]), "run.name=other", "--local")
    lab.call("scontrol", "resume", lab.job_of(folder))
    assert lab.complete(folder)["attempts"] == 1


def test_a_term_for_one_node_is_a_fault_and_no_stop(lab):
    folder = start(lab)
    os.kill(process_stat(lab.ranks(folder)[3]).parent, signal.SIGTERM)
    check_nothing_lost(lab, folder, "signal")
