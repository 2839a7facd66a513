"""launch.py BUILD: the time to launch and to submit, and a launcher's memory and idle CPU. Needs root."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from common import (
    REPO,
    TORCHRUN_ALONE,
    Command,
    Report,
    Samples,
    allocation,
    bench,
    cpu_seconds,
    on_the_lab,
    time_in_turn,
    torchrun_on_lab,
    wait_until,
)

IDLE_SECONDS = 6
NO_OP = ["--nproc-per-node=2", "--no-python", "true"]
SRUN_PER_NODE = ["srun", "--ntasks=2", "--ntasks-per-node=1", "--cpus-per-task=2"]
SUBMITIT = """
import submitit
executor = submitit.SlurmExecutor("submitit")
executor.update_parameters(nodes=2, ntasks_per_node=2, time=60)
executor.submit(print)
"""
# A rank that names its parent, and waits.
IDLE_RANK = "echo $PPID >draft-$RANK; mv draft-$RANK parent-$RANK; read -r _ <gate || true"


def local(report: Report, run: Path) -> None:
    ours, torchrun = time_in_turn(
        {
            "run": [run, "submit", "no-op.toml", "resources.nodes=1", "--local"],
            "torchrun": [*TORCHRUN_ALONE, *NO_OP],
        },
        rounds=15,
    )
    report.compare("launch of 2 no-op ranks, local", ours, torchrun)
    report.target("100 times faster", torchrun.median >= 100 * ours.median)

    dry_run: Command = [run, "submit", REPO / "configs/shakespeare-gpu.toml", "--dry-run"]
    ours, python = time_in_turn({"run": dry_run, "an empty Python program": [sys.executable, "-c", ""]}, 200)
    report.compare("submit --dry-run", ours, python)
    report.target("under 10 ms", ours.median < 10)


def in_a_job(report: Report, run: Path) -> None:
    ours, worker, bare, torchrun = time_in_turn(
        {
            "run submit --here": [run, "submit", "no-op.toml", "--here"],
            "srun run worker": ["srun", run, "worker", "no-op.toml"],
            "bare srun": ["srun", "true"],
            "srun with torchrun": [*SRUN_PER_NODE, *torchrun_on_lab(*NO_OP)],
        },
        rounds=15,
    )
    report.compare("launch of 2 nodes with 2 ranks, on the lab", ours, worker, bare, torchrun)
    report.target("at most 50 ms over a bare srun", ours.median - bare.median <= 50)


def submit(report: Report, run: Path) -> None:
    """The nodes are taken, so that no job runs while the next is timed."""
    Path("bare.sbatch").write_text("#!/bin/sh\n#SBATCH --nodes=2 --ntasks-per-node=2 --time=60\nsrun true\n")
    ours, bare, submitit = time_in_turn(
        {
            "run": [run, "submit", "no-op.toml", "resources.time=1h"],
            "bare sbatch": ["sbatch", "bare.sbatch"],
            "submitit": [sys.executable, "-c", SUBMITIT],
        },
        rounds=41,
    )
    report.compare("submit", ours, bare, submitit)
    report.target("at most 3 times bare sbatch", ours.median <= 3 * bare.median)


def field(pid: int, file: str, name: str) -> str:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))


def launcher_of(rank: int) -> list[int]:
    """The rank's parent, and all on its node with the same command line: those that shield a worker."""
    parent = int(Path(f"parent-{rank}").read_text())

    def identity(process: Path) -> object:
        try:
            return (process / "cmdline").read_bytes(), os.readlink(process / "ns/net")
        except OSError:
            return None

    wanted = identity(Path(f"/proc/{parent}"))
    return [int(process.name) for process in Path("/proc").glob("[0-9]*") if identity(process) == wanted]


def megabytes(pids: list[int]) -> float:
    """As on a node of their own: the pages of files once, and each one's share of the rest."""
    files = max(int(field(pid, "status", "RssFile")) for pid in pids)
    return (files + sum(int(field(pid, "smaps_rollup", "Pss_Anon")) for pid in pids)) * 1024 / 1e6


def idle_cost(command: Command) -> tuple[float, float]:
    """Megabytes, and percent of a core, on the first of two nodes, which has the coordinator."""
    os.mkfifo("gate")
    gate = os.open("gate", os.O_RDWR)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        try:
            wait_until(lambda: len(list(Path().glob("parent-*"))) == 4, "the ranks are up")
            pids = launcher_of(0)
            time.sleep(1)
            before = sum(map(cpu_seconds, pids))
            time.sleep(IDLE_SECONDS)
            return megabytes(pids), (sum(map(cpu_seconds, pids)) - before) / IDLE_SECONDS * 100
        finally:
            os.close(gate)
            for file in (Path("gate"), *Path().glob("parent-*")):
                file.unlink()


def idle(report: Report, run: Path) -> None:
    Path("idle.toml").write_text(
        f"extends = 'no-op.toml'\nlaunch.tasks = 'per-node'\nrun.command = '{IDLE_RANK}'"
    )
    torchrun = torchrun_on_lab("--nproc-per-node=2", "--no-python", "bash", "-c", IDLE_RANK)
    sides = {
        "run": partial(idle_cost, [run, "submit", "idle.toml", "--here"]),
        "run, a task per rank": partial(
            idle_cost, [run, "submit", "idle.toml", "launch.tasks=per-rank", "--here"]
        ),
        "torchrun": partial(idle_cost, [*SRUN_PER_NODE, *torchrun]),
    }
    rounds = [{name: measure() for name, measure in sides.items()} for _ in range(3)]
    ours, per_rank, theirs = (Samples(name, [one[name][0] for one in rounds], "MB") for name in sides)
    report.compare("launcher memory per node", ours, per_rank, theirs)
    report.target("30 times less", theirs.median >= 30 * ours.median)
    ours, per_rank, theirs = (
        Samples(name, [one[name][1] for one in rounds], "% of a core") for name in sides
    )
    report.compare("launcher CPU while idle", ours, per_rank, theirs)
    report.target("none but for heartbeats: under 0.05 %", ours.median < 0.05)


def main(report: Report, build: Path) -> None:
    run = build / "bin/run"
    Path("no-op.toml").write_text('run.command = ["true"]\nresources = { nodes = 2, ranks_per_node = 2 }')
    local(report, run)
    with on_the_lab(nodes=2):
        with allocation("--nodes=2", "--ntasks-per-node=2"):
            in_a_job(report, run)
            idle(report, run)
        with allocation("--nodes=2", "--exclusive"):
            submit(report, run)


if __name__ == "__main__":
    bench(main)
