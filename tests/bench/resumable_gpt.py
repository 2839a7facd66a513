"""resumable_gpt.py CONFIG TEXT: the program of goodput.py, the same on both sides. It trains without end.

Under `run`, the client says when to save and where, and rank 0 writes a copy of its state in the background,
as run_client.loop would. Elsewhere, rank 0 saves by its clock. SIGUSR1 makes it hang.
"""

import os
import signal
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import run_client
import torch
import torch.distributed as dist
from eager_gpt import Training
from torch.utils._pytree import tree_map_only

SECONDS = 10  # between checkpoints, and until a collective gives up
UNDER_RUN = "RUN_SOCKET" in os.environ
OWN = Path("checkpoint")
WRITER = ThreadPoolExecutor(1)


def save_alone(state: object) -> None:
    if dist.get_rank() == 0:
        with open("draft.pt", "wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        OWN.mkdir(exist_ok=True)
        Path("draft.pt").replace(OWN / "state.pt")


def save_under_run(step: int, state: object) -> None:
    with run_client.checkpoint(step) as folder:
        if dist.get_rank() == 0:
            copy = tree_map_only(torch.Tensor, torch.clone, state)
            run_client.commit_after(WRITER.submit(torch.save, copy, folder / "state.pt"))
        else:
            run_client.commit_after(lambda: None)  # so that this rank does not wait for the commit either


def is_due(saved_at: float) -> bool:
    flag = torch.tensor(time.time() - saved_at >= SECONDS)
    dist.broadcast(flag, 0)
    return bool(flag)


def main(config: str, text: str) -> None:
    signal.signal(signal.SIGUSR1, lambda *_: time.sleep(1e6))
    dist.init_process_group("gloo", timeout=timedelta(seconds=SECONDS))
    training = Training(tomllib.loads(Path(config).read_text()), Path(text).read_text(), last_step=100_000)
    step = 0
    folder = run_client.latest_checkpoint() if UNDER_RUN else OWN
    if folder and (folder / "state.pt").exists():
        step, weights, moments = torch.load(folder / "state.pt")
        training.model.load_state_dict(weights)
        training.optimizer.load_state_dict(moments)
    Path(f"pid-{training.rank}").write_text(str(os.getpid()))
    with open("steps" if training.rank == 0 else os.devnull, "a", buffering=1) as log:
        saved_at = time.time()
        while True:
            step += 1
            start = time.time()
            training.step(step)
            print(step, start, time.time(), os.getpid(), file=log)
            now = run_client.step(step)
            if now.checkpoint or (not UNDER_RUN and step % 10 == 0 and is_due(saved_at)):
                state = step, training.model.state_dict(), training.optimizer.state_dict()
                if UNDER_RUN:
                    save_under_run(step, state)
                else:
                    save_alone(state)
                saved_at = time.time()
            if now.stop:
                break
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
