"""What the benchmarks share: a scratch folder, the lab, taking turns, and the report."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPO = HERE.parents[1]
LAB = REPO / "tests/slurm-lab"

Command = list[str | Path]

TORCHRUN: Command = [sys.executable, "-m", "torch.distributed.run"]
# A fixed address, which spares torchrun a rendezvous.
TORCHRUN_ALONE: Command = [*TORCHRUN, "--master-addr=127.0.0.1", "--master-port=29533"]


def torchrun_on_lab(*options: str | Path, elastic: bool = False) -> Command:
    """For srun to start on each of two nodes. It needs `elastic` to restart the ranks of both."""
    if elastic:
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=gpu01:29534", "--rdzv-id=bench"]
        return [*TORCHRUN, "--nnodes=2", *rendezvous, *options]
    static = [*TORCHRUN, "--nnodes=2", "--master-addr=gpu01", "--master-port=29534", *options]
    return ["sh", "-c", 'PET_NODE_RANK=$SLURM_NODEID exec "$@"', "sh", *static]


@dataclass
class Samples:
    name: str
    values: list[float]
    unit: str

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __str__(self) -> str:
        text = f"{self.name}: {self.median:.4g} {self.unit}"
        if len(self.values) == 1:
            return text
        low, _, high = statistics.quantiles(self.values, method="inclusive")
        return f"{text} (quartiles {low:.4g} to {high:.4g}, of {len(self.values)})"


class Report:
    def __init__(self) -> None:
        self.missed = False

    def compare(self, title: str, ours: Samples, *peers: Samples) -> None:
        print(f"\n{title}\n  {ours}", flush=True)
        for peer in peers:
            ratio = f", {peer.median / ours.median:.3g} times as much" if ours.median else ""
            print(f"  {peer}{ratio}", flush=True)

    def target(self, words: str, met: bool) -> None:
        print(f"  {'met' if met else 'MISSED'}: {words}", flush=True)
        self.missed |= not met


def bench(main: Callable[..., None]) -> None:
    """Calls main(report, BUILD, ARGUMENT...) in a scratch folder and home. Exits 1 if a target is missed."""
    if len(sys.argv) < 2:
        sys.exit(sys.modules["__main__"].__doc__)
    arguments = [Path(word).resolve() if Path(word).exists() else word for word in sys.argv[1:]]
    report = Report()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["HOME"] = scratch
        main(report, *arguments)
    sys.exit(1 if report.missed else 0)


def output_of(command: Command, **variables: str) -> str:
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def milliseconds(command: Command) -> float:
    start = time.perf_counter()
    output_of(command)
    return (time.perf_counter() - start) * 1000


def in_turn(sides: dict[str, Callable[[], float]], rounds: int, unit: str) -> Sequence[Samples]:
    """So that a change in the machine's load falls on all sides alike."""
    results = [Samples(name, [], unit) for name in sides]
    for _ in range(rounds):
        for result, measure in zip(results, sides.values(), strict=True):
            result.values.append(measure())
    return results


def time_in_turn(commands: dict[str, Command], rounds: int) -> Sequence[Samples]:
    """Whole commands, from start to exit, after a round that warms the caches."""
    sides: dict[str, Callable[[], float]] = {
        name: partial(milliseconds, one) for name, one in commands.items()
    }
    in_turn(sides, 1, "ms")
    return in_turn(sides, rounds, "ms")


def times_in(file: str | Path) -> list[float]:
    """The moments that a benchmark's ranks have noted there, one on each line."""
    return [float(line) for line in Path(file).read_text().split()]


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 240
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)


def cpu_seconds(pid: int) -> float:
    """Of the process's living threads."""
    return (
        sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


@contextlib.contextmanager
def on_the_lab(nodes: int, setting: str = "") -> Iterator[None]:
    """Starts a cluster, and moves this process to its login node, so that no wrapper is timed. Needs root."""
    name = f"bench{os.getpid()}"
    state = f"/tmp/slurm-lab-{name}"
    os.environ.update(LAB=name, SLURM_CONF=f"{state}/slurm.conf")
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, state, ignore_errors=True)
        stack.callback(output_of, [LAB, "down"])
        subprocess.run([LAB, "up", str(nodes), setting], check=True)
        guide = subprocess.Popen(
            [LAB, "login", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        with guide:
            next(iter(guide.stdout or ()))
            stack.callback(os.chdir, os.getcwd())
            folder = os.getcwd()
            for kind in ("net", "uts", "mnt"):
                stack.callback(os.setns, stack.enter_context(open(f"/proc/self/ns/{kind}")))
                with open(f"/proc/{guide.pid}/ns/{kind}") as namespace:
                    os.setns(namespace)
            os.chdir(folder)
        yield


@contextlib.contextmanager
def allocation(*options: str) -> Iterator[None]:
    """Gives this process the variables of a new job, as salloc would."""
    shell: Command = ["salloc", "--quiet", *options, "sh", "-c", "env | grep ^SLURM_; echo; exec cat"]
    before = dict(os.environ)
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        for line in job.stdout or ():
            if line == "\n":
                break
            name, _, value = line.strip().partition("=")
            os.environ[name] = value
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
