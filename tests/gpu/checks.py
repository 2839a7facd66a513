"""The checks that need a GPU. `make test-gpu` runs them; they need only the standard library and PyTorch.

Nothing here skips for want of a GPU: on a machine without one, they fail.
"""

import json
import os
import random
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch

REPO = Path(__file__).resolve().parents[2]
RUN = Path(os.environ.get("RUN_BUILD", REPO / "build")) / "bin/run"
PATIENCE = 240  # seconds
GPU = "resources.gpus_per_node=1"
SHORT = ["train.steps=20", "train.log_every=1", "optimizer.warmup_steps=2", "checkpoint.every=10"]


def losses(folder, attempt=0):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["loss"] for line in lines if line["attempt"] == attempt}


def log_of(folder, rank=0):
    return (folder / f"logs/rank-{rank}.log").read_text()


class Gpu(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        assert torch.cuda.is_available(), "these checks need a GPU, and PyTorch finds none"
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.dir = Path(scratch.name)
        words = ["the", "king", "shall", "not", "speak", "of", "love", "and", "war,", "my", "lord.\n"]
        (cls.dir / "input.txt").write_text(" ".join(random.Random(0).choices(words, k=20_000)))
        cls.config = [REPO / "configs/shakespeare.toml", "data.path=input.txt", *SHORT]
        cls.on_cpu = losses(cls.submit())

    @classmethod
    def start(cls, *args, **variables):
        env = {
            **os.environ,
            "HOME": str(cls.dir),
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_IB_DISABLE": "1",
            **variables,
        }
        process = subprocess.Popen(
            [RUN, *args], cwd=cls.dir, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        cls.addClassCleanup(process.kill)
        return process

    @staticmethod
    def finish(process, status=0):
        out, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, f"status {process.returncode}\n{err}"
        return Path(out.strip())

    @classmethod
    def submit(cls, *settings, status=0):
        return cls.finish(cls.start("submit", *cls.config, *settings, "--local"), status)

    def assert_as_on_cpu(self, found, first_step=1):
        self.assertEqual(list(found), list(range(first_step, 21)))
        for step, loss in found.items():
            self.assertAlmostEqual(loss, self.on_cpu[step], delta=2e-3, msg=f"step {step}")

    def test_one_gpu_trains_as_the_cpu_does(self):
        folder = self.submit(GPU)
        self.assertIn("device cuda:0", log_of(folder))
        self.assertIn("--- sample ---", log_of(folder))
        self.assert_as_on_cpu(losses(folder))

    def test_one_rank_sends_its_collectives_through_nccl(self):
        folder = self.submit(
            GPU, "train.force_collectives=true", "env.NCCL_DEBUG=INFO", "env.NCCL_DEBUG_SUBSYS=COLL"
        )
        self.assertIn("backend nccl", log_of(folder))
        self.assertIn("AllReduce", log_of(folder))
        self.assert_as_on_cpu(losses(folder))

    def test_two_ranks_share_one_gpu_as_if_on_two_hosts(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            master = {
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(probe.getsockname()[1]),
                "WORLD_SIZE": "2",
            }
        workers = [
            self.start(
                "worker", *self.config, GPU, RANK=rank, NODE_RANK=rank, NCCL_HOSTID=f"host-{rank}", **master
            )
            for rank in "01"
        ]
        folder = self.finish(workers[0])
        self.finish(workers[1])
        self.assertIn("2 ranks (device cuda:0, backend nccl)", log_of(folder))
        self.assert_as_on_cpu(losses(folder))

    @unittest.skipIf(torch.cuda.device_count() < 2, "this machine has fewer than two GPUs")
    def test_two_gpus_train_as_the_cpu_does(self):
        self.assert_as_on_cpu(losses(self.submit("resources.gpus_per_node=2")))

    def test_a_checkpoint_moves_between_gpu_and_cpu(self):
        for first, second in ((GPU, "resources.gpus_per_node=0"), ("resources.gpus_per_node=0", GPU)):
            folder = self.submit(first)
            (folder / "checkpoints/step-00000020/manifest.json").unlink()
            self.finish(self.start("resume", folder, second, "--local"))
            self.assert_as_on_cpu(losses(folder, attempt=1), first_step=11)

    def test_too_few_gpus_fail_with_the_counts(self):
        found = torch.cuda.device_count()
        folder = self.submit(f"resources.gpus_per_node={found + 1}", "resources.ranks_per_node=1", status=1)
        logs = "".join(log.read_text() for log in (folder / "logs").iterdir())
        self.assertRegex(logs, rf"asks for {found + 1} GPUs on each node, but finds \d")


if __name__ == "__main__":
    unittest.main()
