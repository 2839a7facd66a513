"""What the end-to-end tests share: a scratch project, the lab, and waiting."""

import contextlib
import json
import os
import pty
import random
import re
import shutil
import subprocess
import sys
import time
import types
from pathlib import Path

from toy import undisturbed

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RUN_BUILD", REPO / "build"))
RUN = BUILD / "bin/run"
PROBE = BUILD / "tests/probe"
LAB = REPO / "tests/slurm-lab"
SYSTEM_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
PATIENCE = int(os.environ.get("RUN_TEST_PATIENCE", 240))  # seconds; only a failing test waits this long

TINY_GPT = """
[data]
path = "input.txt"
[model]
layers = 2
width = 32
context = 16
[train]
steps = 20
batch_size = 12
log_every = 1
sample_length = 20
[optimizer]
lr = 3e-3
warmup_steps = 5
"""

# Shell for a rank: says that it is up, and waits until the test lets it go.
HOLD = 'echo $$ >"$RUN_DIR/up-$RANK"; until [ -e "$RUN_DIR/go" ]; do sleep 0.05; done'
# Text that would clear, retitle and reorder a terminal.
HOSTILE = "visible\x1b[2J\x1b]0;title\x07\x9b2J\u202e\x08"

PRELUDE = """
import os, signal, sys, time, run_client
from pathlib import Path
rank, attempt, home = int(os.environ["RANK"]), int(os.environ["RUN_ATTEMPT"]), Path(os.environ["RUN_DIR"])
"""

# Settings for toy.py.
TOY = [sys.executable, "-S", str(REPO / "tests/e2e/toy.py")]
OWN_FILES = (
    "recovery.checkpoint_glob={run_dir}/ckpt/*.txt",
    'recovery.resume_args=["--resume", "{checkpoint}"]',
)


def wait_until(condition, what, patience=PATIENCE, pause=0.01):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause)
    return result


def wait_for_ranks(folder, count):
    """The process ids of ranks that run HOLD."""
    files = [folder / f"up-{rank}" for rank in range(count)]
    wait_until(lambda: all(f.exists() and f.read_text() for f in files), "the ranks are up")
    return [int(f.read_text()) for f in files]


