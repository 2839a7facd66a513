"""What the GPU checks share. `make test-gpu-checks` runs them, with only the standard library and PyTorch.

Nothing skips for want of a GPU: on a machine without one, they fail.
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
BUILD = Path(os.environ.get("RUN_BUILD", REPO / "build"))
PATIENCE = 240  # seconds
GPU = "resources.gpus_per_node=1"
SHORT = ["train.steps=20", "train.log_every=1", "optimizer.warmup_steps=2", "checkpoint.every=10"]


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def losses(folder, attempt=0):
    return {
        line["step"]: line["loss"]
        for line in metrics(folder)
        if line["attempt"] == attempt and "loss" in line
    }


def log_of(folder, rank=0):
    return (folder / f"logs/rank-{rank}.log").read_text()


class GpuCase(unittest.TestCase):
    config = ()  # what submit starts with

    @classmethod
    def setUpClass(cls):
        assert torch.cuda.is_available(), "these checks need a GPU, and PyTorch finds none"
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.dir = Path(scratch.name)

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
            [BUILD / "bin/run", *args],
            cwd=cls.dir,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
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

    def on_two_ranks(self, *settings, status=0):
        """They share one GPU, which NCCL allows if they seem to be on two hosts."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            master = {
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(free.getsockname()[1]),
                "WORLD_SIZE": "2",
            }
        workers = [
            self.start(
                "worker", *settings, GPU, RANK=rank, NODE_RANK=rank, NCCL_HOSTID=f"host-{rank}", **master
            )
            for rank in "01"
        ]
        folder = self.finish(workers[0], status)
        self.finish(workers[1], status)
        return folder


class GptCase(GpuCase):
    """The gpt recipe, and its losses on the CPU to compare with."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        words = ["the", "king", "shall", "not", "speak", "of", "love", "and", "war,", "my", "lord.\n"]
        (cls.dir / "input.txt").write_text(" ".join(random.Random(0).choices(words, k=20_000)))
        cls.config = [REPO / "configs/shakespeare.toml", "data.path=input.txt", *SHORT]
        cls.on_cpu = losses(cls.submit())

    def assert_as_on_cpu(self, found, first_step=1):
        self.assertEqual(list(found), list(range(first_step, 21)))
        for step, loss in found.items():
            self.assertAlmostEqual(loss, self.on_cpu[step], delta=2e-3, msg=f"step {step}")
