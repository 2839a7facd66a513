"""seeing.py BUILD: how long ls, status and report take on many runs and long ones."""

import json
import os
import random
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from common import Report, Samples, bench, output_of, time_in_turn

# A run that fails once, and so has two attempts' events.
PROGRAM = """
import os, run_client
first = int(folder.name[5:]) if (folder := run_client.latest_checkpoint()) else 0
for step in range(first + 1, 101):
    run_client.log(step, loss=1 / step, grad_norm=0.1 * step, lr=1e-3 / step, step_seconds=0.3 / step)
    if run_client.step(step).checkpoint:
        with run_client.checkpoint(step) as folder:
            (folder / "state").write_text("x")
    assert (step, os.environ["RUN_ATTEMPT"]) != (70, "0")
"""
# What a notebook would do: read the events and the last metrics of each run, or all metrics of one.
PEER = "reading the same in Python"
PEER_LS = """
import glob, json
for run in glob.glob("runs/*/run_*"):
    events = [json.loads(line) for file in glob.glob(run + "/events/*.jsonl") for line in open(file)]
    print(run, json.loads(open(run + "/metrics.jsonl").readlines()[-1])["loss"], len(events))
"""
PEER_CURVE = "import json; print(len([json.loads(line) for line in open('runs/job/run_1/metrics.jsonl')]))"


def real_run(run: Path) -> Path:
    Path("train.py").write_text(PROGRAM)
    command = json.dumps([sys.executable, "train.py"])
    Path("job.toml").write_text(f"run.command = {command}\ntrain.steps = 100\ncheckpoint.every = 25\n")
    return Path(output_of([run, "submit", "job.toml", "--local"]).strip())


def age(folder: Path) -> None:
    """Gives the last attempt a day of events: progress as a real run spaces it, and half-hourly saves."""
    lead = folder / "events/lead-1.jsonl"
    lines = [json.loads(line) for line in lead.read_text().splitlines()]
    now, saved = 0.0, 0.0
    while (now := now + max(2, now / 100)) < 86_400:
        common = {"format": 1, "time": round(lines[-1]["time"] + 1e-6, 6)}
        lines.append({**common, "event": "progress", "first": 51, "step": int(now)})
        if now - saved > 1800:
            saved = now
            lines.append({**common, "event": "checkpoint", "step": int(now)})
    lead.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def multiply(folder: Path, first: int, last: int) -> None:
    unread = shutil.ignore_patterns("bin", "logs", "checkpoints")
    for number in range(first, last + 1):
        shutil.copytree(folder, folder.with_name(f"run_{number}"), ignore=unread)


def write_metrics(folder: Path, lines: int) -> None:
    """With the fields of run::train."""
    noise = random.Random(0).random
    with (folder / "metrics.jsonl").open("w") as file:
        for step in range(1, lines + 1):
            line = {"step": step, "time": 1.79e9 + step / 20, "loss": 2 + 30 / step**0.5 + noise() / 10}
            if step % 1000 == 0:
                line["val_loss"] = line["loss"] + 0.1
            line |= {name: noise() for name in ("epoch", "grad_norm", "lr", "samples_per_second")}
            line |= {"step_seconds": noise(), "attempt": 1}
            print(json.dumps(line, separators=(",", ":")), file=file)


def time_ls(run: Path, count: int) -> Sequence[Samples]:
    assert len(output_of([run, "ls"]).splitlines()) == count + 1
    os.sync()
    return time_in_turn({"run": [run, "ls"], PEER: [sys.executable, "-c", PEER_LS]}, rounds=9)


def main(report: Report, build: Path) -> None:
    run = build / "bin/run"
    folder = real_run(run)
    age(folder)
    multiply(folder, 2, 1000)
    small, small_peer = time_ls(run, 1000)
    multiply(folder, 1001, 10_000)
    large, large_peer = time_ls(run, 10_000)
    write_metrics(folder, 1_000_000)
    os.sync()
    page, peer = time_in_turn(
        {"run": [run, "report", folder], PEER: [sys.executable, "-c", PEER_CURVE]}, rounds=3
    )
    (status,) = time_in_turn({"run": [run, "status", folder]}, rounds=21)
    for title, ours, theirs, budget in [
        ("ls, 1,000 runs", small, small_peer, 100),
        ("ls, 10,000 runs", large, large_peer, 12 * small.median),
        ("status, 1,000,000 lines", status, peer, 30),
        ("report, 1,000,000 lines", page, peer, 2000),
    ]:
        report.compare(title, ours, theirs)
        report.target(f"under {budget:.0f} ms", ours.median < budget)


if __name__ == "__main__":
    bench(main)
