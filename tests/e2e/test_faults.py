"""Ranks, nodes, the network and the controller fail, on a real Slurm cluster."""

import os
import signal
from pathlib import Path

import pytest
from support import (
    HOLD,
    RUN,
    TOY,
    events,
    json_lines,
    order,
    process_stat,
    wait_for_ranks,
    wait_for_steps,
    wait_until,
)

TWO_BY_TWO = "resources = {nodes = 2, ranks_per_node = 2}"
QUICK = "recovery.heartbeat_timeout=4s"


def start(lab, *settings, env=None):
    folder = lab.submit(lab.toy(more=TWO_BY_TWO), *settings, env=env)
    wait_for_steps(folder, attempt=0, count=15)
    return folder


def hosts_of(folder, attempt):
    lines = [line.split() for log in folder.glob("logs/rank-*") for line in log.read_text().splitlines()]
    return {words[3] for words in lines if words[:2] == ["attempt", str(attempt)]}


def check_recovered(lab, folder, cause, rank, host, requeues):
    """A new job counts as a requeue."""
    wait_for_steps(folder, attempt=1)
    status = lab.complete(folder)
    assert (status["state"], status["attempts"]) == ("completed", 2)
    assert status["lost_steps"] <= 10
    assert lab.why(folder, "cause", "rank", "host", "attempt") == (cause, rank, host, 0)
    assert len({(event["job_id"], event["life"]) for event in events(folder, "started")}) == 1 + requeues


@pytest.mark.parametrize("tasks", ["per-rank", "per-node"])
def test_a_rank_that_raises_is_named_and_not_those_that_die_of_it(lab, tasks):
    folder = start(lab, f"launch.tasks={tasks}")
    # As in a real program, its sockets close well before it is gone.
    order(folder, 3, "import atexit; atexit.register(time.sleep, 0.5); group.peers[0].close(); 1 / 0")
    check_recovered(lab, folder, "exit", 3, "gpu02", requeues=0)
    why = lab.why(folder)
    assert why["detail"] == "rank 3 on gpu02 exited with status 1: ZeroDivisionError: division by zero"
    assert why["step"] >= 15
    assert "Traceback" in why["log_tail"]
    assert list(lab.tmp.iterdir()) == []


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "signal"), (signal.SIGSTOP, "hang")], ids=["killed", "frozen"]
)
def test_a_rank_is_killed_or_frozen(lab, number, cause):
    folder = start(lab, "recovery.hang_timeout=4s")
    os.kill(lab.ranks(folder)[2], number)
    check_recovered(lab, folder, cause, 2, "gpu02", requeues=0)


def test_a_hung_rank_is_named_and_all_stacks_are_in_the_logs(lab):
    folder = start(lab, "recovery.hang_timeout=4s")
    order(folder, 1, "def read_next_batch(): time.sleep(1000)\nread_next_batch()")
    check_recovered(lab, folder, "hang", 1, "gpu01", requeues=0)
    assert "in read_next_batch" in lab.why(folder)["log_tail"]
    assert all("in gather" in (folder / f"logs/rank-{rank}.log").read_text() for rank in (0, 2, 3))


@pytest.mark.parametrize("spares", [0, 1])
@pytest.mark.parametrize("node", ["gpu01", "gpu02"])
def test_a_node_crashes(own_lab, node, spares):
    in_place = spares == 1 and node == "gpu02"
    folder = start(
        own_lab,
        QUICK,
        f"resources.spare_nodes={spares}",
        "resources.cpus_per_rank=2",
        "resources.gpus_per_node=2",
    )
    own_lab.operate("cut", node)  # first, so that no connection is closed in good order
    own_lab.operate("crash", node)
    # The run does not wait until Slurm has given the node up.
    wait_for_steps(folder, attempt=1)
    assert "down" not in own_lab.call("sinfo", "-h", "-n", node, "-o", "%T").stdout
    check_recovered(own_lab, folder, "node_lost", None, node, requeues=0 if in_place else 1)
    assert node not in hosts_of(folder, 1)


@pytest.mark.parametrize("node", ["gpu01", "gpu02"])
def test_a_job_with_a_dead_node_is_requeued_if_slurm_takes_no_new_job(own_lab, node):
    """Slurm 22.05 then starts the job again without GPUs, until it is requeued once more."""
    at_limit = own_lab.wrap(
        "sbatch", '[ -z "$IN_JOB" ] || { echo MaxSubmitJobs >&2; exit 1; }; exec $REAL "$@"'
    )
    settings = ["resources.gpus_per_node=2", "recovery.max_restarts=1", 'setup.job=["export IN_JOB=1"]']
    folder = start(own_lab, QUICK, *settings, env=at_limit)
    job = own_lab.job_of(folder)
    own_lab.operate("cut", node)
    own_lab.operate("crash", node)
    wait_until(
        lambda: own_lab.job_field(job, "%T %N") == f"COMPLETING {node}", "only the dead node holds the job"
    )
    own_lab.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=crashed")
    wait_until(
        lambda: any(line["attempt"] > 0 for line in json_lines(folder / "metrics.jsonl")), "it trains again"
    )
    assert own_lab.complete(folder)["lost_steps"] <= 10
    causes = sorted({fault["cause"] for fault in events(folder, "fault") + events(folder, "found_dead")})
    assert causes in (["node_lost"], ["allocation", "node_lost"])
    assert [event["life"] for event in events(folder, "started")] == list(range(len(causes) + 1))
    assert node not in hosts_of(folder, len(causes))


