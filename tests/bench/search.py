"""search.py BUILD TEXT: a random search over a small GPT on the lab, with early stopping and without.

Both searches of a seed have the same 27 points. Four run at once, so the order in which they reach a rung is
as much left to chance as on a cluster.
"""

import json
import statistics
from pathlib import Path
from typing import Any

from common import Report, Samples, bench, on_the_lab, output_of

SEEDS = range(5)
STEPS = 810
CONFIG = f"""
resources.cpus_per_rank = 1
slurm.max_parallel = 4
model = {{ layers = 1, heads = 2, width = 32, context = 32 }}
data.val_fraction = 0.005
train = {{ steps = {STEPS}, batch_size = 16, validate_every = 30, sample_length = 0, tensorboard = false }}
optimizer.warmup_steps = 10
checkpoint.every = 0

[sweep]
samples = 27
metric = "val_loss"
"optimizer.lr" = {{ log_uniform = [1e-4, 1e-1] }}
"optimizer.weight_decay" = {{ log_uniform = [1e-3, 1] }}
"optimizer.beta2" = {{ uniform = [0.9, 0.999] }}
"""
EARLY_STOP = "sweep.early_stop={first_step = 30, keep_one_in = 3}"


def search(run: Path, *settings: str) -> tuple[float, int]:
    """The best final loss, and the steps that all points have trained."""
    output_of([run, "submit", "search.toml", *settings, "--wait"])
    points: list[dict[str, Any]] = json.loads(output_of([run, "status", "--json"]))["points"]
    return points[0]["score"], sum(point["step"] + point["lost_steps"] for point in points)


def main(report: Report, build: Path, text: Path) -> None:
    Path("search.toml").write_text(CONFIG)
    gaps, pruned_steps, all_steps = [], [], []
    with on_the_lab(4):
        for seed in SEEDS:
            settings = [f"data.path={text}", f"sweep.seed={seed}"]
            best, steps = search(build / "bin/run", *settings)
            early_best, early_steps = search(build / "bin/run", *settings, EARLY_STOP)
            print(
                f"seed {seed}: {early_best:.4f} in {early_steps} steps, against {best:.4f} in {steps}",
                flush=True,
            )
            gaps.append(100 * (early_best / best - 1))
            pruned_steps.append(float(early_steps))
            all_steps.append(float(steps))
    ours, full = (
        Samples("early stopping", pruned_steps, "steps"),
        Samples("the full search", all_steps, "steps"),
    )
    report.compare("Training steps of a search of 27 points", ours, full)
    report.target("at most a third of the steps", ours.median <= full.median / 3)
    report.compare("Its best loss", Samples("above that of the full search", gaps, "%"))
    report.target("within 1 %", statistics.median(gaps) <= 1)


if __name__ == "__main__":
    bench(main)
