"""commit.py BUILD: what committing a large checkpoint costs, and one of many files. Needs root.

The last release, which is the peer for many files, must be built in RUN_RELEASE.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from common import Report, Samples, allocation, bench, on_the_lab, output_of

# The ranks write their files in turn into a checkpoint, and into a plain folder where they sync them. Rank 0
# notes the times, and what the coordinator's two threads have read: its event loop, and the one that commits.
PROGRAM = """
import itertools, json, os, shutil, sys, time, run_client
from pathlib import Path
rank, world, home = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Path(os.environ["RUN_DIR"])
files, size, rounds, has_peer = map(int, sys.argv[1:])
block, meetings, results = os.urandom(min(size, 8 << 20)), itertools.count(), {"run": [], "plain": []}
def meet():
    number = next(meetings)
    (home / f"met-{number}-{rank}").touch()
    while not all((home / f"met-{number}-{other}").exists() for other in range(world)): time.sleep(0.002)
    return time.perf_counter()
def write(folder, sync):
    for number in range(rank, files, world):
        with open(folder / f"part-{number}", "wb", buffering=0) as file:
            for _ in range(size // len(block)): file.write(block)
            if sync: os.fsync(file.fileno())
def read_by_coordinator():
    worker = Path(f"/proc/{os.getppid()}")
    named = [one for one in worker.glob("task/*") if (one / "comm").read_text() == "checkpoints\\n"]
    assert named or rank > 0 or not has_peer
    threads = [worker / "task" / worker.name, *named]
    return sum(int((one / "io").read_text().split()[1]) for one in threads)
before = read_by_coordinator()
if run_client.latest_checkpoint():
    if rank == 0: print(json.dumps({"read": read_by_coordinator()}))
    sys.exit()
for step in range(1, rounds + 1):
    os.sync()
    start = meet()
    with run_client.checkpoint(step) as folder:
        write(folder, sync=False)
        written = meet()
    end = meet()
    results["run"].append(end - (start if has_peer else written))
    if has_peer:
        (home / f"plain-{step}").mkdir(exist_ok=True)
        os.sync()
        start = meet()
        write(home / f"plain-{step}", sync=True)
        results["plain"].append(meet() - start)
        if rank == 0: shutil.rmtree(home / f"plain-{step}")
if rank == 0: print(json.dumps({**results, "read": (read_by_coordinator() - before) / rounds}))
"""


def save(run: Path, files: int, size: int, rounds: int, has_peer: bool = False) -> Path:
    """With a peer, a save is timed whole. Without, only its commit is. Nothing is pruned."""
    command = [sys.executable, "-S", "program.py", *map(str, (files, size, rounds, int(has_peer)))]
    Path("job.toml").write_text(f"run.command = {command}\nresources.nodes = 4\ncheckpoint.keep = {rounds}")
    return Path(output_of([run, "submit", "job.toml", "--here"]).strip())


def result_of(folder: Path) -> Any:
    return json.loads((folder / "logs/rank-0.log").read_text().splitlines()[-1])


def commit_times(name: str, run: Path, files: int, rounds: int) -> Samples:
    folder = save(run, files, 1024, rounds)
    times = Samples(name, result_of(folder)["run"], "s")
    shutil.rmtree(folder)
    return times


def large_files(report: Report, run: Path) -> None:
    folder = save(run, files=4, size=1 << 30, rounds=5, has_peer=True)
    result = result_of(folder)
    ours, plain = (
        Samples("run", result["run"], "s"),
        Samples("writing and syncing alone", result["plain"], "s"),
    )
    report.compare("saving and committing 4 GiB from 4 nodes", ours, plain)
    report.target("at most 1.2 times as long", ours.median <= 1.2 * plain.median)
    output_of([run, "resume", folder, "--here", "recovery.max_restarts=1"])
    for when, count in (("a commit", result["read"]), ("a resume", result_of(folder)["read"])):
        report.target(f"the coordinator reads under 1 MiB for {when}: {count:,.0f} bytes", count < 1 << 20)
    shutil.rmtree(folder)


def many_files(report: Report, run: Path) -> None:
    ours = commit_times("run", run, 20_000, rounds=3)
    release = commit_times(
        "the last release", Path(os.environ["RUN_RELEASE"], "build/bin/run"), 20_000, rounds=3
    )
    report.compare("committing 20,000 files of 1 kB from 4 nodes", ours, release)
    report.target("10 times faster", 10 * ours.median <= release.median)
    larger = commit_times("200,000 files", run, 200_000, rounds=1)
    report.compare("ten times as many", Samples("20,000 files", ours.values, "s"), larger)
    report.target("at most 12 times as long", larger.median <= 12 * ours.median)


def main(report: Report, build: Path) -> None:
    Path("program.py").write_text(PROGRAM)
    with on_the_lab(nodes=4), allocation("--nodes=4", "--ntasks-per-node=1"):
        large_files(report, build / "bin/run")
        many_files(report, build / "bin/run")


if __name__ == "__main__":
    bench(main)