@pytest.mark.parametrize("node", ["gpu01", "gpu02"])
def test_a_node_that_is_cut_off_writes_nothing_more(own_lab, node):
    """The node keeps its file system. These ranks do not need each other, so nothing else stops them."""
    loop = """
import os, time, run_client
for step in range(1, 10**6):
    run_client.step(step); run_client.log(step); print(time.time()); time.sleep(0.02)
    if os.path.exists("finish"): break
"""
    config = own_lab.command([*TOY[:2], own_lab.write(loop, "train.py")], TWO_BY_TWO)
    folder = own_lab.submit(config, QUICK, "resources.spare_nodes=1")
    wait_for_steps(folder, attempt=0, count=3)
    old = [*own_lab.ranks(folder).values()]
    wait_until(
        lambda: all((folder / f"logs/rank-{rank}.log").read_text() for rank in range(4)), "all ranks run"
    )
    own_lab.operate("cut", node)
    wait_until(lambda: events(folder, "decided"), "the run has a verdict")
    if node == "gpu01":
        own_lab.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=cut")
    wait_until(lambda: len(events(folder, "started")) == 2, "the next attempt has begun")
    assert [pid for pid in old if process_stat(pid)] == []
    written = {path: path.read_bytes() for path in folder.glob("events/*-0.jsonl")}

    wait_for_steps(folder, attempt=1)
    own_lab.operate("mend", node)
    (own_lab.dir / "finish").touch()
    own_lab.run("wait", folder)
    own_lab.wait_for_no_processes()
    assert {path: path.read_bytes() for path in folder.glob("events/*-0.jsonl")} == written
    attempts = [line.rpartition(":")[2] for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert attempts == sorted(attempts)
    assert own_lab.status(folder)["attempts"] == 2
    assert own_lab.why(folder, "cause", "host") == ("node_lost", node)


def test_slurm_takes_the_supervisors_node_down_and_kills_the_workers(own_lab):
    folder = start(own_lab, QUICK, "resources.spare_nodes=1")
    own_lab.operate("cut", "gpu01")
    own_lab.operate("crash", "gpu01")
    own_lab.call("scontrol", "update", "NodeName=gpu01", "State=DOWN", "Reason=crashed")
    check_recovered(own_lab, folder, "node_lost", None, "gpu01", requeues=1)


def test_a_lone_node_crashes_and_slurm_requeues_with_no_warning(own_lab):
    folder = start(own_lab, "resources.nodes=1")
    own_lab.operate("crash", "gpu01")
    own_lab.call("scontrol", "update", "NodeName=gpu01", "State=DOWN", "Reason=crashed")
    check_recovered(own_lab, folder, "node_lost", None, "gpu01", requeues=1)
    assert events(folder, "resumed")[1]["step"] >= 10


def test_a_frozen_coordinator_is_lost_and_so_is_the_supervisor_later(own_lab):
    """After the first, the supervisor's node has no part in the step."""
    folder = start(own_lab, QUICK, "resources.spare_nodes=1")
    os.kill(process_stat(own_lab.ranks(folder)[0]).parent, signal.SIGSTOP)
    wait_for_steps(folder, attempt=1)
    assert hosts_of(folder, 1) == {"gpu02", "gpu03"}
    assert own_lab.why(folder, "cause", "host") == ("node_lost", "gpu01")
    own_lab.operate("crash", "gpu01")
    wait_until((folder / "events/rescue-1.jsonl").exists, "the coordinator stands in")
    own_lab.call("scontrol", "update", "NodeName=gpu01", "State=DOWN", "Reason=crashed")
    wait_for_steps(folder, attempt=2)
    own_lab.complete(folder)
    assert own_lab.why(folder, "cause", "host", "attempt") == ("node_lost", "gpu01", 1)
    last = max(line["step"] for line in json_lines(folder / "metrics.jsonl") if line["attempt"] == 1)
    assert events(folder, "resumed")[2]["step"] == last  # the ranks had time to save


def test_a_controller_restart_alone_is_no_fault(own_lab):
    folder = start(own_lab)
    own_lab.operate("halt")
    own_lab.operate("revive")
    assert own_lab.complete(folder)["attempts"] == 1
    assert own_lab.why(folder, "cause") == (None,)


@pytest.mark.parametrize("spares", [0, 1])
def test_a_node_that_fails_twice_is_left_out(lab, spares):
    command = f'[ "$(hostname)" != gpu02 ] || exit 7; exec {" ".join(TOY)} client --steps=20'
    folder = lab.submit(
        lab.command(command, TWO_BY_TWO), f"resources.spare_nodes={spares}", "recovery.restart=true"
    )
    assert lab.complete(folder)["attempts"] == 3
    assert [event["life"] for event in events(folder, "started")] == [0, 0, 1 - spares]
    assert "gpu02" not in hosts_of(folder, 2)


def test_a_node_is_kept_if_the_job_could_not_run_without_it(lab):
    command = (
        f'[ "$(hostname)-$((RUN_ATTEMPT < 2))" != gpu02-1 ] || exit 7; exec {" ".join(TOY)} client --steps=20'
    )
    folder = lab.submit(lab.command(command), "resources.nodes=4", "recovery.restart=true")
    lab.complete(folder)
    assert [event["life"] for event in events(folder, "started")] == [0, 0, 0]


def test_a_node_that_lacks_a_gpu_is_replaced_before_any_rank_starts(lab):
    prolog = lab.dir / lab.write(
        '#!/bin/sh\n[ "$(hostname)" != gpu02 ] || echo export CUDA_VISIBLE_DEVICES=0\n', "prolog"
    )
    prolog.chmod(0o755)
    config = lab.command(
        "echo attempt $RUN_ATTEMPT on $(hostname)",
        "resources = {nodes = 2, gpus_per_node = 2, spare_nodes = 1}",
    )
    folder = lab.submit(
        config, f'slurm.srun_args=["--task-prolog={prolog}"]', "launch.tasks=per-node", "--wait"
    )
    assert (hosts_of(folder, 0), hosts_of(folder, 1)) == (set(), {"gpu01", "gpu03"})
    assert lab.why(folder, "cause", "host") == ("setup", "gpu02")


def test_a_program_that_always_fails_stops_after_max_restarts(lab):
    config = lab.command([*TOY[:2], "-c", "import run_client; misspelt"], TWO_BY_TWO)
    process, folder = lab.submit_in_background(config, "recovery.max_restarts=2", "--wait")
    said = lab.finish(process, 1).stderr
    assert "NameError" in said
    assert "failed 3 times in a row with no new checkpoint" in said
    assert (lab.status(folder)["state"], lab.status(folder)["attempts"]) == ("failed", 3)
    assert {event["life"] for event in events(folder, "started")} == {
        0
    }  # no node is blamed for a typing error
    lab.wait_for_state(lab.job_of(folder), "FAILED")
    assert list(lab.tmp.iterdir()) == []


def test_a_program_that_cannot_resume_is_not_restarted(lab):
    process, folder = lab.submit_in_background(lab.command(HOLD, TWO_BY_TWO), "--wait")
    os.kill(wait_for_ranks(folder, 4)[1], signal.SIGKILL)
    assert "it is not restarted" in lab.finish(process, 1).stderr
    assert (lab.status(folder)["state"], lab.status(folder)["attempts"]) == ("failed", 1)


def test_a_node_is_set_up_once_for_all_attempts_of_an_allocation(lab):
    folder = start(
        lab, 'setup.node=["echo once", "touch {local_dir}/data"]', 'setup.rank=["test -e {local_dir}/data"]'
    )
    os.kill(lab.ranks(folder)[0], signal.SIGKILL)
    check_recovered(lab, folder, "signal", 0, "gpu01", requeues=0)
    assert [log.read_text() for log in folder.glob("logs/node-*")] == ["once\n"] * 2
    assert list(lab.tmp.iterdir()) == []


def test_two_runs_in_one_root_resume_their_own_checkpoints(lab):
    folders = [start(lab, f"resources.ranks_per_node={ranks}") for ranks in (1, 2)]
    for folder in folders:
        lab.run("stop", folder)
    for folder in folders:
        (folder / "finish").touch()
        lab.run("resume", folder, "--wait")
    for folder in folders:
        assert lab.complete(folder)["lost_steps"] == 0


def test_here_restarts_within_the_shells_allocation(lab):
    command = f"[ $RUN_ATTEMPT$RANK != 03 ] || exit 7; exec {' '.join(TOY)} client --steps=20"
    submit = [RUN, "submit", lab.command(command, TWO_BY_TWO), "recovery.restart=true", "--here"]
    folder = Path(lab.call("salloc", "-N2", "--ntasks-per-node=2", *submit).stdout.strip())
    assert lab.complete(folder)["attempts"] == 2


def test_no_rank_starts_if_a_node_cannot_write_to_the_run_folder(lab):
    folder = lab.submit(lab.command("touch {run_dir}/ran-$RUN_ATTEMPT"), "--local")
    task = f"[ $SLURM_PROCID = 0 ] || mount --bind -o ro {folder} {folder}; exec {RUN} worker {folder}"
    lab.call("srun", "-N2", "unshare", "--mount", "sh", "-c", task, status=1)
    assert "on gpu02: it cannot write to" in lab.why(folder)["detail"]
    assert not (folder / "ran-1").exists()
