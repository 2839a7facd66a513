"""chaos.py [--faults N] [--seed S] [--labs L] [--programs P ...]: throws seeded faults at runs on the lab.

Every run must complete with the weights of an undisturbed one, bit for bit, leave no process behind, and
load no damaged checkpoint. The seed fixes each run's program, shape, faults and delays; the machine's timing
decides what exactly a fault then meets. It exits 1 if any run does not hold up, and keeps that run's folder.
"""

import argparse
import collections
import contextlib
import functools
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import (
    OWN_FILES,
    Lab,
    Project,
    check_result,
    events,
    json_lines,
    process_stat,
    running_cluster,
    training_script,
    wait_until,
    waiting_processes,
)

FAULTS_PER_RUN = 7
SCRIPTS = ["trainer", "lightning", "ddp", "fsdp"]  # in scripts/
PROGRAMS = ["client", "gpt", "files", *SCRIPTS]
SCRIPT_ARGS = ["--epochs=100", "--pause=0.2"]
TIMES = ["recovery.heartbeat_timeout=5s", "recovery.hang_timeout=8s", "recovery.start_timeout=40s"]
TIMES += ["recovery.stop_timeout=8s", "launch.timeout=20s", "recovery.max_restarts=20"]
GPT = [
    "train.steps=1500",
    "model.dropout=0.1",
    "train.log_every=10",
    "checkpoint.every=25",
    "train.sample_length=0",
]
GPT += ["resources.cpus_per_rank=1", "env.OMP_WAIT_POLICY=passive"]


def weights_of(folder):
    return (folder / "checkpoints/last/model.safetensors").read_bytes()


@functools.cache
def undisturbed_gpt():
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch))
        return weights_of(project.submit(project.gpt(), *GPT, "resources.ranks_per_node=2", "--local"))


@functools.cache
def undisturbed_script(kind):
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch))
        config = training_script(project, kind, SCRIPT_ARGS[0])
        return (project.submit(config, "resources.ranks_per_node=2", "--local") / "final.txt").read_text()


