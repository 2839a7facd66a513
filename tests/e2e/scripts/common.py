"""What the training scripts of the tests share. They know nothing of `run`, but for run_client.loop.

Whatever can go wrong in a resume shows in their weights: they shuffle, drop out, add noise while loading,
validate, and change their learning rate. A test holds one at a step by making the file hold-STEP.
"""

import argparse
import hashlib
import os
import random
import time
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument(
    "--pause", type=float, default=0, help="seconds in each step, until there is a file `finish`"
)
parser.add_argument("--variant", default="")
args = parser.parse_args()
rank = int(os.environ.get("RANK", "0"))


class Points(torch.utils.data.Dataset):
    def __init__(self, count):
        self.x = torch.randn(count, 8, generator=torch.Generator().manual_seed(count))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x = self.x[index] + 0.01 * torch.randn(8) + 0.01 * random.random()
        return {"x": x, "labels": x.sin().sum(dim=0, keepdim=True)}


def network():
    return torch.nn.Sequential(
        torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Dropout(0.2), torch.nn.Linear(32, 2)
    )


def loss_of(network, batch):
    return torch.nn.functional.mse_loss(network(batch["x"]).sum(dim=1, keepdim=True), batch["labels"])


def begin_step(step):
    if not (args.out / "finish").exists():
        time.sleep(args.pause)
    while (args.out / f"hold-{step}").exists():
        (args.out / f"held-{step}-{rank}").touch()
        time.sleep(0.01)


def write_final_model(state):
    """Adds a line each time, so that a second final model shows."""
    digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in state.values()))
    if rank == 0:
        args.out.mkdir(exist_ok=True)
        with (args.out / "final.txt").open("a") as file:
            file.write(digest.hexdigest() + "\n")
