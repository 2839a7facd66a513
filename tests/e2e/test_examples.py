"""The programs in share/examples, unchanged, on two nodes with two ranks each."""

import contextlib
import csv
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import REPO, events, metrics, process_stat, wait_for_steps, wait_until

pytestmark = pytest.mark.release


def check(folder):
    result = json.loads((folder / "result.json").read_text())
    # Four ranks that share the data take 8 steps for an epoch; a rank on its own would take 32.
    assert (result["ranks"], result["steps"]) == (4, 80)
    assert result["weight"] == pytest.approx([2, -3, 0.5], abs=1e-3)


def copy_example(lab, name):
    shutil.copytree(REPO / "share/examples" / name, lab.dir, dirs_exist_ok=True)
    lab.env["PATH"] = f"{sys.prefix}/bin:{lab.env['PATH']}"
    return [f"{name}.toml", "env.CUDA_VISIBLE_DEVICES=", "--wait"]


@pytest.mark.parametrize("name", ["ddp", "lightning", "accelerate"])
def test_it_finishes_with_the_right_result(lab, name):
    check(lab.submit(*copy_example(lab, name)))


def test_a_program_may_start_its_own_ranks(lab):
    torchrun = (
        "run.command=torchrun --nnodes={resources.nodes} --node-rank={launch.node_rank} --nproc-per-node=2"
        " --master-addr={launch.master_addr} --master-port={launch.master_port}"
        " train.py --out={run_dir}/result.json"
    )
    check(
        lab.submit(*copy_example(lab, "ddp"), torchrun, "launch.tasks=per-node", "resources.ranks_per_node=1")
    )


def test_gloo_works_on_nodes_whose_own_name_is_loopback(lab, loopback_names):
    check(lab.submit(*copy_example(lab, "ddp"), "slurm.nodelist=gpu[01-02]"))


def test_the_client_example_survives_a_killed_rank_and_a_preemption(lab):
    import torch

    config, *settings, _ = copy_example(lab, "client")
    settings += ["resources.ranks_per_node=1", "checkpoint.every=50"]
    folder = lab.submit(config, *settings, "params.steps=1000000")
    wait_for_steps(folder, attempt=0, count=8)
    os.kill(lab.ranks(folder)[1], signal.SIGKILL)
    wait_for_steps(folder, attempt=1)
    assert lab.why(folder, "cause", "rank") == ("signal", 1)
    lab.preempt()
    wait_until(lambda: len(events(folder, "decided")) == 2, "the job is back in the queue")
    lab.run("stop", folder)
    steps = f"params.steps={lab.status(folder)['checkpoint_step'] + 20}"
    lab.run("resume", folder, steps, "--wait")
    ours, theirs = (
        torch.load(run / "checkpoints/last/state.pt")["model"]["weight"]
        for run in (folder, lab.submit(config, *settings, steps, "--wait"))
    )
    assert torch.equal(ours, theirs)


@pytest.mark.long
def test_fsdp_with_async_save_is_preempted_killed_in_a_save_and_resumed_on_three_ranks(lab):
    import torch
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    def weights(run):
        dcp_to_torch_save(run / "checkpoints/last", lab.tmp / "state.pt")
        return torch.load(lab.tmp / "state.pt")["model"]

    def freeze_in_a_save():
        """Stops rank 1, and lets it go on unless it has a shard open for writing."""
        os.kill(rank, signal.SIGSTOP)
        wait_until(lambda: process_stat(rank).state == "T", "the rank has stopped")
        with contextlib.suppress(OSError):
            if any(os.readlink(fd).endswith(".distcp") for fd in Path(f"/proc/{rank}/fd").iterdir()):
                return True
        os.kill(rank, signal.SIGCONT)
        return False

    config, *settings, _ = copy_example(lab, "fsdp")
    settings += ["checkpoint.every=5", "params.width=1024", "resources.cpus_per_rank=1"]
    folder = lab.submit(config, *settings, "params.steps=1000000")
    wait_until(lambda: events(folder, "checkpoint"), "there is a checkpoint")
    lab.preempt()
    wait_for_steps(folder, attempt=1)
    assert lab.why(folder, "cause") == ("preempted",)
    assert lab.status(folder)["lost_steps"] == 0

    rank = lab.ranks(folder)[1]
    wait_until(freeze_in_a_save, "rank 1 is in the middle of a save")
    os.kill(rank, signal.SIGKILL)
    wait_for_steps(folder, attempt=2)
    lab.run("stop", folder)
    assert lab.why(folder, "cause", "rank", "passed_over") == ("signal", 1, [])

    steps = f"params.steps={lab.status(folder)['checkpoint_step'] + 5}"
    lab.run("resume", folder, steps, "resources.nodes=3", "--wait")
    assert len(list(folder.glob("checkpoints/last/*.distcp"))) == 3
    undisturbed = lab.submit(config, *settings, steps, "resources.nodes=1", "checkpoint.every=0", "--wait")
    torch.testing.assert_close(weights(folder), weights(undisturbed), atol=1e-4, rtol=0)


def test_a_loop_that_only_prints_its_loss_shows_a_curve_and_survives_a_preemption(lab):
    config, *settings, _ = copy_example(lab, "own-loop")
    folder = lab.submit(config, *settings, "params.max_steps=100000000")
    wait_for_steps(folder, attempt=0, count=25)
    lab.preempt()
    wait_for_steps(folder, attempt=1, count=5)
    status = lab.status(folder)
    assert (status["state"], status["last_step"]) == ("running", 100_000_000)
    assert status["progress"] > 0 and status["seconds_left"] > 0
    lab.run("stop", folder)

    assert lab.why(folder, "cause") == ("preempted",)
    assert not events(folder, "client")
    resumed_at = next(line["step"] for line in metrics(folder) if line["attempt"] == 1)
    assert resumed_at >= 200 and resumed_at % 100 == 0
    rows = list(csv.DictReader(lab.run("export", folder, "--to=csv").stdout.splitlines()))
    assert [int(row["step"]) for row in rows] == list(range(0, lab.status(folder)["step"] + 1, 10))
    assert float(rows[-1]["loss"] or rows[-2]["loss"]) < float(rows[0]["loss"])
    (report,) = lab.rows("report", folder)
    assert {curve["name"] for curve in report["runs"][0]["curves"]} == {"loss", "val_loss", "step_ms"}
