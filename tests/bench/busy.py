"""busy.py BUILD [SCALE...]: how soon a run finishes on a busy lab, with min_time and min_nodes and without.

A seeded stream of other jobs, of one to four whole nodes, keeps the four nodes busy and a few jobs waiting.
Each side of each seed has a lab of its own, and all run at once, since their jobs only sleep. The run's steps
take as much longer as it has fewer ranks.

The other jobs last SCALE times 50 to 115 s. Slurm's shortest time limit is a minute, so at scale 1 few gaps
are long enough to use. At scale 3, min_time is a fraction of another job, as it is on a real cluster.
"""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import LAB, Report, Samples, bench, output_of

SEEDS = range(9)
QUEUED = 6  # other jobs, running or waiting
FLEXIBLE = ["resources.min_nodes=1", "resources.min_time=1m"]
PROGRAM = """
import os, time, run_client
saved = run_client.latest_checkpoint()
for step in range(int((saved / "step").read_text()) + 1 if saved else 1, 301):
    time.sleep(0.4 / int(os.environ["WORLD_SIZE"]))
    if (now := run_client.step(step)).checkpoint or now.stop:
        with run_client.checkpoint(step) as folder:
            (folder / "step").write_text(str(step))
    if now.stop:
        break
"""
CONFIG = f"""
run.command = ["{sys.executable}", "-S", "train.py"]
resources = {{ nodes = 4, cpus_per_rank = 8, time = "10m" }}
recovery.stop_margin = "5s"
"""


def seconds_to_finish(run: Path, scale: int, seed: int, settings: list[str]) -> float:
    name = f"busy{os.getpid()}_{seed}_{len(settings)}"
    chance = random.Random(seed)

    def on_login(*command: str | Path) -> str:
        return output_of([LAB, "login", *command], LAB=name)

    def top_up_queue() -> None:
        for _ in range(QUEUED - len(on_login("squeue", "-h", "--name=other").splitlines())):
            nodes, seconds = chance.choice([1, 1, 2, 2, 3, 4]), scale * chance.randint(50, 115)
            options = [f"--nodes={nodes}", f"--time={seconds // 60 + 1}", "--exclusive", "--output=/dev/null"]
            on_login("sbatch", "--job-name=other", *options, f"--wrap=sleep {seconds}")

    try:
        output_of([LAB, "up"], LAB=name)
        top_up_queue()
        start = time.monotonic()
        submit: list[str | Path] = [
            LAB,
            "login",
            run,
            "submit",
            "job.toml",
            f"run.name={name}",
            *settings,
            "--wait",
        ]
        with subprocess.Popen(
            submit, env={**os.environ, "LAB": name}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as waiting:
            time.sleep(1)  # so that it is in the queue before the next of the others
            while waiting.poll() is None:
                top_up_queue()
                time.sleep(scale)
        if waiting.returncode != 0:
            raise RuntimeError(on_login(run, "why", name))
        return time.monotonic() - start
    finally:
        output_of([LAB, "down"], LAB=name)
        output_of(["rm", "-rf", f"/tmp/slurm-lab-{name}"])


def compare_at(report: Report, run: Path, scale: int) -> None:
    with ThreadPoolExecutor(2 * len(SEEDS)) as pool:
        sides = [
            [pool.submit(seconds_to_finish, run, scale, seed, settings) for seed in SEEDS]
            for settings in (FLEXIBLE, [])
        ]
    flexible, rigid = ([one.result() for one in side] for side in sides)
    ratios = Samples(
        "times sooner", [without / with_ for with_, without in zip(flexible, rigid, strict=True)], ""
    )
    print(
        "for each seed:",
        ", ".join(f"{a:.0f} s against {b:.0f} s" for a, b in zip(flexible, rigid, strict=True)),
    )
    report.compare(
        f"From the submit to the end, on a busy cluster at scale {scale}",
        Samples("flexible", flexible, "s"),
        Samples("rigid", rigid, "s"),
    )
    report.target(
        f"at least 1.5 times sooner, as the median of the seeds ({ratios.median:.2f})", ratios.median >= 1.5
    )


def main(report: Report, build: Path, *scales: str) -> None:
    Path("train.py").write_text(PROGRAM)
    Path("job.toml").write_text(CONFIG)
    for scale in map(int, scales or ("1", "3")):
        compare_at(report, build / "bin/run", scale)


if __name__ == "__main__":
    bench(main)
