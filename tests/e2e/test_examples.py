"""The programs in share/examples, unchanged, on two nodes with two ranks each."""

import json
import os
import shutil
import signal
import sys

import pytest
from support import REPO, events, wait_for_steps, wait_until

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


def test_lightning_saves_on_the_stop_signal_and_is_resumed(lab):
    config, *settings, _ = copy_example(lab, "lightning-resume")
    folder = lab.submit(config, *settings, "resources.ranks_per_node=1", "params.steps=1000000")
    wait_until(lambda: list(folder.glob("ckpt/*.ckpt")), "there is a checkpoint")
    lab.run("stop", folder)
    assert lab.status(folder)["state"] == "stopped"  # though Lightning exits with 0
    saved = max(int(path.stem.partition("=")[2].partition("-")[0]) for path in folder.glob("ckpt/*"))
    newest = max(path.stat().st_mtime for path in folder.glob("ckpt/*"))
    assert newest > events(folder, "stopping")[0]["time"]
    lab.run("resume", folder, f"params.steps={saved + 10}", "--wait")
    assert (
        f"Restored all states from the checkpoint at {folder}/ckpt/step={saved}"
        in (folder / "logs/rank-0.log").read_text()
    )
    result = json.loads((folder / "result.json").read_text())
    assert result["steps"] == saved + 10
    assert result["weight"] == pytest.approx([2, -3, 0.5], abs=1e-3)
