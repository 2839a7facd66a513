"""snapshot.py BUILD: the time of a snapshot, beside `cp -r`."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from common import Report, bench, in_turn, milliseconds, output_of

BUDGET_SECONDS = 1  # for the smaller tree
GROWTH_BUDGET = 15  # for ten times the files
ROUNDS = 5


def seconds(*command: str | Path) -> float:
    os.sync()  # so that no command pays for writing out what the one before it left
    return milliseconds(list(command)) / 1000


def measure(report: Report, run: Path, files: int) -> float:
    """Files of 2 kB, 100 to a folder, nine in ten of them tracked."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(tempfile.mkdtemp(dir=scratch)):
        output_of(["git", "init", "--quiet"])
        Path("job.toml").write_text('run = { command = ["true"], snapshot = true, root = "../runs" }')
        for number in range(files):
            if number == files * 9 // 10:
                output_of(["git", "add", "."])
            path = Path(f"src/{number // 100}/{number}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("x = 1\n" * 340)
        sides = {
            "run": lambda: seconds(run, "submit", "job.toml", "--local"),
            "cp -r": lambda: seconds("cp", "-r", "src", tempfile.mkdtemp(dir=scratch)),
        }
        ours, copy = in_turn(sides, ROUNDS, "s")
        copied = sum(1 for _ in Path("../runs/job/run_1/code/src").rglob("*.py"))
        if copied != files:
            sys.exit(f"the snapshot has {copied} of {files} files")
    report.compare(f"a snapshot of {files:,} files", ours, copy)
    return ours.median


def main(report: Report, build: Path) -> None:
    small = measure(report, build / "bin/run", 10_000)
    report.target(f"under {BUDGET_SECONDS} s", small < BUDGET_SECONDS)
    large = measure(report, build / "bin/run", 100_000)
    report.target(f"under {GROWTH_BUDGET} times the above", large < GROWTH_BUDGET * small)


if __name__ == "__main__":
    bench(main)