def process_stat(pid):
    """A process's state and parent; None if it has ended."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return None
    return None if state == "Z" else types.SimpleNamespace(state=state, parent=int(parent))


def without_children(pids):
    """Process ids do not tell which process is the parent, since they wrap around."""
    return [pid for pid in pids if (stat := process_stat(pid)) and stat.parent not in pids]


def waiting_processes(project):
    """Those that are kept for a warm start, and have finished their imports."""
    found = []
    for pid in project.processes():
        with contextlib.suppress(OSError):
            score, wait = (Path(f"/proc/{pid}/{name}").read_text() for name in ("oom_score_adj", "wchan"))
            if int(score) == 1000 and wait.startswith("unix_stream"):
                found.append(pid)
    return found


def json_lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]


def run_id(folder):
    return json.loads((folder / "run.json").read_text())["run_id"]


def as_submitted(dry_run, folder):
    """The script of a dry run, with the number and the id that a real submit has drawn."""
    return dry_run.replace("run_N", folder.name).replace("RUN_ID", run_id(folder))


def events(folder, name):
    files = sorted((folder / "events").glob("*.jsonl"))
    return [event for file in files for event in json_lines(file) if event["event"] == name]


def wait_for_steps(folder, attempt, count=1):
    """Until the attempt has logged so many steps."""
    wait_until(
        lambda: sum(line["attempt"] == attempt for line in json_lines(folder / "metrics.jsonl")) >= count,
        f"attempt {attempt} has made {count} steps",
    )


def order(folder, rank, code):
    """Has a rank of toy.py run the code."""
    (folder / "draft").write_text(code)
    (folder / "draft").rename(folder / f"order-{rank}")


def check_result(folder):
    """That toy.py has the weights of an undisturbed run."""
    result = json.loads((folder / "result.json").read_text())
    assert result["weight"] == undisturbed(result["steps"], result["world"])


def losses(folder):
    return {line["step"]: line["loss"] for line in json_lines(folder / "metrics.jsonl") if "loss" in line}


def metrics(folder):
    return json_lines(folder / "metrics.jsonl")


def load(folder, name="model", step=None):
    from safetensors.torch import load_file

    checkpoint = "last" if step is None else f"step-{step:08}"
    return load_file(folder / "checkpoints" / checkpoint / f"{name}.safetensors")


def final_weights(folder):
    return (folder / "checkpoints/last/model.safetensors").read_bytes()


def reports(folder):
    """What each rank of the probe has saved."""
    from safetensors.torch import load_file

    return [load_file(file) for file in sorted(folder.glob("rank-*.safetensors"))]


def rank_log(folder, rank=0):
    return (folder / f"logs/rank-{rank}.log").read_text()


def rank_env(folder, rank):
    lines = rank_log(folder, rank).splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def training_script(project, kind, *args):
    """The config of one of the scripts in scripts/: trainer, lightning, or a loop with ddp or fsdp."""
    shutil.copytree(REPO / "tests/e2e/scripts", project.dir, dirs_exist_ok=True)
    script = (
        [f"with_{kind}.py"] if kind in ("trainer", "lightning") else ["with_loop.py", f"--variant={kind}"]
    )
    command = json.dumps([sys.executable, *script, "--out={run_dir}", *args])
    return project.write(f'run = {{command = {command}, framework = "auto"}}\nresources.cpus_per_rank = 1')


def sample_text(length):
    words = ["the", "king", "shall", "not", "speak", "of", "love", "and", "war,", "my", "lord.\n", "é"]
    return " ".join(random.Random(0).choices(words, k=length))[:length]


class Project:
    """A user's folder and home, on this machine or, with a prefix, on the lab's login node."""

    def __init__(self, root, prefix=(), env=None):
        self.dir = root / "project"
        self.home = root / "home"
        self.tmp = root / "tmp"
        for folder in (self.dir, self.home, self.tmp):
            folder.mkdir(exist_ok=True)
        self.prefix = list(prefix)
        kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        self.env = {**kept, "HOME": str(self.home), "TMPDIR": str(self.tmp), **(env or {})}
        self.started = []

    def write(self, text, name="job.toml"):
        (self.dir / name).write_text(text)
        return name

    def command(self, command, more=""):
        return self.write(f"{more}\n[run]\ncommand = {json.dumps(command)}\n")

    def gpt(self, more="", length=20_000):
        self.write(sample_text(length), "input.txt")
        return self.write(more + TINY_GPT)

    def toy(self, kind="client", more="", args=()):
        return self.command([*TOY, kind, *args], f"checkpoint.every = 10\n{more}")

    def probe(self, more="", ranks=1):
        """The config of tests/probe, which trains unless params.scenario says otherwise."""
        return self.command(
            [str(PROBE)], f"resources.ranks_per_node = {ranks}\nrecovery.max_restarts = 0\n{more}"
        )

    def python(self, text, more=""):
        return self.command([*TOY[:2], self.write(PRELUDE + text, "train.py")], more)

    def status(self, folder):
        return json.loads(self.run("status", folder, "--json").stdout)

    def rows(self, *args, **options):
        return [json.loads(line) for line in self.run(*args, "--json", **options).stdout.splitlines()]

    def wrap(self, program, script):
        """Returns the variables under which the script stands in for the program, which it has as $REAL."""
        (self.tmp / program).write_text(f"#!/bin/sh\nREAL={shutil.which(program)}\n{script}\n")
        (self.tmp / program).chmod(0o755)
        return {"PATH": f"{self.tmp}:{self.env['PATH']}"}

    def why(self, folder, *fields):
        answer = json.loads(self.run("why", folder, "--json").stdout)
        return tuple(answer[field] for field in fields) if fields else answer

    def complete(self, folder):
        """Lets toy.py finish, checks its result, and returns the run's status."""
        (folder / "finish").touch()
        self.run("wait", folder)
        check_result(folder)
        self.wait_for_no_processes()
        return self.status(folder)

    def stop_during_a_slow_save(self, folder):
        """Stops a run whose save waits for the file `go`, and lets it go only after a short stop_timeout."""
        stop = self.start(RUN, "stop", folder)
        wait_until(lambda: events(folder, "stopping"), "the stop has begun")
        self.call("sleep", "1.5")  # so that the time-out has passed
        (folder / "go").touch()
        self.finish(stop)

    def ranks(self, folder):
        """The process id of each rank: the topmost process that has its variables."""
        found = {}
        for pid in self.processes():
            with contextlib.suppress(OSError):
                env = Path(f"/proc/{pid}/environ").read_bytes().decode().split("\0")
                is_waiting = int(Path(f"/proc/{pid}/oom_score_adj").read_text()) == 1000
                if f"RUN_DIR={folder}" in env and not is_waiting:
                    found.update((pid, int(item[5:])) for item in env if item.startswith("RANK="))
        return {found[pid]: pid for pid in sorted(without_children(found), reverse=True)}

    def start(self, *argv, env=None):
        process = subprocess.Popen(
            [*self.prefix, *map(str, argv)],
            cwd=self.dir,
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=PATIENCE)
        assert status is None or process.returncode == status, f"status {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def call(self, *argv, status=0, env=None):
        return self.finish(self.start(*argv, env=env), status)

    def run(self, *args, **options):
        return self.call(RUN, *args, **options)

    def submit(self, *args, **options):
        return Path(self.run("submit", *args, **options).stdout.removesuffix("\n"))

    def submit_in_background(self, *args):
        process = self.start(RUN, "submit", *args)
        line = process.stdout.readline()
        assert line, process.stderr.read()
        return process, Path(line.removesuffix("\n"))

    def files(self):
        return sorted(path for folder in (self.dir, self.home, self.tmp) for path in folder.rglob("*"))

    def processes(self):
        """Those that descend from this project's commands: they alone have its home."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if f"HOME={self.home}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                    found.append(int(entry.name))
            except OSError:
                continue
        return found

    def wait_for_no_processes(self):
        """A job's supervisor outlives the run's recorded end, and so `run wait`."""
        wait_until(lambda: not self.processes(), "all processes are gone")

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
            process.stdout.close()
            process.stderr.close()


def in_terminal(project, *args, **env):
    """What `run` writes to a terminal."""
    ours, theirs = pty.openpty()
    output = b""
    with subprocess.Popen(
        [RUN, *args], cwd=project.dir, env={**project.env, **env}, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):  # which ends it
            while piece := os.read(ours, 4096):
                output += piece
    os.close(ours)
    return output.decode()


class Terminal:
    """bash in the project's folder, in a tmux of its own."""

    def __init__(self, project):
        self.project = project
        self.socket = f"/tmp/run-test-tmux-{os.getpid()}"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "30", "bash --norc")

    def tmux(self, *args):
        return self.project.call("tmux", "-u", "-S", self.socket, *args, env={"LANG": "C.UTF-8"}).stdout

    def type(self, keys):
        self.tmux("send-keys", "-l", keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def ask(self, format):
        return self.tmux("display-message", "-p", format).strip()

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def wait_for(self, pattern):
        try:
            return wait_until(lambda: re.search(pattern, self.screen()), f"the screen shows {pattern}")
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.screen()}") from None

    def close(self):
        self.tmux("kill-server")
        Path(self.socket).unlink(missing_ok=True)


