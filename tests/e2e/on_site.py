"""Recovery as an ordinary user meets it, on a cluster that is set up as computing centres have it.

`make test-site` runs this. If a lab with the name in LAB is up already, it is used, and left up.
"""

import collections
import contextlib
import json
import os
import random
import time

import pytest
from site_lab import SITE_LAB, Run, Site, wait_until
from support import OWN_FILES, Terminal

NFS = {"nfs4": "vers=4.2", "nfs3": "vers=3,nolock", "cached": "vers=4.2,actimeo=600"}
on_every_nfs = pytest.mark.parametrize("nfs", NFS, indirect=True)
HANG_TIMEOUT = 20

# Code for a rank of toy.py.
STOP_IN_A_SAVE = """
def write_half(path, *_):
    path.write_text("half")
    Path(os.environ["RUN_DIR"], "in-save").write_text("now")
    time.sleep(1000)
globals()["write"] = write_half
"""
LEAVE_FILES_OPEN = """
def write_and_keep_open(path, step, weight, _):
    os.write(os.open(path, os.O_WRONLY | os.O_CREAT), f"{step}\\n{weight}\\n".encode())
globals()["write"] = write_and_keep_open
"""
LOOK_AHEAD_AND_FAIL = """
def write_and_look(path, step, *rest, real=write):
    real(path, step, *rest)
    (path.parents[1] / f"step-{step:08}").exists()
    globals()["advance"] = lambda *_: 1 / 0
globals()["write"] = write_and_look
"""
USE_ALL_MEMORY = "kept = []\nwhile True: kept.append(b'x' * 2**26)"


@pytest.fixture(scope="session")
def whole_site():
    site = Site(os.environ.get("LAB", "site"))
    with contextlib.ExitStack() as stack:
        if not site.is_up():
            stack.callback(site.operate, "down")
            site.operate("up")
        site.install()
        yield site


@pytest.fixture
def nfs(request):
    return NFS[getattr(request, "param", "nfs4")]


@pytest.fixture
def site(whole_site, nfs):
    whole_site.reset()
    whole_site.operate("mount", nfs)
    yield whole_site
    for host in ("login", "ctl"):
        whole_site.operate("wake", host)
    whole_site.repair()


def start(site, *settings):
    run = site.submit(*settings)
    run.wait_for_checkpoint()
    return run


def check_nothing_lost(run, cause, attempts):
    status = run.complete()
    assert (status["state"], status["attempts"], status["lost_steps"]) == ("completed", attempts, 0)
    assert run.why("cause") == (cause,)


@on_every_nfs
def test_a_higher_qos_preempts_the_job(site):
    run = start(site)
    site.preempt()
    run.wait_for_checkpoint(attempt=1)
    check_nothing_lost(run, "preempted", attempts=2)


def test_the_job_reaches_its_time_limit(site):
    run = start(site, "resources.time=1m")
    run.wait_for_checkpoint(attempt=1)
    status = run.complete()
    assert (status["state"], status["lost_steps"]) == ("completed", 0)
    assert run.why("cause") == ("time_limit",)


def cut_power(site, node_index, spares, in_save):
    """Returns the run, and the time of the cut."""
    run = start(site, f"resources.spare_nodes={spares}")
    node, job = run.nodes()[node_index], run.job()
    run.order(node_index, LEAVE_FILES_OPEN)
    for _ in range(2):
        run.wait_for_checkpoint()
    if in_save:
        run.order(node_index, STOP_IN_A_SAVE)
        wait_until(lambda: run.read("in-save"), "the rank is in its save")
    acknowledged = run.newest_checkpoint()["step"]
    cut_at = time.time()
    site.crash(node)
    run.wait_for_checkpoint(attempt=1)
    assert "down" not in site.admin("sinfo", "-h", "-n", node, "-o", "%T")
    assert (run.job() == job) == (spares > 0 and node_index > 0)
    status = run.complete()
    assert (status["state"], status["attempts"]) == ("completed", 2)
    assert run.why("cause", "host") == ("node_lost", node)
    assert run.events("resumed")[-1]["step"] >= acknowledged
    return run, cut_at


@pytest.mark.parametrize("spares", [0, 1])
@pytest.mark.parametrize("node_index", [0, 1], ids=["batch_node", "other_node"])
def test_a_node_loses_power(site, node_index, spares):
    run, cut_at = cut_power(site, node_index, spares, in_save=False)
    first_steps = {}
    for line in map(json.loads, run.read("metrics.jsonl").splitlines()):
        first_steps.setdefault(line["attempt"], line["time"])
    print(
        f"\nto the first step: {first_steps[0] - run.events('launched')[0]['time']:.1f} s from the submit,"
        f" {first_steps[1] - cut_at:.1f} s from the power cut"
    )


@pytest.mark.parametrize(
    ("nfs", "node_index", "spares"),
    [
        *[("nfs4", node_index, spares) for node_index in (0, 1) for spares in (0, 1)],
        *[(nfs, node_index, node_index) for nfs in ("nfs3", "cached") for node_index in (0, 1)],
    ],
    indirect=["nfs"],
)
def test_a_node_loses_power_in_a_save(site, node_index, spares):
    cut_power(site, node_index, spares, in_save=True)


