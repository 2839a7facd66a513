"""Which failure is named as the cause, which node is blamed for it, and what a restart needs."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support import (
    HOSTILE,
    TOY,
    events,
    metrics,
    order,
    process_stat,
    wait_for_steps,
    wait_until,
    without_children,
)

TWO_NODES = "resources.nodes = 2"
NOTIFY = "notify.command=echo $RUN_STATE $RUN_REASON >{run_dir}/told"


def start(lab, *settings):
    folder = lab.submit(lab.toy(more=TWO_NODES), *settings)
    wait_for_steps(folder, attempt=0, count=15)
    return folder


def job_steps(folder):
    return [event["step"] for event in events(folder, "leading")]


def requeues(folder):
    return events(folder, "started")[-1]["life"]


def find_processes(project, *words):
    """The project's processes whose command lines have all the words."""

    def has_words(pid):
        return set(words) <= set(Path(f"/proc/{pid}/cmdline").read_text().split("\0"))

    return [pid for pid in project.processes() if process_stat(pid) and has_words(pid)]


def test_a_killed_rank_runs_again_while_the_controller_is_halted(own_lab):
    folder = start(own_lab)
    own_lab.operate("halt")
    os.kill(own_lab.ranks(folder)[1], signal.SIGKILL)
    wait_for_steps(folder, attempt=1, count=15)
    own_lab.operate("revive")
    assert own_lab.complete(folder)["attempts"] == 2
    assert job_steps(folder) == [0, 0]


def test_the_supervisor_stays_in_charge_while_a_new_job_step_waits_for_the_controller(own_lab):
    folder = start(own_lab, "resources.spare_nodes=1", "recovery.heartbeat_timeout=4s")
    own_lab.operate("halt")
    os.kill(process_stat(own_lab.ranks(folder)[1]).parent, signal.SIGKILL)
    wait_until(lambda: "does not answer" in (folder / "logs/job.log").read_text(), "the supervisor waits")
    own_lab.operate("revive")
    wait_until(lambda: metrics(folder)[-1]["attempt"] > 0, "it trains again")
    own_lab.complete(folder)
    assert (events(folder, "found_dead"), events(folder, "lost"), requeues(folder)) == ([], [], 0)


