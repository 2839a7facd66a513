"""Points that share a job or a machine: packed side by side, or in turns under a limit on queued jobs."""

import json
import os
import signal

import pytest
from support import (
    HOLD,
    RUN,
    TOY,
    check_result,
    events,
    order,
    rank_env,
    wait_for_ranks,
    wait_for_steps,
    wait_until,
)
from test_sweeps import configure, states, submit

# The lab has no accounting, so this stands in for a QOS with MaxSubmitJobs. on_site.py has a real one.
SUBMIT_LIMIT = r"""
for script; do case $script in --array=*) tasks=${script#*=} ;; esac; done
tasks=${tasks:-$(sed -n 's/^#SBATCH --array=\([^%]*\).*/\1/p' "$script")}
count=$(echo "${tasks:-0}" | tr , '\n' | awk -F- '{ n += (NF == 2 ? $2 - $1 : 0) + 1 } END { print n }')
[ $((count + $(squeue -h -r | wc -l))) -le 3 ] ||
  { echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1; }
exec "$REAL" "$@"
"""


def packed(lab, points, pack, *settings):
    more = "resources = {gpus_per_node = 1, cpus_per_rank = 4}\n"
    more += f"sweep = {{'params.x' = {list(range(points))}, pack = {pack}}}"
    folders, jobs = submit(lab, lab.toy(more=more), *settings)
    return folders, jobs


def finish_all(lab, folders):
    for folder in folders:
        (folder / "finish").touch()
    lab.run("wait", "job/sweep_1")
    for folder in folders:
        check_result(folder)


def allocations(folder):
    return {(event["job_id"], event["life"]) for event in events(folder, "started")}


def test_eight_points_on_two_gpus_survive_a_crash_and_a_preemption(lab):
    folders, jobs = packed(lab, 8, 4)
    assert jobs == [jobs[0]] * 4 + [jobs[4]] * 4
    for folder in folders:
        wait_for_steps(folder, attempt=0, count=15)
    assert lab.call("squeue", "-h", "-o", "%b").stdout.split() == ["gres:gpu:1"] * 2
    ports = [
        (event["master_addr"], event["master_port"]) for one in folders for event in events(one, "arrived")
    ]
    assert len(set(ports)) == 8

    order(folders[1], 0, "1 / 0")
    wait_for_steps(folders[1], attempt=1)
    assert [len(events(folder, "started")) for folder in folders] == [1, 2, 1, 1, 1, 1, 1, 1]
    lab.preempt()
    for folder in folders:
        wait_for_steps(folder, attempt=2 if folder == folders[1] else 1)
    assert lab.call("squeue", "-h", "-o", "%b").stdout.split() == ["gres:gpu:1"] * 2
    finish_all(lab, folders)
    for folder, job in zip(folders, jobs, strict=True):
        assert allocations(folder) == {(job, 0), (job, 1)}
        assert lab.why(folder, "cause") == ("preempted",)
        assert folder == folders[1] or lab.status(folder)["lost_steps"] == 0


@pytest.mark.train
def test_packed_points_of_run_train_end_with_the_weights_that_they_get_alone(lab):
    config = lab.gpt("sweep.'optimizer.lr' = [1e-3, 3e-3]\nresources.cpus_per_rank = 2\n")
    together, _ = submit(lab, config, "sweep.pack=2", "--wait")
    alone, _ = submit(lab, config, "resources.cpus_per_rank=1", "--wait")
    weights = [(folder / "checkpoints/last/model.safetensors").read_bytes() for folder in together + alone]
    assert weights[:2] == weights[2:] and weights[0] != weights[1]


def test_each_packed_point_gets_its_share_of_the_cpus_and_gpus(lab):
    more = "resources = {gpus_per_node = 2, ranks_per_node = 1, cpus_per_rank = 2}\n"
    more += "sweep = {'params.x' = [0, 1], pack = 2}"
    folders, _ = submit(lab, lab.command(["env"], more), "--wait")
    seen = [rank_env(folder, 0) for folder in folders]
    assert [(env["OMP_NUM_THREADS"], env["CUDA_VISIBLE_DEVICES"]) for env in seen] == [
        ("1", "0,1"),
        ("1", "1,0"),
    ]
    assert not {"RUN_SLOT", "RUN_SHARED_JOB"} & set(seen[0])


def test_a_packed_point_is_stopped_resumed_and_removed_alone(lab):
    folders, jobs = packed(lab, 3, 3)
    for folder in folders:
        wait_for_steps(folder, attempt=0)
    lab.run("stop", folders[0])
    lab.run("cancel", folders[1])
    assert states(lab) == ["stopped", "cancelled", "running"]
    assert lab.status(folders[0])["checkpoint_step"] == lab.status(folders[0])["step"]
    lab.run("resume", folders[1])
    lab.run("rm", folders[0])
    lab.call("scontrol", "requeue", jobs[0])
    for folder in folders[1:]:
        wait_for_steps(folder, attempt=1)
    finish_all(lab, folders[1:])
    assert [len(events(folder, "started")) for folder in folders[1:]] == [2, 2]
    assert lab.job_of(folders[1]) != jobs[1]