@on_every_nfs
def test_a_node_resumes_from_a_checkpoint_that_it_has_seen_missing(site):
    run = start(site)
    run.order(1, LOOK_AHEAD_AND_FAIL)
    wait_until(lambda: run.attempts() > 1, "the run has restarted")
    assert run.complete()["attempts"] == 2


@on_every_nfs
def test_a_program_with_its_own_files_is_restarted(site):
    run = site.submit("params.kind=files", *OWN_FILES)
    wait_until(lambda: len(run.on_server("ls ckpt", status=None).split()) > 1, "one file is whole")
    run.order(1, "1 / 0")
    wait_until(lambda: run.attempts() > 1, "the run has restarted")
    assert run.complete()["attempts"] == 2
    assert run.events("resumed_file")


def test_the_owner_looks_inside_a_run_and_another_user_cannot(site, project):
    run = start(site)
    node = run.nodes()[1]
    terminal = Terminal(project)
    try:
        terminal.type(f"PATH={site.env['PATH']} LAB={site.env['LAB']} {SITE_LAB} terminal\n")
        terminal.wait_for(r"login.*\$")
        terminal.type("./run top; ./run stacks; echo status $?\n")
        terminal.wait_for(rf"\n +1 +{node} +\d+ +\d+% .*\dM")
        terminal.type("q")
        terminal.wait_for(r"toy\.py:\d+\)\n(.*\n)*status 0")
        terminal.type("clear; ./run shell --rank 1; echo status $?\n")
        terminal.wait_for(rf"rank 1 on {node}\$")
        terminal.type("echo $(id -un) $RANK $(cat /proc/self/cgroup); exit\n")
        terminal.wait_for(rf"\nada 1 .*/job_{run.job()}/(.*\n)+status 0")
        run.order(1, "answer = 41; breakpoint()")
        wait_until(lambda: run.status()["breakpoint_ranks"] == [1], "rank 1 waits")

        site.shell("chmod a+rx .")
        as_other = "setpriv --reuid=65534 --regid=65534 --clear-groups"
        for command in ("top", "stacks", "shell", "debug"):
            line = f"{as_other} /home/ada/run {command} {run.folder} 2>&1"
            assert "belongs to another user" in site.operate("root", "login", line, status=2)
        line = f"{as_other} cat {run.folder}/events/.live* 2>&1"
        assert "Permission denied" in site.operate("root", "login", line, status=1)

        terminal.type("clear; ./run debug; echo status $?\n")
        terminal.wait_for(r"\(Pdb\)")
        terminal.type("p answer + 1\nc\n")
        terminal.wait_for(r"42\n(.*\n)*.*rank 1 continues\nstatus 0")
    finally:
        terminal.close()
    assert run.complete()["attempts"] == 1


def test_a_rank_runs_out_of_memory(site):
    run = start(site, "resources.memory=300M")
    run.order(1, USE_ALL_MEMORY)
    run.wait_for_checkpoint(attempt=1)
    assert run.complete()["attempts"] == 2
    assert run.why("cause", "rank") == ("oom", 1)


@on_every_nfs
def test_the_file_server_stalls(site):
    run = start(site, f"recovery.hang_timeout={HANG_TIMEOUT}s")
    job, until = run.job(), time.monotonic() + 2 * HANG_TIMEOUT
    site.operate("stall", "login")
    comment = lambda: site.admin("squeue", "-h", "-j", job, "-o", "%k")  # noqa: E731
    wait_until(
        lambda: "waits for the file system" in comment() and time.monotonic() > until, "squeue says so"
    )
    site.operate("wake", "login")
    run.wait_for_checkpoint()
    wait_until(lambda: "waits" not in comment(), "squeue no longer says so")
    check_nothing_lost(run, "storage", attempts=1)


def test_the_quota_is_full(site):
    run = start(site, "recovery.max_restarts=0")
    used = int(run.on_server("quota --no-wrap -v -u ada | awk 'END { print $2 }'"))
    run.on_server(f"setquota -u ada 0 {used + 1000} 0 0 /export")
    try:
        run.order(1, "(home / 'large').write_bytes(bytes(2**23))")
        site.run("wait", run.folder, status=1)
    finally:
        run.on_server("setquota -u ada 0 0 0 0 /export")
    cause, hint = run.why("cause", "hint")
    assert cause == "storage" and "quota is full" in hint
    site.run("resume", run.folder)
    assert run.complete()["state"] == "completed"


def stall_for(site, host, seconds):
    site.operate("stall", host)
    time.sleep(seconds)
    site.operate("wake", host)


def test_the_controller_stalls_as_the_job_starts_and_as_it_stops(site):
    run = site.submit()
    wait_until(run.attempts, "the job has started")
    stall_for(site, "ctl", 30)
    run.wait_for_checkpoint()
    job = run.job()
    wait_until(lambda: "Requeue=1" in site.admin("scontrol", "show", "job", job), "the job may be requeued")
    site.admin("scancel", "--signal=USR1", job)
    stall_for(site, "ctl", 30)
    run.wait_for_checkpoint(attempt=1)
    check_nothing_lost(run, "time_limit", attempts=2)
    assert run.job() == job


