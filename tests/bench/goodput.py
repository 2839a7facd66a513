"""goodput.py BUILD TEXT: the share of allocated time that becomes kept progress, through faults.

Each side trains on two nodes of the lab for MINUTES (20), in each of ROUNDS (3) rounds. SEED (0) draws the
faults. All three are environment variables. Needs root.
"""

import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import submitit
from common import (
    HERE,
    REPO,
    Command,
    Report,
    Samples,
    bench,
    on_the_lab,
    output_of,
    torchrun_on_lab,
    wait_until,
)

SEED = int(os.environ.get("SEED") or 0)
ROUNDS = int(os.environ.get("ROUNDS") or 3)
MINUTES = float(os.environ.get("MINUTES") or 20)
FAULTS = ["crash", "crash", "hang", "preemption", "preemption"]
NOTE_START = "date +%s.%N >>starts"
NOTE_END = "date +%s.%N >>ends"


class Step(NamedTuple):
    number: float
    start: float
    end: float
    process: float


def schedule(seconds: float) -> list[tuple[float, str, int]]:
    """Moment, fault and rank. Each fault falls within the middle half of its own fifth of the time."""
    draw = random.Random(SEED)
    kinds = draw.sample(FAULTS, len(FAULTS))
    fifth = seconds / len(FAULTS)
    return [((i + draw.uniform(0.25, 0.75)) * fifth, kind, draw.randrange(2)) for i, kind in enumerate(kinds)]


def numbers_in(name: str) -> list[list[float]]:
    text = Path(name).read_text() if Path(name).exists() else ""
    return [list(map(float, line.split())) for line in text.splitlines(keepends=True) if line.endswith("\n")]


def with_run(run: Path, program: Command) -> None:
    Path("job.toml").write_text(f"""
        run.command = {list(map(str, program))}
        resources = {{ nodes = 2, cpus_per_rank = 1, time = "1h" }}
        setup.job = ["{NOTE_START}"]
        checkpoint.every = "auto"
        recovery.hang_timeout = "10s"
    """)
    output_of([run, "submit", "job.toml"])


def with_submitit(program: Command) -> None:
    torchrun = torchrun_on_lab(
        "--nproc-per-node=1", "--max-restarts=9", "--no-python", *program, elastic=True
    )

    def train() -> None:
        # Slurm 22.05 does not bring back a job that exits in its grace time, so it must ask to be.
        if subprocess.run(torchrun).returncode != 0:
            subprocess.run(f'{NOTE_END}; scontrol requeue "$SLURM_JOB_ID"', shell=True)

    executor = submitit.SlurmExecutor("submitit")
    variables = f"export OMP_NUM_THREADS=1 PYTHONPATH={REPO / 'share/python'}"
    executor.update_parameters(nodes=2, ntasks_per_node=1, time=60, setup=[NOTE_START, variables])
    executor.submit(train)


def preempt() -> None:
    """The job that takes the nodes notes when it has them, which ends the allocation."""
    urgent = ["--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null"]
    output_of(["sbatch", *urgent, "--wrap", NOTE_END])


def allocations_until(now: float) -> list[tuple[float, float]]:
    """Each ends with the last note before the next start. A job that requeues itself notes that too."""
    starts = [start for (start,) in numbers_in("starts")]
    ends = [end for (end,) in numbers_in("ends")]
    earlier = [(a, max(end for end in ends if a < end < b)) for a, b in pairwise(starts)]
    return [*earlier, (starts[-1], now)]


@dataclass
class Account:
    """In seconds."""

    allocated: float
    kept: float
    lost: float
    saving: float
    # These show what work in the background takes from training, which the seconds above count as kept.
    kept_steps: int
    median_step: float

    @property
    def waste(self) -> float:
        return self.allocated - self.kept

    def __str__(self) -> str:
        return (
            f"of {self.allocated:.0f} s, {self.waste:.1f} s were wasted: {self.lost:.1f} in steps that were "
            f"lost, {self.saving:.1f} between steps, "
            f"{self.waste - self.lost - self.saving:.1f} with no training; "
            f"{self.kept_steps} steps were kept, with a mean of {1000 * self.kept / self.kept_steps:.1f} ms "
            f"and a median of {1000 * self.median_step:.1f} ms"
        )


def account(steps: list[Step], allocations: list[tuple[float, float]]) -> Account:
    """A step is kept unless a later attempt has made it again."""
    kept = {step.number: step.end - step.start for step in steps}
    pauses = [b.start - a.end for a, b in pairwise(steps) if a.process == b.process]
    return Account(
        allocated=sum(end - start for start, end in allocations),
        kept=sum(kept.values()),
        lost=sum(step.end - step.start for step in steps) - sum(kept.values()),
        saving=sum(pauses),
        kept_steps=len(kept),
        median_step=statistics.median(kept.values()),
    )


def ordeal(name: str, submit: Callable[[], None], seconds: float) -> Account:
    Path(name).mkdir()
    with contextlib.chdir(name), on_the_lab(nodes=2):
        submit()
        wait_until(lambda: numbers_in("starts"), "the job has started")
        ((began,),) = numbers_in("starts")
        for moment, fault, rank in schedule(seconds):
            time.sleep(max(0, began + moment - time.time()))
            if fault == "preemption":
                preempt()
            else:
                pid = int(Path(f"pid-{rank}").read_text())
                if Path(f"/proc/{pid}/cwd").resolve() != Path.cwd():
                    sys.exit(f"{name} has no rank {rank} for the next fault; give it more minutes")
                os.kill(pid, signal.SIGKILL if fault == "crash" else signal.SIGUSR1)
        time.sleep(max(0, began + seconds - time.time()))
        steps = [Step(*line) for line in numbers_in("steps")]
        if len({step.process for step in steps}) <= len(FAULTS):
            sys.exit(f"{name} has not come back from every fault")
        return account(steps, allocations_until(time.time()))


def main(report: Report, build: Path, text: Path) -> None:
    program: Command = [sys.executable, HERE / "resumable_gpt.py", REPO / "configs/shakespeare.toml", text]
    sides = {"run": lambda: with_run(build / "bin/run", program), "submitit": lambda: with_submitit(program)}
    seconds = 60 * MINUTES
    print("\nfaults: " + ", ".join(f"{fault} at {moment:.0f} s" for moment, fault, _ in schedule(seconds)))
    ours, theirs = results = [Samples(name, [], "%") for name in sides]
    for number in range(ROUNDS):
        for result, (name, submit) in zip(results, sides.items(), strict=True):
            one = ordeal(f"{name}-{number}", submit, seconds)
            print(f"  {name}: {one}", flush=True)
            result.values.append(100 * one.waste / one.allocated)
    report.compare("allocated time that is not kept progress", ours, theirs)
    report.target("at least 97 % is kept", ours.median <= 3)
    report.target("at most a third of their waste", 3 * ours.median <= theirs.median)


if __name__ == "__main__":
    bench(main)