def test_scancel_ends_a_shared_job_for_good_and_resume_packs_again(lab):
    folders, jobs = packed(lab, 2, 2)
    for folder in folders:
        wait_for_steps(folder, attempt=0)
    lab.call("scancel", jobs[0])
    lab.run("wait", status=1)
    lab.wait_for_state(jobs[0], "CANCELLED")
    assert states(lab) == ["cancelled"] * 2
    assert len({row["job_id"] for row in lab.rows("resume")}) == 1
    finish_all(lab, folders)


def test_a_shared_job_that_may_not_be_requeued_is_followed_by_another(lab):
    folders, jobs = packed(lab, 2, 2, 'slurm.sbatch_args=["--no-requeue"]')
    for folder in folders:
        wait_for_steps(folder, attempt=0)
    lab.call("scancel", "-s", "USR1", jobs[0])
    for folder in folders:
        wait_for_steps(folder, attempt=1)
    assert lab.job_of(folders[0]) == lab.job_of(folders[1]) != jobs[0]
    lab.run("stop", "job")
    assert states(lab) == ["stopped"] * 2


@pytest.mark.parametrize(
    "command", ["true", f"exec {' '.join(TOY)} client --steps=3"], ids=["plain", "resumable"]
)
def test_a_sweep_past_the_submit_limit_runs_to_its_end(lab, command):
    """A program that cannot resume needs the whole time limit, and so an allocation of its own."""
    config = lab.command(
        f"echo {{params.x}}; {command}", "sweep.'params.x' = [0, 1, 2, 3, 4]\nresources.time = '1h'"
    )
    env = lab.wrap("sbatch", SUBMIT_LIMIT)
    assert "has room for only 3" in lab.run("doctor", config, env=env).stdout
    folders, jobs = submit(lab, config, "--wait", env=env)
    assert states(lab) == ["completed"] * 5
    assert len(set(jobs)) == 2
    assert len(set().union(*map(allocations, folders))) == (5 if command == "true" else 2)


def test_a_point_that_waits_for_its_turn_can_be_stopped_and_resumed(lab):
    config = lab.command(f"echo {{params.x}}; {HOLD}", "sweep.'params.x' = [0, 1, 2, 3, 4, 5]")
    folders, _ = submit(lab, config, env=lab.wrap("sbatch", SUBMIT_LIMIT))
    for folder in folders[:2]:
        wait_for_ranks(folder, 1)
    assert lab.status(folders[2])["explanation"] == "it waits for other points of its job"
    assert "still queued" in lab.run("resume", folders[2], status=1).stderr
    lab.run("stop", folders[2])
    (folders[2] / "go").touch()
    lab.run("resume", folders[2], "--wait")
    lab.run("cancel", "job/sweep_1")
    assert states(lab) == ["cancelled", "cancelled", "completed", "cancelled", "cancelled", "cancelled"]
    wait_until(lambda: not lab.call("squeue", "-h").stdout, "its jobs have ended")


def test_packing_works_on_a_cluster_without_job_arrays(own_lab):
    configure(own_lab, "MaxArraySize=0")
    _, jobs = submit(
        own_lab, own_lab.command("echo {params.x}", "sweep = {'params.x' = [0, 1, 2], pack = 2}"), "--wait"
    )
    assert jobs[0] == jobs[1] != jobs[2]


def test_a_local_sweep_runs_max_parallel_points_at_once(project):
    config = project.command(
        f"echo point {{params.x}}; {HOLD}", "slurm.max_parallel = 2\nsweep.'params.x' = [0, 1, 2, 3]"
    )
    process, first = project.submit_in_background(config, "--local")
    folders = [first.with_name(f"run_{number}") for number in range(4)]
    for folder in folders[:2]:
        wait_for_ranks(folder, 1)
    assert states(project) == ["running", "running", "pending", "pending"]
    (folders[1] / "go").touch()
    wait_for_ranks(folders[2], 1)
    os.kill(process.pid, signal.SIGINT)
    assert "run_2| point 2" in project.finish(process, 130).stderr
    assert states(project) == ["stopped", "completed", "stopped", "stopped"]
    project.wait_for_no_processes()


def test_points_spread_over_the_nodes_of_an_allocation(lab):
    config = lab.command(
        f"hostname; : {{params.x}}; {HOLD}", "slurm.max_parallel = 2\nsweep.'params.x' = [0, 1]"
    )
    process = lab.start("salloc", "-N2", RUN, "submit", config, "--here", "--json")
    folders = [lab.dir / json.loads(process.stdout.readline())["run_dir"] for _ in range(2)]
    for folder in folders:
        wait_for_ranks(folder, 1)
    for folder in folders:
        (folder / "go").touch()
    lab.finish(process)
    assert [(folder / "logs/rank-0.log").read_text() for folder in folders] == ["gpu01\n", "gpu02\n"]
