"""The calls to Slurm's controller, through libslurm alone and through its commands alone."""

import pytest
from support import BUILD, wait_until


@pytest.fixture(params=[["PATH=/nowhere"], ["RUN_LIBSLURM=none"]], ids=["libslurm", "commands"])
def controller(request, lab):
    return lambda *args, status=0: lab.call(
        "env", *request.param, BUILD / "tests/controller", *args, status=status
    )


def start_job(lab, *options, on_term="exit"):
    step = f"trap '{on_term}' TERM; touch up; while true; do sleep 0.05; done"
    job = lab.call("sbatch", "--parsable", *options, "--wrap", f'srun sh -c "{step}"').stdout.strip()
    wait_until((lab.dir / "up").exists, "the step runs")
    return job


def test_the_end_time_follows_an_extension(lab, controller):
    job = start_job(lab, "--time=10")
    start = int(lab.call("squeue", "-h", "-j", job, "-o", "%S", env={"SLURM_TIME_FORMAT": "%s"}).stdout)
    assert int(controller("end-time", job).stdout) == start + 600
    lab.call("scontrol", "update", f"JobId={job}", "TimeLimit=20")
    assert int(controller("end-time", job).stdout) == start + 1200


def test_a_signal_reaches_the_step_and_a_cancel_ends_the_job(lab, controller):
    job = start_job(lab, on_term="trap - TERM; touch got-term")
    controller("term", job)
    wait_until((lab.dir / "got-term").exists, "the step has the signal")
    assert lab.state(job) == "RUNNING"
    controller("cancel", job)
    lab.wait_for_state(job, "CANCELLED")


def test_a_requeue_puts_the_job_back(lab, controller):
    job = start_job(lab)
    controller("requeue", job)
    assert "Restarts=1" in lab.call("scontrol", "show", "job", job).stdout


def test_an_unknown_job_is_an_error(controller):
    assert "error:" in controller("requeue", "999999", status=1).stderr