def test_a_program_that_cannot_start_twice_in_a_job_step_gets_a_new_one_at_no_cost(lab):
    command = f"mkdir {{run_dir}}/step-$SLURM_STEP_ID-$RANK && exec {' '.join(TOY)} client"
    folder = lab.submit(lab.command(command, TWO_NODES), "checkpoint.every=10", "recovery.max_restarts=1")
    for attempt in (0, 2):
        wait_for_steps(folder, attempt, count=15)
        os.kill(lab.ranks(folder)[attempt // 2], signal.SIGKILL)
    wait_for_steps(folder, attempt=3)
    assert lab.complete(folder)["attempts"] == 4
    assert job_steps(folder) == [0, 0, 1, 2]
    assert lab.why(folder, "passed_over") == ([],)


def test_an_exception_that_comes_twice_is_not_blamed_on_the_node(lab):
    folder = start(lab)
    for attempt in (1, 2):
        order(folder, 1, "raise RuntimeError('mat1 and mat2 shapes cannot be multiplied')")
        wait_for_steps(folder, attempt)
    lab.complete(folder)
    assert job_steps(folder) == [0, 0, 0]


def test_only_the_node_that_slurm_marks_down_is_left_out(own_lab):
    folder = start(own_lab, "resources.spare_nodes=1")
    own_lab.call("scontrol", "update", "NodeName=gpu02", "State=DOWN", "Reason=test")
    wait_for_steps(folder, attempt=1)
    own_lab.complete(folder)
    assert ({event["host"] for event in events(folder, "lost")}, requeues(folder)) == ({"gpu02"}, 0)
    assert own_lab.why(folder, "cause", "host") == ("node_lost", "gpu02")


def test_a_job_that_has_shrunk_is_not_kept_off_a_node_that_it_needs_after_a_requeue(own_lab):
    folder = start(own_lab, "resources.spare_nodes=2")
    own_lab.call("scontrol", "update", "NodeName=gpu02", "State=DOWN", "Reason=test")
    wait_for_steps(folder, attempt=1)
    own_lab.call("scontrol", "update", "NodeName=gpu02", "State=RESUME")
    own_lab.call("scancel", "--signal=USR1", own_lab.job_of(folder))
    wait_until(lambda: requeues(folder) == 1, "the job runs again")
    own_lab.complete(folder)


def test_slurm_is_not_left_to_choose_which_nodes_are_the_spares(lab):
    folder = start(lab, "resources.spare_nodes=2")
    assert find_processes(lab, "srun", "--attempt=0", "--nodelist=gpu[01-02]")
    lab.complete(folder)


def test_no_node_is_blamed_when_srun_is_killed(lab):
    folder = start(lab)
    (srun,) = without_children(find_processes(lab, "srun", "--attempt=0"))
    os.kill(srun, signal.SIGKILL)
    wait_for_steps(folder, attempt=1)
    lab.complete(folder)
    assert (events(folder, "lost"), requeues(folder)) == ([], 0)


def test_the_user_is_told_when_the_supervisor_is_killed(lab):
    folder = start(lab, NOTIFY)
    os.kill(events(folder, "started")[0]["pid"], signal.SIGKILL)
    lab.run("wait", folder, status=1)
    lab.wait_for_no_processes()
    assert (folder / "told").read_text().startswith("failed the supervisor on gpu01 was killed by SIGKILL")
    assert [fault["blame"] for fault in events(folder, "found_dead")] == ["none"]


def test_all_nodes_that_fail_to_arrive_are_left_out_at_once(lab):
    late = '[ "$SLURM_NODEID" = 0 ] || sleep 1000; exec "$@"'
    env = lab.wrap(
        "srun",
        f"""exec bash -c 'exec "$0" "${{@:2:$#-5}}" sh -c "$1" sh "${{@: -4}}"' "$REAL" '{late}' "$@" """,
    )
    settings = ["resources.nodes=3", "launch.timeout=3s", "recovery.max_restarts=0", "--wait"]
    folder = lab.submit(lab.toy(), *settings, status=1, env=env)
    assert [event["host"] for event in events(folder, "lost")] == ["gpu02", "gpu03"]


@pytest.mark.parametrize(
    ("code", "detail"),
    [
        ("import atexit; atexit.register(time.sleep, 5); group.peers[0].close(); 1 / 0", "ZeroDivisionError"),
        ("os._exit(0)", "exited with status 0 while other ranks still needed it"),
    ],
    ids=["slow-exit", "status-0"],
)
def test_the_rank_that_went_first_is_the_cause(project, code, detail):
    process, folder = project.submit_in_background(project.toy(), "resources.ranks_per_node=2", "--local")
    wait_for_steps(folder, attempt=0)
    order(folder, 1, code)
    wait_for_steps(folder, attempt=1)
    project.complete(folder)
    project.finish(process)
    assert project.why(folder, "rank") == (1,)
    assert detail in project.why(folder)["detail"]


@pytest.mark.parametrize(("ending", "attempts"), [("os.kill(os.getpid(), 9)", 2), ("return", 1)])
def test_a_stepping_child_is_missed_if_it_was_killed_and_its_parent_waits(project, ending, attempts):
    text = f"""
import multiprocessing
def train():
    run_client.step(1)
    if attempt == 0: {ending}
multiprocessing.get_context("fork").Process(target=train).start()
if attempt == 0: time.sleep({1000 if attempts == 2 else 4})"""
    folder = project.submit(project.python(text), "recovery.hang_timeout=2s", "--local")
    assert project.status(folder)["attempts"] == attempts


def test_a_usage_error_is_tried_only_twice(project):
    config = project.python("print('error: no such dataset', file=sys.stderr); sys.exit(2)")
    folder = project.submit(config, "--local", status=1)
    assert project.status(folder)["attempts"] == 2


def test_a_clean_preemption_is_shown_as_no_fault(lab):
    folder = start(lab)
    lab.preempt()
    wait_for_steps(folder, attempt=1)
    lab.complete(folder)
    shown = lab.run("status", folder).stdout
    assert "last stop" in shown and "last fault" not in shown
    assert "exit code 130" not in (folder / "logs/job.log").read_text()


def test_a_program_that_exits_early_does_not_show_as_whole(project):
    folder = project.submit(project.python("run_client.last_step(1000); run_client.step(60)"), "--local")
    assert project.status(folder)["progress"] == 0.06


def test_a_log_reaches_the_terminal_without_escape_bytes_or_endless_lines(project):
    text = f"print('x' * 2_000_000); print('next'); raise ValueError({json.dumps(HOSTILE)})"
    config = project.command([sys.executable, "-c", text])
    result = project.run("submit", config, "--local", status=1)
    folder = result.stdout.strip()
    assert len(project.why(folder)["log_tail"]) <= 8192
    for shown in (result.stderr, project.run("logs", folder).stdout):
        assert "x [... the rest of this line is only in the log file]\n" in shown and "next\n" in shown
        assert len(shown) < 400_000 and "\x1b" not in shown
    why = project.why(folder)
    assert "visible" in why["detail"] and "\x1b" not in why["detail"] + why["log_tail"]
