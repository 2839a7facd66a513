"""footprint.py RUN: what `run` itself costs, beside peers. Exits 1 if a budget is missed."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[2] / "configs/shakespeare-gpu.toml"
DRY_RUN_BUDGET_MS = 10
WORKER_BUDGET_MB = 8
# A rank that prints its launcher's peak resident memory, in kB.
PROBE = "awk '/VmHWM/ {print $2}' /proc/$PPID/status"

Command = list[str | Path]


def output_of(command: Command, **variables: str) -> str:
    done = subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, check=True
    )
    return done.stdout


def median_ms(commands: list[Command], rounds: int) -> list[float]:
    """Runs the commands in turn, so that a change in the machine's load falls on all alike."""
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds):
        for command, samples in zip(commands, times, strict=True):
            start = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
            samples.append((time.perf_counter() - start) * 1000)
    return [statistics.median(samples) for samples in times]


def megabytes(kilobytes: str) -> float:
    return int(kilobytes.split()[0]) * 1024 / 1e6


def worker_mb(run: Path) -> float:
    """The larger of two workers that meet over loopback, one of them the lead."""
    Path("probe.toml").write_text(f"run.command = '''{PROBE}'''")
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    command: Command = [run, "worker", "probe.toml"]
    with subprocess.Popen(command, env={**os.environ, **group, "RANK": "1"}):
        folder = Path(output_of(command, RANK="0", **group).strip())
    return max(megabytes(log.read_text()) for log in folder.glob("logs/rank-*.log"))


def torchrun_mb() -> float:
    master = ["--master-addr=127.0.0.1", "--master-port=29533"]
    return megabytes(
        output_of([sys.executable, "-m", "torch.distributed.run", *master, "--no-python", "sh", "-c", PROBE])
    )


def main(run: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["HOME"] = scratch
        dry_run, python = median_ms(
            [[run, "submit", CONFIG, "--dry-run"], [sys.executable, "-c", ""]], rounds=200
        )
        worker = statistics.median(worker_mb(run) for _ in range(5))
        torchrun = torchrun_mb()
    rows = [
        ("submit --dry-run", dry_run, DRY_RUN_BUDGET_MS, "ms", "an empty Python program", python),
        ("a worker's peak memory", worker, WORKER_BUDGET_MB, "MB", "torchrun", torchrun),
    ]
    for name, value, budget, unit, peer, peer_value in rows:
        verdict = "within" if value < budget else "OVER"
        print(f"{name}: {value:.1f} {unit}, {verdict} the budget of {budget} {unit}")
        print(f"  {peer}: {peer_value:.1f} {unit}, {peer_value / value:.1f} times as much")
    return 0 if all(value < budget for _, value, budget, *_ in rows) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