def test_a_sweep_is_larger_than_the_submit_limit_and_a_point_is_preempted(site):
    def sweep(points):
        command = ["python3", "-S", "/home/ada/toy.py", "client", "--steps=30", "--pause=0.3"]
        text = f"run.command = {json.dumps(command)}\nsweep.'params.seed' = {list(range(points))}\n"
        site.shell(
            "cat >sweep.toml", text=f"{text}resources = {{gpus_per_node = 2, cpus_per_rank = 2}}".encode()
        )
        return "sweep.toml"

    assert "has room for only 20" in site.run("doctor", sweep(24))
    runs = [Run(site, folder) for folder in site.run("submit", sweep(24)).split()]
    wait_until(lambda: runs[0].events("ended"), "the first points have ended")
    site.preempt()
    folder = os.path.dirname(runs[0].folder)
    site.run("wait", folder, status=None)
    # Slurm 22.05 sometimes fails a job before its script starts, in a race with the job's private /tmp.
    for run in runs:
        if "container_g_join failed" in run.read("logs/job.log") and run.status()["state"] == "failed":
            site.run("resume", run.folder)
    site.run("wait", folder)
    states = [run.status() for run in runs]
    assert {(status["state"], status["lost_steps"]) for status in states} == {("completed", 0)}
    assert {event["cause"] for run in runs for event in run.events("stopping")} == {"preempted"}


def test_packed_points_share_a_gpu_under_cgroups_and_are_preempted_together(site):
    settings = ["resources.nodes=1", "sweep.params.x=[0, 1]", "sweep.pack=2"]
    runs = [Run(site, folder) for folder in site.run("submit", "job.toml", *settings).split()]
    for run in runs:
        run.wait_for_checkpoint(attempt=0)
    assert site.shell("squeue -h -o %b").split() == ["gres:gpu:1"]
    site.preempt()
    for run in runs:
        run.wait_for_checkpoint(attempt=1)
    for run in runs:
        assert run.complete()["lost_steps"] == 0


def test_init_and_doctor_know_the_account_its_qos_and_a_gpus_share(site):
    config = site.run("init", "-")
    for line in ('account = "vision"', "cpus_per_rank = 2", 'memory_per_gpu = "570M"', "at most 1d"):
        assert line in config
    assert "QOS normal: up to 1d, 20 jobs in the queue; preempted by urgent, with 30s of grace time" in config
    site.shell("cat >first.toml", text=config.encode())
    site.run("submit", "first.toml", "run.command=true", "--wait")
    said = site.run("doctor", "job.toml", "resources.time=36h", "slurm.qos=normal", status=None)
    assert "36h asked for, but your QOS or account allows 1d" in said
    assert "your accounts are vision" in site.run("doctor", "job.toml", "slurm.account=speech", status=1)


def test_random_faults_leave_the_result_as_it_is(site):
    chance = random.Random(int(os.environ.get("SEED", 0)))

    def order(code):
        return lambda run: run.order(chance.randrange(2), code)

    def power_cut(run):
        site.crash(chance.choice(run.nodes()[:2]))

    def with_a_killed_rank(host, seconds):
        def strike(run):
            run.order(chance.randrange(2), "time.sleep(3); os.kill(os.getpid(), signal.SIGKILL)")
            time.sleep(1)
            stall_for(site, host, seconds)

        return strike

    faults = {
        "a rank raises": order("1 / 0"),
        "a rank is killed": order("os.kill(os.getpid(), signal.SIGKILL)"),
        "a rank hangs": order("time.sleep(1000)"),
        "a rank runs out of memory": order(USE_ALL_MEMORY),
        "a worker is killed": order("os.kill(os.getppid(), signal.SIGKILL)"),
        "a power cut": power_cut,
        "a preemption": lambda _: site.preempt(),
        "a stop and a resume": lambda run: [site.run(command, run.folder) for command in ("stop", "resume")],
        "a rank is killed while the file server stalls": with_a_killed_rank("login", 10),
        "a rank is killed while the controller stalls": with_a_killed_rank("ctl", 10),
    }
    met = collections.Counter()
    while met.total() < int(os.environ.get("RUN_SITE_FAULTS", 50)):
        settings = [
            f"resources.spare_nodes={chance.randrange(2)}",
            "resources.memory=300M",
        ]
        run = start(site, f"recovery.hang_timeout={HANG_TIMEOUT}s", *settings)
        for name in chance.sample(list(faults), len(faults)):
            attempts = run.attempts()
            time.sleep(chance.uniform(0, 2))
            faults[name](run)
            run.wait_for_checkpoint(attempt=attempts)
            site.repair()
            met[name] += 1
            print(f"{met.total()}: {name}", flush=True)
        assert run.complete()["state"] == "completed"
