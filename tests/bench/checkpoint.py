"""checkpoint.py BUILD [KEY=VALUE ...]: what a save of 1 GiB costs training, beside PyTorch's ways.

With resources.gpus_per_node=1, all state lies on the GPU.
"""

import json
import os
import shutil
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from common import Report, Samples, bench, output_of
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.state_dict_saver import async_save

STATE_BYTES = 1 << 30
TENSORS = 100  # parameters; each has two moments too
SAVES = 7
STALL_BUDGET = 1.3  # plain copies
MEMORY_BUDGET = 1.05  # copies; the rest is what a step itself takes


def ours(build: Path, settings: list[str]) -> tuple[Samples, float]:
    """The stalls, and the copies of the state by which memory grew after the start."""
    Path("stall.toml").write_text(f"""
        run.command = [{json.dumps(str(build / "tests/probe"))}]
        params = {{scenario = "stall", bytes = {STATE_BYTES}, tensors = {TENSORS}}}
        train = {{steps = {SAVES + 1}, log_every = 1}}
        checkpoint = {{every = 1, keep = 1}}
    """)
    folder = Path(output_of([build / "bin/run", "submit", "stall.toml", *settings, "--local"]).strip())
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    shutil.rmtree(folder)
    stalls = Samples("run::train", [line["stall_seconds"] for line in lines if "stall_seconds" in line], "s")
    return stalls, (lines[-1]["bytes_at_most"] - lines[0]["bytes_before"]) / STATE_BYTES


def timed(
    name: str, work: Callable[[], object], rounds: int, then: Callable[[], object] = lambda: 0
) -> Samples:
    times = []
    for _ in range(rounds):
        time.sleep(1)  # as between our saves
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        then()
    return Samples(name, times, "s")


def peers(device: str) -> list[Samples]:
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
    return [
        timed("a plain copy", copy, SAVES),
        timed(
            "async_save",
            lambda: saves.append(async_save(state, storage_writer=writer)),
            3,
            then=lambda: saves.pop().result(),  # type: ignore[union-attr]
        ),
        timed("torch.save with fsync", save, 3),
    ]


def main(report: Report, build: Path, *settings: str) -> None:
    stall, copies = ours(build, [f"resources.cpus_per_rank={torch.get_num_threads()}", *settings])
    copy, *others = peers("cuda" if "resources.gpus_per_node=1" in settings else "cpu")
    report.compare("the pause in training for a save of 1 GiB", stall, copy, *others)
    report.target(f"at most {STALL_BUDGET} plain copies", stall.median <= STALL_BUDGET * copy.median)
    report.target(
        f"at most {MEMORY_BUDGET} copies of the state in memory: {copies:.2f}", copies <= MEMORY_BUDGET
    )


if __name__ == "__main__":
    bench(main)
