"""sweep.py BUILD: how long it takes to submit a sweep of 1,000 and of 10,000 points to the lab.

The peer is submitit, which submits the same number of tasks as job arrays, and writes files for each.
"""

import sys
from functools import partial
from pathlib import Path

from common import Command, Report, bench, in_turn, milliseconds, on_the_lab, output_of, wait_until

SUBMITIT = """
import sys, submitit
executor = submitit.SlurmExecutor("submitit")
executor.update_parameters(additional_parameters={"hold": True})
for first in range(0, int(sys.argv[1]), 1000):
    executor.map_array(abs, range(first, first + 1000))
"""


def submit_and_cancel(command: Command) -> float:
    seconds = milliseconds(command) / 1000
    output_of(["scancel", *set(output_of(["squeue", "-h", "-o", "%F"]).split())])
    wait_until(lambda: not output_of(["squeue", "-h"]), "the queue is empty")
    return seconds


def main(report: Report, build: Path) -> None:
    Path("job.toml").write_text(
        'run.command = ["python3", "train.py", "{params.lr}"]\nslurm.sbatch_args = ["--hold"]\n'
        'sweep."params.lr" = { log_uniform = [1e-5, 1e-2] }'
    )
    medians = []
    for points, rounds in ((1000, 5), (10_000, 3)):
        commands: dict[str, Command] = {
            "run submit": [build / "bin/run", "submit", "job.toml", f"sweep.samples={points}"],
            "submitit": [sys.executable, "-c", SUBMITIT, str(points)],
        }
        with on_the_lab(1, "MaxJobCount=100000"):
            sides = {name: partial(submit_and_cancel, command) for name, command in commands.items()}
            ours, peer = in_turn(dict(sides), rounds, "s")
        report.compare(f"Submitting {points} points", ours, peer)
        medians.append(ours.median)
    report.target("1,000 points in under 5 s", medians[0] < 5)
    report.target(
        f"10,000 take about ten times that ({medians[1] / medians[0]:.1f})", medians[1] < 13 * medians[0]
    )


if __name__ == "__main__":
    bench(main)
