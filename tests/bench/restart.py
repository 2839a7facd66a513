"""recovery.py RUN: the time from a rank's death to its successor's start, and the cost of a step call.

The lab needs root. Exits 1 if a budget is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LAB = Path(__file__).resolve().parents[1] / "slurm-lab"
DEATHS = 15

# The last rank notes when it starts and when it dies. Each attempt leaves a checkpoint, as a real one would.
RANK = f"""
[ "$RANK" = $((WORLD_SIZE - 1)) ] || [ "$TORCHELASTIC_RESTART_COUNT" = {DEATHS} ] || exec sleep 1000
[ "$RANK" = $((WORLD_SIZE - 1)) ] || exit 0
echo "$EPOCHREALTIME" >>starts
[ "$TORCHELASTIC_RESTART_COUNT" != {DEATHS} ] || exit 0
sleep 0.$((300 + RANDOM % 200))
echo x >"${{RUN_DIR:-.}}/$TORCHELASTIC_RESTART_COUNT.pt"
echo "$EPOCHREALTIME" >>deaths
kill -KILL $$
"""

# Calls are timed one by one, with a pause between them, so that the worker has gone back to sleep.
STEPS = """
import os, statistics, time, run_client
def cost(call):
    times = []
    for step in range(1, 5001):
        time.sleep(0.0002)
        start = time.perf_counter(); call(step); times.append(time.perf_counter() - start)
    return statistics.mean(times) * 1e6
print(cost(run_client.step), cost(lambda _: os.path.exists("stop")))
"""

Command = list[str | Path]


def restart_seconds(command: Command) -> float:
    subprocess.run(command, capture_output=True, check=True)
    starts, deaths = (
        [float(line) for line in Path(name).read_text().split()] for name in ("starts", "deaths")
    )
    os.remove("starts")
    os.remove("deaths")
    return statistics.median(start - death for start, death in zip(starts[1:], deaths, strict=True))


def on_the_lab(submit: Command) -> float:
    os.environ["LAB"] = f"bench{os.getpid()}"
    subprocess.run([LAB, "up", "2"], check=True)
    try:
        return restart_seconds([LAB, "login", *submit, "resources.nodes=2", "--wait"])
    finally:
        subprocess.run([LAB, "down"], check=True)


def main(run: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["HOME"] = scratch
        Path("rank.sh").write_text(RANK)
        Path("job.toml").write_text(
            'run.command = ["bash", "rank.sh"]\nresources.ranks_per_node = 2\n'
            'recovery.checkpoint_glob = "{run_dir}/*.pt"'
        )
        local = restart_seconds([run, "submit", "job.toml", "--local"])
        lab = on_the_lab([run, "submit", "job.toml"])
        options = [
            "--nproc-per-node=2",
            f"--max-restarts={DEATHS}",
            "--master-addr=127.0.0.1",
            "--master-port=29534",
        ]
        torchrun = restart_seconds(
            [sys.executable, "-m", "torch.distributed.run", *options, "--no-python", "bash", "rank.sh"]
        )

        Path("steps.py").write_text(STEPS)
        Path("steps.toml").write_text(f'run.command = ["{sys.executable}", "steps.py"]')
        folder = subprocess.run(
            [run, "submit", "steps.toml", "--local"], capture_output=True, text=True, check=True
        ).stdout
        step, stat = map(float, (Path(folder.strip()) / "logs/rank-0.log").read_text().split())
    rows = [
        ("restart, local", local * 1000, 100, "ms", "torchrun, local", torchrun * 1000),
        ("restart, on the lab", lab * 1000, 700, "ms", "torchrun, local", torchrun * 1000),
        ("run_client.step", step, 50, "µs", "looking for a stop file on a local disk", stat),
    ]
    for name, value, budget, unit, peer, peer_value in rows:
        verdict = "within" if value < budget else "OVER"
        print(f"{name}: {value:.1f} {unit}, {verdict} the budget of {budget} {unit}")
        print(f"  {peer}: {peer_value:.1f} {unit}, {peer_value / value:.2f} times as much")
    return 0 if all(value < budget for _, value, budget, *_ in rows) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
