"""restart.py BUILD: the time of a restart after a rank dies, and the cost of a step call. Needs root."""

import sys
from pathlib import Path

from common import (
    TORCHRUN_ALONE,
    Command,
    Report,
    Samples,
    allocation,
    bench,
    on_the_lab,
    output_of,
    times_in,
    torchrun_on_lab,
)

DEATHS = 5
ROUNDS = 3

# The last rank notes when it starts and when it dies. Each attempt leaves a checkpoint, as a real one would.
RANK = f"""
deaths=$(wc -l <deaths)
[ "$RANK" != $((WORLD_SIZE - 1)) ] || echo "$EPOCHREALTIME" >>starts
[ "$deaths" != {DEATHS} ] || exit 0
[ "$RANK" = $((WORLD_SIZE - 1)) ] || exec sleep 1000
sleep 0.$((500 + RANDOM % 400))
echo x >"${{RUN_DIR:-.}}/$deaths.pt"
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


def restarts(sides: dict[str, Command]) -> list[Samples]:
    results = [Samples(name, [], "ms") for name in sides]
    for _ in range(ROUNDS):
        for result, command in zip(results, sides.values(), strict=True):
            files = Path("starts"), Path("deaths")
            for file in files:
                file.write_text("")
            output_of(command)
            starts, deaths = map(times_in, files)
            result.values += [1000 * (start - death) for start, death in zip(starts[1:], deaths, strict=True)]
    return results


def step_call(report: Report, run: Path) -> None:
    Path("steps.py").write_text(STEPS)
    Path("steps.toml").write_text(f'run.command = ["{sys.executable}", "steps.py"]')
    folder = Path(output_of([run, "submit", "steps.toml", "--local"]).strip())
    step, stat = map(float, (folder / "logs/rank-0.log").read_text().split())
    peer = Samples("looking for a stop file on a local disk", [stat], "µs")
    report.compare("run_client.step", Samples("run", [step], "µs"), peer)
    report.target("under 50 µs", step < 50)


def on_two_nodes(run: Path, program: list[str], ranks_per_node: int) -> dict[str, Command]:
    settings = ["resources.nodes=2", f"resources.ranks_per_node={ranks_per_node}", f"run.command={program}"]
    options = [f"--nproc-per-node={ranks_per_node}", f"--max-restarts={DEATHS}", "--no-python", *program]
    return {
        "run": [run, "submit", "job.toml", *settings, "--here"],
        "torchrun": ["srun", "--ntasks=2", "--ntasks-per-node=1", *torchrun_on_lab(*options, elastic=True)],
    }


def main(report: Report, build: Path) -> None:
    run = build / "bin/run"
    Path("rank.sh").write_text(RANK)
    Path("job.toml").write_text(
        'run.command = ["bash", "rank.sh"]\nresources.ranks_per_node = 2\n'
        'recovery.checkpoint_glob = "{run_dir}/*.pt"'
    )
    options = ["--nproc-per-node=2", f"--max-restarts={DEATHS}", "--no-python", "bash", "rank.sh"]
    ours, torchrun = restarts(
        {"run": [run, "submit", "job.toml", "--local"], "torchrun": [*TORCHRUN_ALONE, *options]}
    )
    report.compare("rank death to restart, local", ours, torchrun)
    report.target("under 100 ms", ours.median < 100)
    with on_the_lab(nodes=2), allocation("--nodes=2", "--ntasks-per-node=2"):
        ours, torchrun = restarts(on_two_nodes(run, ["bash", "rank.sh"], ranks_per_node=2))
        report.compare("rank death to restart, on the lab", ours, torchrun)
        report.target("3 times faster", torchrun.median >= 3 * ours.median)
    step_call(report, run)


if __name__ == "__main__":
    bench(main)
