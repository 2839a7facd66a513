"""What keeps allocated time from being wasted, warm starts aside, and the account of where it went."""

import json
import os
import signal
from pathlib import Path

import pytest
from support import OWN_FILES, events, order, rank_log, wait_for_steps, wait_until

TWO_RANKS = "resources.ranks_per_node=2"

# Each rank keeps a file open until its worker must have seen it.
LARGE_FILES = """
if not run_client.latest_checkpoint():
    with run_client.checkpoint(1) as folder, open(folder / f"part-{3 - rank}", "wb") as file:
        file.write(bytes(rank * 70 << 20))
        time.sleep(1.5)
read_by_worker = int(Path(f"/proc/{os.getppid()}/io").read_text().split()[1])
print((read_by_worker >> 20) // 10 * 10)
"""


def test_each_node_reads_what_its_rank_wrote_and_a_resume_is_shared_out(lab):
    folder = lab.submit(lab.python(LARGE_FILES, "resources.nodes = 4"), "--wait")
    assert [int(rank_log(folder, rank)) for rank in range(4)] == [0, 70, 140, 210]
    lab.run("resume", folder, "--wait", "recovery.max_restarts=1")
    assert sorted(int(rank_log(folder, rank).split()[-1]) for rank in range(4)) == [0, 70, 140, 210]


def test_a_finished_save_is_committed_though_its_reader_is_lost(lab):
    program = """
if attempt == 0:
    with run_client.checkpoint(1) as folder:
        if rank == 0:
            # The other worker has passed its rank's part on, and is frozen before it gets its share.
            while not (home / "go").exists(): time.sleep(0.01)
            for name in "ab": (folder / name).write_bytes(bytes(70 << 20))
        else:
            (home / "worker").write_text(str(os.getppid()))
print(run_client.latest_checkpoint().name)
"""
    folder = lab.submit(lab.python(program, "resources.nodes = 2"))
    worker = int(
        wait_until(lambda: (folder / "worker").exists() and (folder / "worker").read_text(), "it saves")
    )
    rank = lab.ranks(folder)[1]
    wait_until(
        lambda: "unix_stream" in Path(f"/proc/{rank}/wchan").read_text(), "rank 1 waits for the commit"
    )
    lab.call("sleep", "0.5")  # for its worker to pass that on
    os.kill(worker, signal.SIGSTOP)
    (folder / "go").touch()
    wait_until(lambda: list(folder.glob("checkpoints/.partial-*/b")), "rank 0 has written")
    lab.call("sleep", "1")  # for the coordinator to hand out the shares
    os.kill(worker, signal.SIGKILL)
    lab.run("wait", folder)
    assert rank_log(folder).split()[-1] == "step-00000001"


@pytest.mark.parametrize(("kind", "settings"), [("client", ()), ("files", OWN_FILES)])
def test_a_frozen_rank_is_replaced_long_before_the_time_out(project, kind, settings):
    _, folder = project.submit_in_background(project.toy(kind), TWO_RANKS, *settings, "--local")
    wait_until(lambda: project.status(folder)["checkpoint"], "it has saved")
    os.kill(project.ranks(folder)[1], signal.SIGSTOP)
    wait_until(lambda: len(events(folder, "began")) == 2, "it has restarted")
    project.complete(folder)
    assert project.why(folder, "cause", "rank") == ("hang", 1)
    assert "frozen by a signal: a rank has stayed stopped" in project.why(folder)["detail"]


def test_slow_work_is_left_alone(project):
    """It takes 400 steps' time, and longer than a frozen rank is given."""
    _, folder = project.submit_in_background(project.toy(), TWO_RANKS, "recovery.stop_timeout=2s", "--local")
    wait_for_steps(folder, 0, 20)
    order(folder, 1, "time.sleep(8); (home / 'validated').touch()")
    wait_until((folder / "validated").exists, "the slow work is done")
    assert project.complete(folder)["attempts"] == 1


def test_an_automatic_interval_follows_the_cost_of_a_save(project):
    program = """
run_client.latest_checkpoint()
saves = 0
for step in range(1, 10**9):
    time.sleep(0.01)
    if run_client.step(step).checkpoint or (attempt, step) == (0, 1):
        with run_client.checkpoint(step) as folder:
            (folder / "state").write_text(str(step))
            run_client.commit_after(lambda: time.sleep(0.2))
        if (saves := saves + 1) == 2: break
"""
    folder = project.submit(project.python(program, 'checkpoint.every = "Auto"'), "--local")
    first, second = events(folder, "checkpoint")
    assert first["pause"] < first["seconds"] and first["seconds"] >= 0.2
    # The cost is at least a tenth of the save's time, and the rule gives sqrt(2 * 0.02 * 600) for that.
    assert second["time"] - first["time"] >= 4.8


def test_a_save_that_does_not_fit_into_a_preemption_gets_a_warning(lab):
    program = """
with run_client.checkpoint(1) as folder:
    (folder / "state").touch()
    time.sleep(5.1)
while not (home / "finish").exists(): time.sleep(0.01)
"""
    env = lab.wrap("scontrol", '"$REAL" "$@" | sed "s/GraceTime=20/GraceTime=2/; s/= 10 sec/= 1 sec/"')
    folder = lab.submit(lab.python(program), env=env)
    log = folder / "logs/job.log"
    wait_until(
        lambda: log.exists() and "a preemption would leave this job only 3s" in log.read_text(), "it warns"
    )
    (folder / "finish").touch()
    lab.run("wait", folder)


def test_status_and_report_say_where_the_time_went(project):
    program = """
folder = run_client.latest_checkpoint()
time.sleep(0.5)
for step in range(11 if folder else 1, 21):
    time.sleep(0.05)
    run_client.step(step)
    if step == 10:
        with run_client.checkpoint(step) as folder:
            (folder / "state").touch()
            time.sleep(1)
if attempt == 0: time.sleep(1000)
"""
    folder = project.submit(project.python(program, 'recovery.hang_timeout = "6s"'), "--local")
    status = project.status(folder)
    parts = status["time"]
    for name, least in {"startup": 1, "saves": 1, "lost_steps": 0.4, "detection": 6, "kept": 0.8}.items():
        assert parts[name] >= least, parts
    assert sum(parts.values()) == pytest.approx(2 * parts["allocated"] + parts["queue"])
    assert status["kept_share"] == pytest.approx(parts["kept"] / parts["allocated"])
    assert "each fault was noticed in seconds" in status["advice"]
    (report,) = json.loads(project.run("report", folder, "--json").stdout)["runs"]
    assert report["time"] == pytest.approx(parts)
    assert f"{100 * status['kept_share']:.1f}% of " in project.run("status", folder).stdout