@contextlib.contextmanager
def running_cluster(name):
    """Starts a four-node Slurm cluster, and gives the variables that name it."""
    env = {"LAB": name, "PATH": SYSTEM_PATH}
    try:
        subprocess.run([LAB, "up"], env=env, check=True)
        yield env
    finally:
        subprocess.run([LAB, "down"], env=env, check=True)
        shutil.rmtree(f"/tmp/slurm-lab-{name}", ignore_errors=True)


class Lab(Project):
    def __init__(self, root, cluster):
        super().__init__(root, [LAB, "login"], cluster)
        self.cluster = cluster

    def operate(self, *words):
        """Crashes a node, cuts it off, and so on."""
        subprocess.run([LAB, *words], env=self.cluster, check=True)

    def job_field(self, job, field):
        return self.call("squeue", "-h", "-t", "all", "-j", job, "-o", field).stdout.strip()

    def preempt(self):
        return self.call(
            "sbatch", "--parsable", "-p", "urgent", "-N4", "--exclusive", "-o", "/dev/null", "--wrap", "true"
        )

    def job_of(self, folder):
        return events(folder, "submitted")[-1]["job_id"]

    def state(self, job):
        return self.job_field(job, "%T")

    def wait_for_state(self, job, state):
        wait_until(lambda: self.state(job) == state, f"job {job} is {state}")

    def start_on(self, node, *argv):
        return self.start(LAB, "on", node, *argv)

    def drain(self):
        # The lab is this test session's own, and so is every job in it.
        jobs = self.call("squeue", "-h", "-o", "%i").stdout.split()
        if jobs:
            self.call("scancel", *jobs)
        wait_until(lambda: not self.call("squeue", "-h").stdout, "the lab is idle")
