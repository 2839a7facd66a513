"""attach.py BUILD: what run.framework and run_client.loop add to a training step and to the start."""

import json
import statistics
import sys
from pathlib import Path

from common import HERE, Report, Samples, bench, output_of, time_in_turn

ROUNDS = 5
STEP_MS = 20


def measure(run: Path, kind: str, attached: bool) -> dict[str, float]:
    command = json.dumps(
        [sys.executable, str(HERE / "tiny_training.py"), kind if attached else f"plain-{kind}"]
    )
    framework = "auto" if attached else "none"
    Path("job.toml").write_text(
        f'run = {{command = {command}, framework = "{framework}"}}\ncheckpoint.every = 0'
    )
    folder = Path(output_of([run, "submit", "job.toml", "--local"]).strip())
    times: dict[str, float] = json.loads((folder / "times.json").read_text())
    return times


def added(ours: Samples, peer: Samples) -> float:
    return statistics.median(one - other for one, other in zip(ours.values, peer.values, strict=True))


def main(report: Report, build: Path) -> None:
    modules = HERE.parents[1] / "share/python"
    hooked = f"PYTHONPATH={modules}/run_frameworks/startup:{modules}"
    hooks = "import run_frameworks.transformers_hooks, run_frameworks.lightning_hooks"
    with_hooks, bare = time_in_turn(
        {
            "with the hooks": ["env", hooked, "RUN_FRAMEWORK=auto", sys.executable, "-c", hooks],
            "without": ["env", sys.executable, "-c", "pass"],
        },
        rounds=30,
    )
    report.compare("starting Python", with_hooks, bare)

    for kind in ("transformers", "lightning", "loop"):
        rounds = [
            [measure(build / "bin/run", kind, attached) for attached in (True, False)] for _ in range(ROUNDS)
        ]
        step, start = (
            [
                Samples(name, [one[side][key] for one in rounds], "ms")
                for side, name in enumerate(["attached", "plain"])
            ]
            for key in ("step_ms", "start_ms")
        )
        report.compare(f"{kind}: a step of a tiny model", *step)
        share = added(*step) / STEP_MS
        report.target(f"under 1 % of a step of {STEP_MS} ms: {share:.2%}", share < 0.01)
        report.compare(f"{kind}: from the call to the first step", *start)
        at_start = added(*start) + added(with_hooks, bare)
        report.target(f"under 100 ms at the start, with the hooks: {at_start:.0f} ms", at_start < 100)


if __name__ == "__main__":
    bench(main)
