"""A loop that writes down which samples each of its steps has had, and holds at a step while told to."""

import os
import sys
import time
from pathlib import Path

import run_client
import torch

rank, world, home = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Path(os.environ["RUN_DIR"])
torch.distributed.init_process_group("gloo")
samples = list(range(96))
sampler = torch.utils.data.DistributedSampler(samples)
batch_size = 12 // world if "--divide" in sys.argv else 4
loader = torch.utils.data.DataLoader(samples, batch_size=batch_size, sampler=sampler)
for step, batch in run_client.loop(loader, epochs=2):
    while Path(f"hold-{step}").exists():
        (home / "held").touch()
        time.sleep(0.01)
    everyone = [None] * world
    torch.distributed.all_gather_object(everyone, batch.tolist())
    if rank == 0:
        (home / f"samples-{step}").write_text(str(sorted(sample for own in everyone for sample in own)))
torch.distributed.destroy_process_group()
