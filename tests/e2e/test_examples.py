"""The programs in share/examples, unchanged, on two nodes with two ranks each."""

import json
import shutil
import sys

import pytest
from support import REPO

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
