"""resume_everywhere.py SCRIPT VARIANT:WORKERS ...: resumes a script from many steps, under `run`.

For each variant it trains without `run`'s help, then with it, and then from each of several checkpoints. Each
training adds a line to VARIANT/final.txt. All happens in one process, since an import takes far longer than
these trainings; so this stands in for `run` in choosing the checkpoint.
"""

import os
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import run_client
import torch.distributed as dist
from run_frameworks import position, training

home = Path(os.environ["RUN_DIR"])
script, *variants = sys.argv[1:]
# With ten steps in an epoch: its first, its middle, its last two, the same in the next one, and the end.
STEPS = [1, 6, 9, 10, 11, 20, 24]


def train(name, variant, workers, checkpoint=None):
    sys.argv = [script, f"--out={home / name}", f"--variant={variant}", f"--workers={workers}"]
    sys.modules.pop("common", None)
    training._progress = training._RankProgress()
    training._progress.file().unlink(missing_ok=True)
    with mock.patch("run_client.latest_checkpoint", return_value=checkpoint):
        runpy.run_path(script)
    dist.barrier()


for name in variants:
    variant, workers = name.split(":")
    with mock.patch("run_client._SOCKET", ""):
        train(name, f"{variant} alone", workers)
    train(name, f"{variant} by-hand", workers)
    copies = home / name / f"copies-{os.environ['RANK']}"
    shutil.copytree(home / "checkpoints", copies)
    dist.barrier()
    with mock.patch("run_client.step", return_value=run_client.Now(False, False)):
        for folder in [*(f"step-{step:08}" for step in STEPS), "last"]:
            train(name, f"{variant} by-hand", workers, copies / folder)
        if workers == "0":
            with mock.patch.object(position, "_MOST_BATCHES_TO_READ_AGAIN", 3):
                train(name, f"{variant} by-hand", workers, copies / "step-00000016")
dist.destroy_process_group()
