"""hang.py BUILD: how soon a frozen rank is replaced, and that a long validation is left alone. Needs root.

Both sides have their default time-outs.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from common import (
    REPO,
    Command,
    Report,
    Samples,
    allocation,
    bench,
    on_the_lab,
    output_of,
    times_in,
    torchrun_on_lab,
    wait_until,
)

FREEZES = 3
PATIENCE = 60  # seconds that torchrun is given

# Rank 1 freezes at the 30th step of each attempt but the last. There, it takes 100 steps' time to validate.
PROGRAM = f"""
import os, signal, time, torch, torch.distributed as dist, run_client
from pathlib import Path
def note(name):
    with open(name, "a") as file: print(time.time(), file=file)
freezes = len(Path("freezes").read_text().split())
dist.init_process_group("gloo")
is_last_rank = dist.get_rank() == 1
run_client.latest_checkpoint()
for number in range(1, 41):
    time.sleep(0.2)
    dist.all_reduce(torch.ones(1))
    run_client.step(step := 100 * freezes + number)
    if number == 1:
        if is_last_rank: note("starts")
        with run_client.checkpoint(step) as folder: (folder / "state").touch()
    if number == 30 and is_last_rank and freezes < {FREEZES}:
        note("freezes")
        os.kill(os.getpid(), signal.SIGSTOP)
    if number == 30 and is_last_rank and freezes == {FREEZES}:
        time.sleep(100 * 0.2)
dist.destroy_process_group()
"""


def clear_notes() -> None:
    for name in ("starts", "freezes"):
        Path(name).write_text("")


def with_run(report: Report, run: Path) -> None:
    clear_notes()
    Path("job.toml").write_text(f'run.command = ["{sys.executable}", "train.py"]\nresources.nodes = 2')
    output_of([run, "submit", "job.toml", "--here"])
    starts, freezes = times_in("starts"), times_in("freezes")
    ours = Samples("run", [start - freeze for start, freeze in zip(starts[1:], freezes, strict=False)], "s")
    report.compare("from a rank's freezing to the next finished step, on 2 nodes", ours)
    report.target("each within 15 s", max(ours.values) <= 15)
    report.target("a validation as long as 100 steps is left alone", len(starts) == FREEZES + 1)


def with_torchrun() -> None:
    clear_notes()
    torchrun = torchrun_on_lab("--nproc-per-node=1", f"--max-restarts={FREEZES}", "train.py", elastic=True)
    command: Command = ["srun", "--ntasks=2", *torchrun]
    variables = {**os.environ, "PYTHONPATH": str(REPO / "share/python")}
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL) as job:
        try:
            wait_until(lambda: times_in("freezes"), "a rank has frozen")
            time.sleep(PATIENCE)
        finally:
            job.terminate()
    restarts = [start - times_in("freezes")[0] for start in times_in("starts")[1:]]
    print(f"  torchrun: {restarts[0]:.1f} s" if restarts else f"  torchrun: not within {PATIENCE} s")


def main(report: Report, build: Path) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    Path("train.py").write_text(PROGRAM)
    with on_the_lab(nodes=2), allocation("--nodes=2", "--ntasks-per-node=1"):
        with_run(report, build / "bin/run")
        with_torchrun()


if __name__ == "__main__":
    bench(main)