class Trial:
    """One run on a cluster of its own, and the faults that it meets."""

    def __init__(self, lab, seed, program):
        self.lab = lab
        self.random = random.Random(seed)
        self.program = program
        self.damaged = []  # steps, each with the first attempt that could load it
        self.met = []
        settings = [*TIMES, "resources.nodes=2", f"resources.spare_nodes={self.random.choice([0, 1])}"]
        if self.random.random() < 0.5:  # the lab's GPUs are only device files
            settings += [f"resources.gpus_per_node={1 if program in ('gpt', *SCRIPTS) else 2}"]
        if self.program == "gpt":
            config, more = lab.gpt(), [*GPT, "train.device=cpu"]
        elif self.program in SCRIPTS:
            config = training_script(lab, self.program, *SCRIPT_ARGS)
            # Until a script reaches its training, only these two say that it resumes and that it hangs.
            more = ["recovery.restart=true", "recovery.silence_timeout=90s", "recovery.start_timeout=90s"]
            more += ["checkpoint.every=7"]
        else:
            config, more = lab.toy(self.program), ["resources.ranks_per_node=2", "recovery.restart=true"]
            more += [f"launch.tasks={self.random.choice(['per-rank', 'per-node'])}"]
        if self.program == "client":
            more += [f"checkpoint.every={self.random.choice(['10', '300ms'])}"]
            more += ["recovery.silence_timeout=40s"]  # for ranks that all freeze before one has connected
        if self.program == "files":
            more += [*OWN_FILES, "recovery.silence_timeout=8s"]
        self.folder = lab.submit(config, *settings, *more)

    def pause(self, longest):
        time.sleep(self.random.uniform(0, longest))

    def attempts(self):
        return len(list(self.folder.glob("events/attempt-*")))

    def has_ended(self):
        status = self.lab.status(self.folder)
        assert status["state"] in ("pending", "running", "completed"), status
        return status["state"] == "completed"

    def job(self):
        return self.lab.status(self.folder)["job_id"]

    def any_rank(self, share):
        def find():
            return sorted(self.lab.ranks(self.folder).items()) or (self.has_ended() and [(0, None)])

        ranks = wait_until(find, "there are ranks")
        return ranks[int(share * len(ranks))][1]

    def signal_rank(self, number, worker=False):
        pid = self.any_rank(self.random.random())
        stat = pid and process_stat(pid)
        with contextlib.suppress(ProcessLookupError):
            return bool(stat) and not os.kill(stat.parent if worker else pid, number)

    def any_node(self):
        """One that the attempt uses."""
        share = self.random.random()
        pid = self.any_rank(share)
        with contextlib.suppress(OSError, StopIteration):
            env = Path(f"/proc/{pid}/environ").read_text().split("\0")
            return next(item.partition("=")[2] for item in env if item.startswith("SLURMD_NODENAME="))

    def bring_back(self, node, attempt, steps):
        """Once the run has noticed, does at once what Slurm would in minutes, and then repairs the node."""
        verdicts = [self.folder / f"events/{kind}-{attempt}.jsonl" for kind in ("attempt", "rescue")]
        give_up = time.monotonic() + 40
        wait_until(
            lambda: (
                time.monotonic() > give_up or any(f.exists() and "decided" in f.read_text() for f in verdicts)
            ),
            "the run has a verdict",
        )
        self.pause(2)
        self.lab.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=chaos")
        for step in steps:
            self.lab.operate(step, node)
        self.lab.call("scontrol", "update", f"NodeName={node}", "State=RESUME", status=None)

    def wait_for_checkpoint(self):
        saves = lambda: set(self.folder.glob("c*/step-*"))  # noqa: E731
        before = saves()
        wait_until(lambda: saves() - before or self.has_ended(), "there is a new checkpoint")

    # The faults. Each returns whether it has found something to strike.

    def rank_exits(self):
        """Python exits with a traceback on INT; run-train crashes."""
        return self.signal_rank(signal.SIGSEGV if self.program == "gpt" else signal.SIGINT)

    def rank_is_killed(self):
        return self.signal_rank(signal.SIGKILL)

    def rank_is_frozen(self):
        return self.signal_rank(signal.SIGSTOP)

    def worker_is_killed(self):
        return self.signal_rank(signal.SIGKILL, worker=True)

    def node_crashes(self):
        silently, attempt = self.random.random() < 0.5, self.attempts() - 1
        if node := self.any_node():
            for step in ["cut", "crash"] if silently else ["crash"]:
                self.lab.operate(step, node)
            self.bring_back(node, attempt, ["mend", "boot"])
        return node

    def network_is_cut(self):
        attempt = self.attempts() - 1
        if node := self.any_node():
            self.lab.operate("cut", node)
            self.bring_back(node, attempt, ["mend"])
        return node

    def controller_restarts(self):
        """And a rank dies while it is away."""
        pid = self.any_rank(self.random.random())
        self.lab.operate("halt")
        with contextlib.suppress(ProcessLookupError, TypeError):
            os.kill(pid, signal.SIGKILL)
        self.pause(4)
        self.lab.operate("revive")
        return pid

    def job_is_preempted(self):
        self.lab.call("scontrol", "update", "PartitionName=train", f"GraceTime={self.random.choice([0, 20])}")
        return self.lab.preempt()

    def time_is_up(self):
        # Two allocations with no checkpoint would rightly end the run.
        self.wait_for_checkpoint()
        return self.lab.call("scancel", "-s", "USR1", self.job(), status=None).returncode == 0

    def run_is_stopped_and_resumed(self):
        self.lab.run("stop", self.folder)
        if self.lab.status(self.folder)["state"] == "stopped":
            return self.lab.run("resume", self.folder)

    def checkpoint_is_damaged(self):
        """A byte of the newest changes, while the ranks stand still."""
        pattern = "ckpt/step-*" if self.program == "files" else "checkpoints/step-*"
        wait_until(lambda: len(list(self.folder.glob(pattern))) > 2, "there are checkpoints")
        self.any_rank(0)
        ranks = self.lab.ranks(self.folder).values()
        with contextlib.suppress(OSError, ValueError):
            for pid in ranks:
                os.kill(pid, signal.SIGSTOP)
            newest = max(self.folder.glob(pattern), key=lambda path: int(path.stem[5:]))
            file = newest if newest.is_file() else max(filter(Path.is_file, newest.glob("[!m]*")))
            data = file.read_bytes()
            file.write_bytes(data[:-2] + bytes([b ^ 1 for b in data[-2:-1]]) + data[-1:])
            self.damaged.append((int(newest.stem[5:]), self.attempts()))
        for pid in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return ranks

    FAULTS = (
        rank_exits, rank_is_killed, rank_is_frozen, worker_is_killed, node_crashes, network_is_cut,
        controller_restarts, job_is_preempted, time_is_up, run_is_stopped_and_resumed, checkpoint_is_damaged,
    )  # fmt: skip

    # One of these may come right before another fault, which then meets the recovery.
    FIRST_OF_PAIR = (rank_exits, rank_is_killed, rank_is_frozen, worker_is_killed)

    def is_saving(self):
        if self.program != "files":
            return any(self.folder.glob("checkpoints/.partial-*"))
        return any(
            path.stat().st_size < 64 for path in sorted(self.folder.glob("ckpt/*"), key=os.path.getmtime)[-1:]
        )

    def strike(self, fault):
        """As the attempt starts, in its midst, or in a save. Then waits for the next attempt."""
        moment = self.random.choice(["starting", "training", "saving"])
        if moment != "starting" and self.program in SCRIPTS:
            self.wait_for_checkpoint()
            wait_until(lambda: len(waiting_processes(self.lab)) >= 2, "a restart would be warm")
        if moment != "starting":
            self.any_rank(0)
            self.pause(2 if self.program == "gpt" else 1)
        if moment == "saving":
            wait_until(
                lambda: (
                    self.is_saving()
                    or self.folder / "checkpoints/step-00001500" in self.folder.glob("checkpoints/*")
                ),
                "a save",
            )
        before = self.attempts()
        first = self.random.choice(self.FIRST_OF_PAIR)
        if self.random.random() < 0.3 and fault is not Trial.checkpoint_is_damaged and first(self):
            self.met.append((first.__name__, "in a pair"))
            self.pause(0.3)
        if fault(self):
            wait_until(
                lambda: self.attempts() > before or self.has_ended(), f"the run is past {fault.__name__}"
            )
            if self.attempts() > before:
                self.met.append((fault.__name__, moment))

    def play(self, faults):
        wait_until(self.attempts, "the run has begun")
        if self.program == "files":  # if its first and only file is cut short, no restart can load it
            wait_until(lambda: len(list(self.folder.glob("ckpt/*"))) > 1, "one file is whole")
        for fault in faults:
            if not self.has_ended():
                self.strike(fault)
        if self.program == "gpt":
            self.lab.run("wait", self.folder)
            assert weights_of(self.folder) == undisturbed_gpt()
        else:
            (self.folder / "finish").touch()
            self.lab.run("wait", self.folder)
            self.check_final_weights()
        self.lab.wait_for_no_processes()
        self.check_loads()

    def check_final_weights(self):
        if self.program in SCRIPTS:
            assert (self.folder / "final.txt").read_text() == undisturbed_script(self.program)
        else:
            check_result(self.folder)

    def check_loads(self):
        """toy.py says if it is handed a damaged checkpoint. Files of its own are for it to check."""
        if self.program == "client":
            assert not any("is damaged" in log.read_text() for log in self.folder.glob("logs/rank-*"))
        for step, attempt in self.damaged if self.program != "files" else []:
            lines = json_lines(self.folder / f"events/lead-{attempt}.jsonl")
            assert step not in [line["step"] for line in lines if line["event"] == "resumed"]


