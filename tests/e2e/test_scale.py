"""What must not grow with the number of workers. These count, and time nothing."""

import json
import os
import sys

import pytest
from conftest import check_lab
from support import BUILD, REPO, RUN, events

WORKERS = 1024
GROUP = {"WORLD_SIZE": str(WORKERS), "MASTER_ADDR": "127.0.0.1", "RUN_KEY": "a key for the crowd"}


def start_coordinator(project, limit):
    config = project.command(["sleep", "1000"])
    env = {**GROUP, "MASTER_PORT": str(20000 + os.getpid() % 9000)}
    command = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", RUN, "worker", config]
    return project.start(*command, env={**env, "RANK": "0"}), env


def test_a_crowd_hears_each_thing_once_from_a_coordinator_that_raises_its_limit(project):
    coordinator, env = start_coordinator(project, "-Sn 256")
    crowd = project.call(BUILD / "tests/crowd", "job.toml", coordinator.pid, 0, env={**env, "RANK": "1"})
    folder = project.dir / project.finish(coordinator, 130).stdout.strip()
    assert [event["workers"] for event in events(folder, "arrived")] == [WORKERS]
    assert [event["step"] for event in events(folder, "checkpoint")] == [1]
    # Prepare, Start, Committed, Fence, Decision, Abort and Finish; and Latest, at most twice.
    assert json.loads(crowd.stdout)["messages_but_heartbeats"] <= 9 * WORKERS


def test_a_hard_limit_on_open_files_is_named(project):
    coordinator, _ = start_coordinator(project, "-n 256")
    said = project.finish(coordinator, 1).stderr
    assert "needs 1152 open files, but may have 256" in said and "ulimit -Hn" in said


def test_what_a_worker_prints_before_it_has_a_coordinator_is_the_cause(lab):
    limited = 'exec "$0" "${@:1:$#-4}" prlimit --nofile=120 "${@: -4}"'
    env = lab.wrap("srun", f"""exec bash -c '{limited}' "$REAL" "$@" """)
    config = lab.command("true", "resources.nodes = 2")
    why = lab.why(lab.submit(config, "recovery.max_restarts=0", "--wait", status=1, env=env))
    assert "needs 130 open files, but may have 120" in why["detail"]
    assert "slurmd" in why["hint"]


@pytest.mark.release
@pytest.mark.tooling("strace")
def test_calls_to_files_and_controller_grow_with_neither_ranks_nor_steps(project):
    check_lab()
    output = project.call(sys.executable, REPO / "tests/bench/calls.py", BUILD).stdout
    assert output.count("met: no more calls") == 2
