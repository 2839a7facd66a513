"""step.py BUILD TEXT [gpu]: a training step of the reference GPT, beside the same model in eager PyTorch."""

import json
import os
import statistics
import sys
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from common import HERE, REPO, TORCHRUN_ALONE, Command, Report, Samples, bench, in_turn, output_of

STEPS = 200
ROUNDS = 5
WARM_UP = 2  # lines of metrics, each for ten steps
CORES = len(os.sched_getaffinity(0))
# What run::train sets for itself.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}

Result = tuple[list[float], float]  # the seconds of a step in each line of metrics; the validation loss


def ours(build: Path, config: Path, text: Path, ranks: int, *settings: str) -> Result:
    shape = [f"resources.ranks_per_node={ranks}", f"resources.cpus_per_rank={CORES // ranks}", *settings]
    work = [f"data.path={text}", f"train.steps={STEPS}", "train.sample_length=0"]
    folder = Path(output_of([build / "bin/run", "submit", config, *shape, *work, "--local"]).strip())
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [line["step_seconds"] for line in lines], lines[-1]["val_loss"]


def eager(config: Path, text: Path, ranks: int, device: str) -> Result:
    launcher: Command = [*TORCHRUN_ALONE, f"--nproc-per-node={ranks}"] if ranks > 1 else [sys.executable]
    command: Command = [*launcher, HERE / "eager_gpt.py", config, text, str(STEPS), device]
    answer = json.loads(output_of(command, OMP_NUM_THREADS=str(CORES // ranks), **KEEP_FREED_MEMORY))
    return answer["step_seconds"], answer["val_loss"]


def compare(report: Report, title: str, sides: dict[str, Callable[[], Result]]) -> float:
    """Returns how many times faster the first side is."""
    losses = {}

    def milliseconds(name: str) -> float:
        seconds, losses[name] = sides[name]()
        return 1000 * statistics.median(seconds[WARM_UP:])

    first, second = in_turn({name: partial(milliseconds, name) for name in sides}, ROUNDS, "ms")
    report.compare(title, first, second)
    # They draw different weights and batches; seeds alone move the loss by 0.02.
    low, high = sorted(losses.values())
    said = " and ".join(f"{loss:.3f}" for loss in losses.values())
    report.target(f"the same loss after {STEPS} steps: {said}", high - low < 0.03)
    return second.median / first.median


def matrix_products(config: Path) -> Samples:
    """Those of the linear layers in a step, forward and backward, and nothing else."""
    settings = tomllib.loads(config.read_text())
    model = settings["model"]
    rows, width = settings["train"]["batch_size"] * model["context"], model["width"]
    products = []
    for inputs, outputs in [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]:
        x, weight, dy = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(rows, outputs)
        products += [(a, b, a @ b) for a, b in [(x, weight.T), (dy, weight), (dy.T, x)]] * model["layers"]
    times = []
    for _ in range(100):
        start = time.perf_counter()
        for a, b, result in products:
            torch.mm(a, b, out=result)
        times.append(1000 * (time.perf_counter() - start))
    return Samples("PyTorch's matrix products for the linear layers alone", times, "ms")


def on_gpu(report: Report, build: Path, text: Path) -> None:
    """The larger model, in bf16. eager_gpt.py knows no `extends`, so it gets the frozen config of a run."""
    config = REPO / "configs/shakespeare-gpu.toml"
    settings = ["resources.nodes=1", "resources.gpus_per_node=1", "train.precision=bf16"]
    frozen = Path("runs/shakespeare-gpu/run_1/config.toml")
    sides: dict[str, Callable[[], Result]] = {
        "run-train": lambda: ours(build, config, text, 1, *settings),
        "PyTorch": lambda: eager(frozen, text, 1, "cuda"),
    }
    compare(report, f"training step on {torch.cuda.get_device_name()}", sides)


def main(report: Report, build: Path, text: Path, device: str = "cpu") -> None:
    if device == "gpu":
        return on_gpu(report, build, text)
    config = REPO / "configs/shakespeare.toml"
    for ranks, peer in ((1, "PyTorch"), (2, "PyTorch DDP")):
        sides: dict[str, Callable[[], Result]] = {
            "run-train": partial(ours, build, config, text, ranks),
            peer: partial(eager, config, text, ranks, "cpu"),
        }
        ratio = compare(report, f"training step, {CORES} cores, world size {ranks}", sides)
        report.target("1.5 times faster", ratio >= 1.5)
    print(f"\n{matrix_products(config)}")


if __name__ == "__main__":
    bench(main)
