"""scale.py BUILD: the real lead with 1,024 and 16,384 simulated workers, and a real job of 32 nodes.

Needs root, and a hard limit of 16,512 open files.
"""

import json
import os
import subprocess
from pathlib import Path

from common import Command, Report, Samples, allocation, bench, on_the_lab, output_of, time_in_turn

FEW, MANY = 1024, 16_384
ROUNDS = 5
PULSES = 3
GROWTH = 1.5  # what a worker may cost among many, over its cost among few: caches favour the few
NODES = 32

Phases = dict[str, dict[str, float]]


def attempt(build: Path, workers: int) -> Phases:
    group = {"WORLD_SIZE": str(workers), "MASTER_ADDR": "127.0.0.1", "RUN_KEY": "a key for the crowd"}
    with subprocess.Popen(
        [build / "bin/run", "worker", "crowd.toml"],
        env={**os.environ, **group, "RANK": "0"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as lead:
        try:
            crowd: Command = [build / "tests/crowd", "crowd.toml", str(lead.pid), str(PULSES)]
            phases: Phases = json.loads(output_of(crowd, RANK="1", **group))
        except BaseException:
            lead.kill()
            raise
    return phases


def simulated(report: Report, build: Path) -> None:
    Path("crowd.toml").write_text('run.command = ["sleep", "1000"]')
    rounds = [{workers: attempt(build, workers) for workers in (FEW, MANY)} for _ in range(ROUNDS)]

    def samples(phase: str, field: str, unit: str) -> list[Samples]:
        def value(times: dict[str, float]) -> float:
            return times[field] * (1000 if unit == "ms" else 100 / times["seconds"])

        return [Samples(f"{size:,} workers", [value(one[size][phase]) for one in rounds], unit) for size in (FEW, MANY)]

    for title, (few, many), limit in [
        ("arrival", samples("arrival", "seconds", "ms"), 2000),
        ("agreeing on a stop", samples("stop", "seconds", "ms"), 200),
        ("heartbeats, the lead's CPU", samples("heartbeats", "lead_seconds", "% of a core"), 5),
        ("all ask for the newest checkpoint", samples("latest", "seconds", "ms"), None),
        ("all report their part of a checkpoint", samples("checkpoint", "seconds", "ms"), None),
        ("all are told to end at once", samples("abort", "seconds", "ms"), None),
    ]:
        report.compare(title, few, many)
        if limit:
            report.target(f"under {limit} {many.unit}", many.median < limit)
        report.target("grows no faster than the workers", many.median / few.median < GROWTH * MANY / FEW)


def real(report: Report, run: Path) -> None:
    Path("input.txt").write_text(Path(__file__).read_text() * 20)
    Path("gpt.toml").write_text(f"""
        resources.nodes = {NODES}
        data.path = "input.txt"
        model = {{ layers = 1, width = 32, context = 16 }}
        train = {{ steps = 20, batch_size = {NODES}, sample_length = 0 }}
        checkpoint.every = 10
    """)
    Path("no-op.toml").write_text(f'run.command = ["true"]\nresources.nodes = {NODES}')
    with on_the_lab(NODES):
        with allocation(f"--nodes={NODES}", "--ntasks-per-node=1"):
            commands: dict[str, Command] = {"run": [run, "submit", "no-op.toml", "--here"], "bare srun": ["srun", "true"]}
            report.compare(f"launch of {NODES} nodes, on the lab", *time_in_turn(commands, rounds=9))
        folder = output_of([run, "submit", "gpt.toml", "--wait"]).strip()
        status = json.loads(output_of([run, "status", folder, "--json"]))
        alone = output_of([run, "submit", "gpt.toml", "--local"]).strip()
        expected = json.loads(output_of([run, "status", alone, "--json"]))["metrics"]["val_loss"]
    loss = status["metrics"]["val_loss"]
    print(f"\na GPT on {NODES} nodes: validation loss {loss:.6f}, and on one rank {expected:.6f}")
    report.target("the same, in one attempt", abs(loss - expected) < 1e-4 and status["attempts"] == 1)


def main(report: Report, build: Path, *parts: str) -> None:
    if "real" not in parts:
        simulated(report, build)
    if "simulated" not in parts:
        real(report, build / "bin/run")


if __name__ == "__main__":
    bench(main)
