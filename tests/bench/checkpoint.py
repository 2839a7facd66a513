"""checkpoint.py BUILD [KEY=VALUE ...]: what a save of 1 GiB costs training, beside PyTorch's ways.

Exits 1 if a budget is missed. With resources.gpus_per_node=1, all state lies on the GPU.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.state_dict_saver import async_save

STATE_BYTES = 1 << 30
TENSORS = 100  # parameters; each has two moments too
SAVES = 7
STALL_BUDGET = 1.3  # plain copies
MEMORY_BUDGET = 1.05  # copies; the rest is what a step itself takes


def ours(build: Path, settings: list[str]) -> tuple[float, float]:
    """The median stall, and the copies of the state by which memory grew after the start."""
    Path("stall.toml").write_text(f"""
        run.command = [{json.dumps(str(build / "tests/probe"))}]
        params = {{scenario = "stall", bytes = {STATE_BYTES}, tensors = {TENSORS}}}
        train = {{steps = {SAVES + 1}, log_every = 1}}
        checkpoint = {{every = 1, keep = 1}}
    """)
    command: list[str | Path] = [build / "bin/run", "submit", "stall.toml", *settings, "--local"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    folder = Path(done.stdout.strip())
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    shutil.rmtree(folder)
    stall = statistics.median(line["stall_seconds"] for line in lines if "stall_seconds" in line)
    return stall, (lines[-1]["bytes_at_most"] - lines[0]["bytes_before"]) / STATE_BYTES


def median_seconds(work: Callable[[], object], rounds: int, then: Callable[[], object] = lambda: 0) -> float:
    times = []
    for _ in range(rounds):
        time.sleep(1)  # as between our saves
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        then()
    return statistics.median(times)


def peers(device: str) -> dict[str, float]:
    elements = STATE_BYTES // 4 // (3 * TENSORS)
    state = {f"tensor{i}": torch.rand(elements, device=device) for i in range(3 * TENSORS)}
    spare = [torch.zeros(elements, pin_memory=device != "cpu") for _ in state]
    saves = []

    def copy() -> None:
        for target, source in zip(spare, state.values(), strict=True):
            target.copy_(source, non_blocking=True)
        if device != "cpu":
            torch.cuda.synchronize()

    # Only with a GPU can it keep the memory of one save's copy for the next.
    writer = FileSystemWriter("state", cache_staged_state_dict=device != "cpu")

    def save() -> None:
        with open("state.pt", "wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())

    warnings.simplefilter("ignore")  # that there is no process group
    return {
        "a plain copy": median_seconds(copy, SAVES),
        "async_save": median_seconds(
            lambda: saves.append(async_save(state, storage_writer=writer)),
            3,
            then=lambda: saves.pop().result(),  # type: ignore[union-attr]
        ),
        "torch.save with fsync": median_seconds(save, 3),
    }


def main(build: Path, settings: list[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["HOME"] = scratch
        stall, copies = ours(build, [f"resources.cpus_per_rank={torch.get_num_threads()}", *settings])
        others = peers("cuda" if "resources.gpus_per_node=1" in settings else "cpu")
    ratio = stall / others["a plain copy"]
    print(f"a save of 1 GiB stalls training for {stall:.3f} s: {ratio:.2f} copies, of {STALL_BUDGET} allowed")
    for name, seconds in others.items():
        print(f"  {name}: {seconds:.3f} s, {seconds / stall:.1f} times as long")
    print(f"it takes {copies:.2f} copies of the state in memory, of {MEMORY_BUDGET} allowed")
    return 0 if ratio <= STALL_BUDGET and copies <= MEMORY_BUDGET else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
