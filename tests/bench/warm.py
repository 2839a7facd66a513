"""warm.py BUILD: the time from a PyTorch rank's death to the next finished step, warm and cold. Needs root.

It also measures what a waiting process costs while the program trains.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from common import (
    Command,
    Report,
    Samples,
    allocation,
    bench,
    cpu_seconds,
    in_turn,
    on_the_lab,
    output_of,
    times_in,
    torchrun_on_lab,
    wait_until,
)

DEATHS = 5

# The last rank notes when it has finished its first step, trains for some seconds, and is killed.
PLAN = f"""
import os, random, sys, time
from pathlib import Path
deaths = len(Path("deaths").read_text().split())
is_last_attempt = deaths == {DEATHS}
dies_at = None
def note(name):
    with open(name, "a") as file: print(time.time(), file=file)
def after_step():
    global dies_at
    if os.environ["RANK"] != "1": return
    if dies_at is None:
        note("starts")
        dies_at = time.time() + float(sys.argv[1]) + random.SystemRandom().random()
    if time.time() > dies_at and not is_last_attempt:
        note("deaths")
        os.kill(os.getpid(), 9)
    time.sleep(0.05)
"""

DDP = """
import os, torch, torch.distributed as dist
from plan import after_step, deaths, is_last_attempt
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.AdamW(model.parameters())
home = os.environ.get("RUN_DIR", ".")
if deaths: model.load_state_dict(torch.load(f"{home}/{deaths - 1}.pt"))
for step in range(1 if is_last_attempt else 10**9):
    model(torch.ones(8, 64)).sum().backward()
    optimizer.step()
    after_step()
    if step == 1 and dist.get_rank() == 0: torch.save(model.state_dict(), f"{home}/{deaths}.pt")
dist.destroy_process_group()
"""

# Under `run`, run.framework saves and resumes it. Under torchrun, Trainer does, but only the model:
# by itself it cannot load an optimizer's state on several CPU ranks.
TRAINER = """
import os, torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from plan import after_step, deaths, is_last_attempt
class Plan(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        after_step()
        control.should_training_stop = is_last_attempt
model = GPT2LMHeadModel(GPT2Config(vocab_size=256, n_positions=32, n_embd=32, n_layer=2, n_head=2))
data = [{"input_ids": row, "labels": row} for row in torch.arange(64 * 32).view(64, 32) % 256]
is_alone = "RUN_DIR" not in os.environ
options = TrainingArguments("out", max_steps=10**6, use_cpu=True, report_to=[], disable_tqdm=True,
                            save_strategy="steps" if is_alone else "no", save_steps=10,
                            save_only_model=is_alone, save_total_limit=2)
Trainer(model, options, train_dataset=data, callbacks=[Plan()]).train(is_alone and deaths > 0)
"""

# It trains until there is a file `measure`, and then prints the median time of 150 more steps.
STEADY = """
import os, statistics, time, torch, run_client
model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))
optimizer = torch.optim.AdamW(model.parameters())
times, step = [], 0
while len(times) < 150:
    start = time.perf_counter()
    model(torch.ones(256, 512)).mean().backward()
    optimizer.step()
    run_client.step(step := step + 1)
    if os.path.exists("measure"): times.append(time.perf_counter() - start)
print(1000 * statistics.median(times))
"""


def restarts(name: str, command: Command) -> Samples:
    files = Path("starts"), Path("deaths")
    for file in files:
        file.write_text("")
    # Otherwise torchrun's store would still hold the addresses of the ranks that it has restarted.
    output_of(command, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    starts, deaths = map(times_in, files)
    return Samples(name, [start - death for start, death in zip(starts[1:], deaths, strict=True)], "s")


def compare_restarts(report: Report, run: Path, script: str, seconds: int, settings: list[str]) -> None:
    """An attempt trains for `seconds`, which is enough for the waiting processes to get ready."""

    def with_run(wait: int, warm: str) -> Command:
        command = [sys.executable, script, str(wait)]
        return [
            run,
            "submit",
            "job.toml",
            f"run.command={command}",
            f"recovery.warm_start={warm}",
            *settings,
            "--here",
        ]

    options = ["--nproc-per-node=1", f"--max-restarts={DEATHS}", script, "1"]
    warm = restarts("run", with_run(seconds, "auto"))
    cold = restarts("run with a cold start", with_run(1, "false"))
    peer = restarts("torchrun", ["srun", "--ntasks=2", *torchrun_on_lab(*options, elastic=True)])
    report.compare(f"rank death to the next finished step of {script}, on 2 nodes", warm, cold, peer)
    report.target("5 times faster than both", 5 * warm.median <= min(cold.median, peer.median))


def waiting_process() -> int | None:
    """The one in this folder that has finished its imports."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            score, wait = ((process / name).read_text() for name in ("oom_score_adj", "wchan"))
            if (
                int(score) == 1000
                and wait.startswith("unix_stream")
                and (process / "cwd").resolve() == Path.cwd()
            ):
                return int(process.name)
    return None


def step_time(run: Path, warm: str, cpu_shares: list[float]) -> float:
    Path("measure").unlink(missing_ok=True)
    command: Command = [run, "submit", "steady.toml", f"recovery.warm_start={warm}", "--local"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as job:
        folder = Path(next(iter(job.stdout or ())).strip())
        wait_until(
            lambda: any('"progress"' in one.read_text() for one in folder.glob("events/lead-*")), "it trains"
        )
        if warm != "false":
            wait_until(waiting_process, "a process is waiting")
        Path("measure").touch()
        if pid := waiting_process():
            before = cpu_seconds(pid)
            time.sleep(1)
            cpu_shares.append(100 * (cpu_seconds(pid) - before))
    return float((folder / "logs/rank-0.log").read_text().split()[-1])


def compare_steps(report: Report, run: Path) -> None:
    Path("steady.toml").write_text(
        f'run.command = ["{sys.executable}", "steady.py"]\nresources.cpus_per_rank = 1'
    )
    cpu_shares: list[float] = []
    sides = {"with a waiting process": "auto", "without": "false"}
    warm, cold = in_turn(
        {name: partial(step_time, run, value, cpu_shares) for name, value in sides.items()}, 11, "ms"
    )
    report.compare("a training step", warm, cold)
    report.target("within 1 %", warm.median <= 1.01 * cold.median)
    report.target(
        f"the waiting process uses no CPU: {statistics.mean(cpu_shares):.3f} % of a core",
        max(cpu_shares) < 0.01,
    )


def main(report: Report, build: Path) -> None:
    run = build / "bin/run"
    os.environ["OMP_NUM_THREADS"] = "1"
    for name, text in {"plan.py": PLAN, "ddp.py": DDP, "trainer.py": TRAINER, "steady.py": STEADY}.items():
        Path(name).write_text(text)
    Path("job.toml").write_text("resources.nodes = 2")
    with on_the_lab(nodes=2), allocation("--nodes=2", "--ntasks-per-node=1"):
        compare_restarts(report, run, "ddp.py", 9, ["recovery.checkpoint_glob={run_dir}/*.pt"])
        compare_restarts(report, run, "trainer.py", 10, ["run.framework=auto", "checkpoint.every=10"])
    compare_steps(report, run)


if __name__ == "__main__":
    bench(main)
