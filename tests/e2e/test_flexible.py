"""Jobs that take fewer nodes or less time, and go on after a loss."""

import re
import shutil
import sys

import pytest
from support import (
    HOLD,
    REPO,
    TOY,
    events,
    losses,
    metrics,
    rank_env,
    wait_for_ranks,
    wait_for_steps,
    wait_until,
)

QUICK = "recovery.heartbeat_timeout=4s"


def hold_nodes(lab, count):
    job = lab.call(
        "sbatch", "--parsable", f"-N{count}", "--exclusive", "-t10", "-o/dev/null", "--wrap=sleep 600"
    )
    lab.wait_for_state(job.stdout.strip(), "RUNNING")
    return job.stdout.strip()


def sizes(folder):
    return [event["workers"] for event in events(folder, "arrived")]


def allocations(folder):
    return len({(event["job_id"], event["life"]) for event in events(folder, "started")})


@pytest.mark.train
def test_run_train_loses_one_of_four_nodes_and_goes_on_in_the_same_allocation(own_lab):
    lab = own_lab
    settings = [lab.gpt("resources = {nodes = 4, min_nodes = 2}\ncheckpoint.every = 10\n"), "train.steps=200"]
    undisturbed = lab.submit(*settings, "--wait")
    lab.drain()
    folder = lab.submit(*settings, QUICK)
    wait_for_steps(folder, attempt=0, count=25)
    lab.operate("crash", "gpu03")
    lab.run("wait", folder)
    assert (sizes(undisturbed), sizes(folder), allocations(folder)) == ([4], [4, 3], 1)
    assert lab.why(folder, "cause", "host") == ("node_lost", "gpu03")
    assert lab.status(folder)["fewer_nodes"] == 3
    assert losses(folder) == pytest.approx(losses(undisturbed), abs=1e-3)
    assert metrics(folder)[-1]["val_loss"] == pytest.approx(metrics(undisturbed)[-1]["val_loss"], abs=1e-3)
    assert "each of 4 samples on a rank, accumulation 2" in (folder / "logs/rank-0.log").read_text()


@pytest.mark.train
@pytest.mark.parametrize("divides", [False, True], ids=["per-rank", "divided"])
def test_the_loop_keeps_its_global_batch_and_order_on_fewer_nodes(lab, divides):
    shutil.copy(REPO / "tests/e2e/scripts/counts_samples.py", lab.dir)
    more = "resources = {nodes = 3, min_nodes = 2}\ncheckpoint.every = 1\n" + (
        "train.batch_size = 12" * divides
    )
    config = lab.command([sys.executable, "counts_samples.py", *["--divide"] * divides], more)
    whole = lab.submit(config, "--wait")
    lab.drain()
    other = hold_nodes(lab, 2)
    (lab.dir / "hold-5").touch()
    folder = lab.submit(config)
    wait_until((folder / "held").exists, "it is in the middle of an epoch")
    lab.call("scancel", other)
    lab.call("scancel", "-s", "USR1", lab.job_of(folder))
    wait_until(lambda: events(folder, "stopping"), "it is told to stop")
    (lab.dir / "hold-5").unlink()
    lab.run("wait", folder)
    assert (sizes(whole), sizes(folder)) == ([3], [2, 3])
    seen = [{file.name: file.read_text() for file in one.glob("samples-*")} for one in (whole, folder)]
    assert seen[0] == seen[1] and len(seen[0]) == 16
    assert "may be repeated" not in (folder / "logs/rank-0.log").read_text()


def test_a_job_takes_the_free_nodes_that_can_share_its_batch(lab):
    config = lab.command(
        f"env; echo NODES={{resources.nodes}}; {HOLD}",
        "resources = {nodes = 4, min_nodes = 1, cpus_per_rank = 2}",
    )
    assert "its global batch shrinks" in lab.run("submit", config, "--dry-run").stderr
    hold_nodes(lab, 1)
    folder = lab.submit(config, "train.batch_size=8")
    wait_for_ranks(folder, 2)
    env = rank_env(folder, 0)
    names = ["WORLD_SIZE", "NODES", "RUN_FULL_WORLD_SIZE", "RUN_GLOBAL_BATCH_SIZE", "OMP_NUM_THREADS"]
    assert [env[name] for name in names] == ["2", "2", "4", "8", "2"]
    assert lab.job_field(lab.job_of(folder), "%D") == "3"


def test_a_job_fills_a_gap_and_then_asks_for_its_whole_time_again(own_lab):
    lab = own_lab
    other = hold_nodes(lab, 2)
    waiting = lab.call("sbatch", "--parsable", "-N4", "--exclusive", "-t5", "-o/dev/null", "--wrap=true")
    config = lab.command([*TOY, "client"], "resources = {time = '1h', min_time = '3m'}")
    report = lab.run("doctor", config, "resources.nodes=4", "resources.min_nodes=2").stdout
    starts = dict(re.findall(r"(\d nodes for \w+): (\S+)", report))
    assert list(starts) == ["4 nodes for 1h", "4 nodes for 3m", "2 nodes for 1h", "2 nodes for 3m"]
    assert starts["2 nodes for 3m"] < starts["4 nodes for 1h"]

    folder = lab.submit(config)
    wait_for_steps(folder, attempt=0)
    first = lab.job_of(folder)
    assert lab.state(waiting.stdout.strip()) == "PENDING"
    assert re.fullmatch(r"\d:00", lab.job_field(first, "%l"))
    lab.call("scancel", other, waiting.stdout.strip())
    # The next job is held back, since backfill could shorten it too.
    lab.call("scontrol", "update", "PartitionName=train", "State=DOWN")
    lab.call("scancel", "-s", "USR1", first)
    wait_until(lambda: lab.job_of(folder) not in (first, None), "another job follows")
    assert lab.job_field(lab.job_of(folder), "%l") == "1:00:00"
    lab.call("scontrol", "update", "PartitionName=train", "State=UP")
    wait_for_steps(folder, attempt=1)
    assert lab.complete(folder)["lost_steps"] == 0