def try_run(seed, program, faults):
    """Returns the faults that the run met, or None if it did not hold up."""
    root = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
    with running_cluster(f"chaos{os.getpid()}x{seed}") as cluster:
        lab = Lab(root, cluster)
        try:
            trial = Trial(lab, seed, program)
            trial.play(faults)
        except Exception:
            shutil.copy(f"/tmp/slurm-lab-{cluster['LAB']}/slurmctld.log", root)
            print(
                f"run {seed} FAILED; see {root}\n{[f.__name__ for f in faults]}\n{traceback.format_exc()}",
                flush=True,
            )
            return None
        finally:
            lab.close()
    attempts, count = len(events(trial.folder, "started")), len(trial.met)
    warm = sum(event["warm"] for event in events(trial.folder, "began"))
    print(
        f"run {seed} ({trial.program}): the same weights after {count} faults and {attempts} attempts, "
        f"{warm} of them warm",
        flush=True,
    )
    shutil.rmtree(root)
    return trial.met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="at least so many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--labs", type=int, default=3, help="clusters at a time")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    args = parser.parse_args()
    if "gpt" in args.programs:
        undisturbed_gpt()

    lock, shuffler = threading.Lock(), random.Random(args.seed)
    deck, met, failed, seeds = [], [], [], iter(range(args.seed * 1000, sys.maxsize))

    def play_runs(_):
        while len(met) < args.faults and not failed:
            with lock:  # every kind comes up before any comes again
                while len(deck) < FAULTS_PER_RUN:
                    deck.extend(shuffler.sample(Trial.FAULTS, len(Trial.FAULTS)))
                seed, faults = next(seeds), [deck.pop(0) for _ in range(min(FAULTS_PER_RUN, args.faults))]
            result = try_run(seed, args.programs[seed % len(args.programs)], faults)
            failed.append(seed) if result is None else met.extend(result)

    with ThreadPoolExecutor(args.labs) as pool:
        list(pool.map(play_runs, range(args.labs)))
    for column in zip(*met, strict=True):
        print(", ".join(f"{name} {count}" for name, count in sorted(collections.Counter(column).items())))
    print(f"{len(met)} faults were survived; {len(failed)} runs failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
