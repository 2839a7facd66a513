"""snapshot.py RUN: the time of a snapshot, beside `cp -r`. Exits 1 if a budget is missed."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUDGET_SECONDS = 1  # for the smaller tree
GROWTH_BUDGET = 15  # for ten times the files
ROUNDS = 5


def seconds(*command: str | Path) -> float:
    os.sync()  # so that no command pays for writing out what the one before it left
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(run: Path, files: int) -> tuple[float, float]:
    """Files of 2 kB, 100 to a folder, nine in ten of them tracked."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HOME"] = scratch
        tree = Path(scratch, "tree")
        tree.mkdir()
        os.chdir(tree)
        subprocess.run(["git", "init", "--quiet"], check=True)
        Path("job.toml").write_text('run = { command = ["true"], snapshot = true, root = "../runs" }')
        for number in range(files):
            if number == files * 9 // 10:
                subprocess.run(["git", "add", "."], check=True)
            path = Path(f"src/{number // 100}/{number}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("x = 1\n" * 340)
        ours, copies = [], []
        for round_number in range(ROUNDS):
            ours.append(seconds(run, "submit", "job.toml", "--local"))
            copies.append(seconds("cp", "-r", "src", f"../copy-{round_number}"))
        copied = sum(1 for _ in Path("../runs/job/run_1/code/src").rglob("*.py"))
        if copied != files:
            sys.exit(f"the snapshot has {copied} of {files} files")
    snapshot, copy = statistics.median(ours), statistics.median(copies)
    print(f"snapshot of {files} files: {snapshot:.2f} s")
    print(f"  cp -r: {copy:.2f} s, {copy / snapshot:.2f} times as much")
    return snapshot, copy


def main(run: Path) -> int:
    (small, small_copy), (large, large_copy) = measure(run, 10_000), measure(run, 100_000)
    print(
        f"ten times the files take {large / small:.1f} times as long (cp -r: {large_copy / small_copy:.1f})"
    )
    return 0 if small < BUDGET_SECONDS and large / small < GROWTH_BUDGET else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
