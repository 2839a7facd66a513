"""The ordinary user and the administrator of tests/site-lab."""

import functools
import json
import os
import shlex
import subprocess

import support
from support import REPO, RUN, SYSTEM_PATH
from toy import undisturbed

SITE_LAB = REPO / "tests/site-lab"
NODES = ["gpu01", "gpu02", "gpu03", "gpu04"]
PATIENCE = 280  # seconds; less than SlurmdTimeout, so that no test passes by waiting for that

CONFIG = """
[run]
command = ["python3", "-S", "/home/ada/toy.py", "{params.kind}", "--pause=0.3"]
[params]
kind = "client"
[resources]
nodes = 2
gpus_per_node = 1
cpus_per_rank = 2
[checkpoint]
every = 5
"""


# Every look costs the emulated machines time.
wait_until = functools.partial(support.wait_until, patience=PATIENCE, pause=1)


class Site:
    def __init__(self, name):
        self.env = {"LAB": name, "PATH": SYSTEM_PATH}
        self.crashed = []

    def operate(self, *words, text=None, status=0):
        stdin = {"input": text} if text is not None else {"stdin": subprocess.DEVNULL}
        done = subprocess.run([SITE_LAB, *words], env=self.env, capture_output=True, timeout=900, **stdin)
        assert status is None or done.returncode == status, f"{words}: {done}"
        return done.stdout.decode()

    def is_up(self):
        return os.path.exists(f"/run/netns/{self.env['LAB']}-net")

    def admin(self, *argv):
        return self.operate("ctl", *argv).strip()

    def shell(self, line, **options):
        return self.operate("login", line, **options)

    def run(self, *args, **options):
        return self.shell(shlex.join(["./run", *map(str, args)]), **options)

    def install(self):
        self.shell("rm -f run; cat >run && chmod +x run", text=RUN.read_bytes())
        self.shell("cat >toy.py", text=(REPO / "tests/e2e/toy.py").read_bytes())
        self.shell("cat >job.toml", text=CONFIG.encode())

    def submit(self, *settings):
        return Run(self, self.run("submit", "job.toml", *settings).strip())

    def crash(self, node):
        self.operate("crash", node)
        self.crashed.append(node)

    def preempt(self):
        self.shell(f"sbatch --qos=urgent -N{len(NODES)} --exclusive -o /dev/null --wrap true")

    def repair(self):
        """Starts the crashed nodes again, and waits until Slurm has them back."""
        for node in self.crashed:
            self.admin("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=crashed")
            self.operate("boot", node)
        while self.crashed:
            node = self.crashed.pop()
            self.operate("ctl", "scontrol", "update", f"NodeName={node}", "State=RESUME", status=None)
            wait_until(lambda: "up" in self.operate("root", node, "echo up", status=None), f"{node} is up")  # noqa: B023
        wait_until(lambda: "*" not in self.admin("sinfo", "-h", "-o", "%t"), "all nodes answer")

    def reset(self):
        for host in ("login", "ctl"):
            self.operate("wake", host)
        self.admin("scancel", "--user=ada")
        self.repair()
        wait_until(
            lambda: self.admin("sinfo", "-h", "-o", "%D %t") == f"{len(NODES)} idle", "the lab is idle"
        )


class Run:
    """A run of toy.py. Its files are read on the file server's own disk, where no cache hides a change."""

    def __init__(self, site, folder):
        self.site = site
        self.folder = folder

    def on_server(self, line, **options):
        return self.site.operate(
            "root", "login", f"cd {self.folder.replace('/home', '/export')} && {line}", **options
        )

    def read(self, pattern):
        return self.on_server(f"cat {pattern} 2>/dev/null", status=None)

    def events(self, *names):
        lines = [json.loads(line) for line in self.read("events/*.jsonl").splitlines() if line.endswith("}")]
        return sorted((line for line in lines if line["event"] in names), key=lambda line: line["time"])

    def attempts(self):
        return len(self.events("started"))

    def newest_checkpoint(self):
        """Its manifest. The event of a checkpoint may stay in its node's cache for half a minute."""
        return json.loads(self.read("checkpoints/last/manifest.json") or '{"attempt": -1}')

    def wait_for_checkpoint(self, attempt=0):
        """Until this attempt, or a later one, has made one more."""
        before = self.newest_checkpoint()
        wait_until(
            lambda: (now := self.newest_checkpoint()) != before and now["attempt"] >= attempt,
            f"attempt {attempt} has a new checkpoint",
        )

    def order(self, rank, code):
        self.site.shell(f"cd {self.folder} && cat >draft && mv draft order-{rank}", text=code.encode())

    def status(self):
        return json.loads(self.site.run("status", self.folder, "--json"))

    def why(self, *fields):
        answer = json.loads(self.site.run("why", self.folder, "--json"))
        return tuple(answer[field] for field in fields)

    def nodes(self):
        return self.site.admin("scontrol", "show", "hostnames", self.job_field("%N")).split()

    def job(self):
        return self.events("submitted")[-1]["job_id"]

    def job_field(self, field):
        return self.site.admin("squeue", "-h", "-j", self.job(), "-o", field)

    def complete(self):
        """Lets toy.py finish, checks its result, and returns the run's status."""
        self.site.shell(f"touch {self.folder}/finish && timeout {PATIENCE} ./run wait {self.folder}")
        result = json.loads(self.read("result.json"))
        assert result["weight"] == undisturbed(result["steps"], result["world"])
        assert not self.events("passed_over", "started_over")
        return self.status()
