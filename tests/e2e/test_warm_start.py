"""A restart in a Python process that was kept waiting must look to the program like any other."""

import json
import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest
from support import events, json_lines, process_stat, rank_log, wait_until, waiting_processes

# It notes what it sees in each attempt, and trains until the test kills it or makes the file `finish`.
PROGRAM = """
import json, os, random, signal, sys, threading, time, traceback
was_loaded = "heavy" in sys.modules
{before}
import heavy
import run_client
run_client.latest_checkpoint()
{after}
seen = dict(
    was_loaded=was_loaded, name=__name__, file=__file__, argv=sys.argv, path=sys.path, cwd=os.getcwd(),
    env=dict(os.environ), threads=threading.active_count(), fds=len(os.listdir("/proc/self/fd")),
    frames=len(traceback.extract_stack()), oom=open("/proc/self/oom_score_adj").read(),
    signals=[line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn", "SigCgt"))],
    draw=random.random(), imported_with=heavy.variables,
)
with open(os.path.join(os.environ["RUN_DIR"], "seen-" + os.environ["RANK"]), "a") as file:
    print(json.dumps(seen | dict(pid=os.getpid())), file=file)
step = 0
while not os.path.exists(os.path.join(os.environ["RUN_DIR"], "finish")):
    run_client.step(step := step + 1)
    if os.path.exists(os.path.join(os.environ["RUN_DIR"], "import-more")):
        import later
    time.sleep(0.01)
"""
HEAVY = """
import os, sys
variables = {name: os.environ.get(name) for name in ("RANK", "RUN_ATTEMPT", "MODE")}
print("heavy is imported for attempt", os.environ["RUN_ATTEMPT"], file=sys.stderr)
"""
# The user's own sitecustomize tells the test which Pythons have started.
CUSTOMIZE = """
import os
with open(os.path.join(os.environ["RUN_DIR"], "pythons"), "a") as file:
    print(os.environ["RUN_ATTEMPT"], os.getpid(), file=file)
"""
PER_ATTEMPT = {"RUN_ATTEMPT", "RUN_SOCKET", "RUN_MONITOR_SOCKET", "TORCHELASTIC_RESTART_COUNT"}


def start(project, *settings, before="", after="", heavy="", command=None, files=None):
    packages = project.tmp / "site-packages"
    packages.mkdir()
    modules = {
        "heavy": HEAVY + textwrap.dedent(heavy),
        "later": "",
        "sitecustomize": CUSTOMIZE,
        **(files or {}),
    }
    for name, text in modules.items():
        (packages / f"{name}.py").parent.mkdir(exist_ok=True)
        (packages / f"{name}.py").write_text(text)
    project.write(PROGRAM.format(before=before, after=after), "train.py")
    more = f'env.PYTHONPATH = "{packages}"\nrecovery.stop_timeout = "1s"'  # which makes heartbeats frequent
    config = project.command(command or [sys.executable, "train.py", "--lr", "3"], more)
    return project.submit_in_background(config, *settings, *([] if project.prefix else ["--local"]))[1]


def seen(folder, attempt, rank=0):
    return wait_until(lambda: json_lines(folder / f"seen-{rank}")[attempt:], f"attempt {attempt} runs")[0]


def wait_for_settled(project, folder, attempt=1, ranks=1):
    """Until the processes for that attempt are ready, or have given up."""

    def has_settled():
        lines = (folder / "pythons").read_text().splitlines() if (folder / "pythons").exists() else []
        pids = {int(line.split()[1]) for line in lines if line.startswith(f"{attempt} ")}
        ready = waiting_processes(project)
        return len(pids) >= ranks and all(pid in ready or not process_stat(pid) for pid in pids)

    wait_until(has_settled, "the waiting processes have done their imports")


def restart(folder, attempt=1):
    """Kills rank 0, and returns what it sees in the next attempt."""
    os.kill(seen(folder, attempt - 1)["pid"], signal.SIGKILL)
    return seen(folder, attempt)


def finish(project, folder):
    (folder / "finish").touch()
    project.run("wait", folder)
    project.wait_for_no_processes()


def why_cold(folder):
    return events(folder, "began")[-1]["why_cold"]


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-u", "-X", "utf8", "train.py", "two words"],
        [sys.executable, "-um", "train", "--lr=3"],
        f"MODE=x {sys.executable} train.py --out $RUN_DIR '[1]'",
    ],
    ids=["script", "module", "shell"],
)
def test_a_warm_start_looks_like_a_cold_one(project, command):
    folder = start(project, "launch.wrapper=['env', 'WRAPPED=1']", command=command)
    cold = seen(folder, 0)
    for attempt in (1, 2):
        wait_for_settled(project, folder, attempt)
        assert f"for attempt {attempt}" not in rank_log(folder)
        assert len(json_lines(folder / "seen-0")) == attempt
        warm = restart(folder, attempt)
        assert warm["was_loaded"] and not cold["was_loaded"]
        assert {name for name in cold if cold[name] != warm[name]} == {
            "was_loaded",
            "env",
            "draw",
            "pid",
            "imported_with",
        }
        assert {name for name, _ in cold["env"].items() ^ warm["env"].items()} == PER_ATTEMPT
        assert warm["imported_with"] == cold["imported_with"] | {"RUN_ATTEMPT": str(attempt)}
    finish(project, folder)
    assert rank_log(folder).splitlines() == [f"heavy is imported for attempt {number}" for number in range(3)]
    assert [event["warm"] for event in events(folder, "began")] == [False, True, True]


@pytest.mark.parametrize("tasks", ["per-rank", "per-node"])
def test_all_ranks_of_a_job_start_warm(lab, tasks):
    folder = start(lab, "resources.nodes=2", "resources.ranks_per_node=2", f"launch.tasks={tasks}")
    wait_for_settled(lab, folder, ranks=4)
    restart(folder)
    for rank in range(4):
        warm = seen(folder, 1, rank)
        assert warm["was_loaded"] and warm["imported_with"]["RANK"] == str(rank)
    finish(lab, folder)


def test_restarts_stay_warm_on_a_failing_node_that_nothing_can_replace(lab):
    folder = start(lab, "resources.nodes=4")
    for attempt in (1, 2, 3):
        wait_for_settled(lab, folder, attempt, ranks=4)
        assert restart(folder, attempt)["was_loaded"]
    finish(lab, folder)


def test_a_program_without_the_client_gets_its_checkpoint(project):
    script = """
import json, os, sys, time
was_loaded = "heavy" in sys.modules
import heavy, colorsys
home = os.environ["RUN_DIR"]
open(home + "/last step.txt", "w").write(os.environ["RUN_ATTEMPT"])
with open(home + "/seen-0", "a") as file:
    seen = dict(was_loaded=was_loaded, argv=sys.argv, env=dict(os.environ), pid=os.getpid())
    print(json.dumps(seen), file=file)
while not os.path.exists(home + "/finish"): time.sleep(0.01)
"""
    settings = [
        "recovery.checkpoint_glob={run_dir}/*step.txt",
        'recovery.resume_args=["--from", "{checkpoint}"]',
    ]
    folder = start(project, *settings, command=[sys.executable, project.write(script, "own.py")])
    for attempt in (1, 2):
        wait_for_settled(project, folder, attempt)
        warm = restart(folder, attempt)
        assert warm["was_loaded"]
        assert warm["argv"] == ["own.py", "--from", f"{folder}/last step.txt"]
        assert warm["env"]["RUN_CHECKPOINT"] == warm["argv"][-1]
    finish(project, folder)


def test_what_is_imported_in_training_is_caught_up_with(project):
    marks = "import colorsys, os; open(os.path.expandvars('$RUN_DIR/later-$RUN_ATTEMPT'), 'w').close()"
    folder = start(project, files={"later": marks})
    wait_for_settled(project, folder)
    waiting = waiting_processes(project)
    (folder / "import-more").touch()
    wait_until((folder / "later-1").exists, "the waiting process has the new module")
    wait_for_settled(project, folder)
    assert [restart(folder)["pid"]] == waiting
    finish(project, folder)


def test_a_module_that_was_only_looked_for_is_not_imported(project):
    probe = "import importlib.util; assert importlib.util.find_spec('later')"
    folder = start(project, before=probe, files={"later": "import os; os._exit(1)"})
    wait_for_settled(project, folder)
    assert restart(folder)["was_loaded"]
    finish(project, folder)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (
            {"before": "os.environ['MODE'] = 'fast'"},
            "the program sets MODE before it imports heavy; use [env] for that",
        ),
        ({"heavy": "import random; random.random()"}, "importing heavy changes Python's random state"),
        (
            {"heavy": "import signal; signal.signal(signal.SIGUSR2, print)"},
            "importing heavy changes a signal handler",
        ),
        ({"heavy": "import logging; logging.basicConfig()"}, "importing heavy changes the root logger"),
        ({"before": "os.chdir('/')"}, "the program changes its folder before it imports heavy"),
        ({"heavy": "import plugin"}, "importing heavy needs the program's own module plugin"),
        ({"heavy": "import mpi4py.MPI", "files": {"mpi4py/MPI": ""}}, "importing heavy starts MPI"),
    ],
    ids=["variable", "random", "signal", "logging", "folder", "plugin", "mpi"],
)
def test_an_import_whose_order_matters_is_left_to_the_program(project, program, reason):
    project.write(
        "import os; open(os.environ['RUN_DIR'] + '/plugin-' + os.environ['RUN_ATTEMPT'], 'w')", "plugin.py"
    )
    folder = start(project, **program)
    wait_for_settled(project, folder)
    assert not (folder / "plugin-1").exists()
    assert not restart(folder)["was_loaded"]
    finish(project, folder)
    assert why_cold(folder) == reason


@pytest.mark.usefixtures("as_root")
def test_the_imports_before_one_that_uses_the_gpu_are_still_done(project):
    os.mknod(project.tmp / "nvidia0", 0o20600, os.makedev(1, 3))
    opens_gpu = f"import colorsys; gpu = open('{project.tmp}/nvidia0')"
    folder = start(project, after="import kernels", files={"kernels": opens_gpu})
    wait_for_settled(project, folder)
    (waiting,) = waiting_processes(project)
    assert not any("nvidia" in os.readlink(link) for link in Path(f"/proc/{waiting}/fd").iterdir())
    assert restart(folder)["was_loaded"]
    finish(project, folder)
    assert why_cold(folder) == "importing kernels uses the GPU"


@pytest.mark.parametrize(
    ("command", "setting", "reason"),
    [
        (
            f"echo ran >>$RUN_DIR/before && {sys.executable} train.py",
            "run.name=a",
            "not a single call of python",
        ),
        (None, """launch.wrapper=['sh', '-c', 'echo ran >>$RUN_DIR/before; "$@"', 'sh']""", "wrapper would"),
        (None, "setup.rank=['echo ran >>$RUN_DIR/before']", "setup.rank would have to run"),
    ],
    ids=["shell", "wrapper", "setup"],
)
def test_nothing_of_the_users_runs_early(project, command, setting, reason):
    folder = start(project, setting, command=command)
    wait_until(lambda: len(events(folder, "progress")) >= 2, "heartbeats have passed since the first step")
    assert (folder / "before").read_text() == "ran\n"
    assert not restart(folder)["was_loaded"]
    finish(project, folder)
    assert reason in why_cold(folder)


@pytest.mark.parametrize(
    ("heavy", "what"),
    [
        ("import argparse; argparse.ArgumentParser().parse_known_args()", "the arguments"),
        ("os.getenv('RUN_CHECKPOINT')", "RUN_CHECKPOINT"),
    ],
)
def test_an_import_that_looks_for_the_checkpoint_is_left_to_the_program(project, heavy, what):
    folder = start(project, "recovery.checkpoint_glob={run_dir}/*.pt", heavy=heavy)
    wait_for_settled(project, folder)
    assert not restart(folder)["was_loaded"]
    finish(project, folder)
    assert why_cold(folder) == f"importing heavy reads {what} before the checkpoint is known"


def test_a_module_that_trains_while_it_is_imported_is_not_imported_early(project):
    files = {"trainer": PROGRAM.format(before="", after="")}
    folder = start(project, command=[sys.executable, project.write("import trainer", "go.py")], files=files)
    wait_for_settled(project, folder)
    assert len(json_lines(folder / "seen-0")) == 1
    finish(project, folder)


def test_the_programs_own_copy_of_an_installed_module_stays_in_use(project):
    (project.dir / "vendor").mkdir()
    project.write("copy = 'own'", "vendor/later.py")
    before = "sys.path.insert(0, 'vendor'); import later; sys.path.pop(0); assert later.copy == 'own'"
    folder = start(project, before=before, heavy="import later")
    wait_for_settled(project, folder)
    assert restart(folder)["env"]["RUN_ATTEMPT"] == "1"
    finish(project, folder)
    assert why_cold(folder) == "importing heavy needs the program's own module later"


def test_a_user_can_allow_setup_rank_to_run_early(project):
    set_up = f"setup.rank=['export MODE=set-up', '{sys.executable} -m colorsys']"
    folder = start(project, set_up, "recovery.warm_start=true", command=[sys.executable, "-m", "train"])
    wait_until(lambda: waiting_processes(project), "a process is ready")
    warm = restart(folder)
    assert warm["was_loaded"] and warm["imported_with"]["MODE"] == "set-up"
    finish(project, folder)


def test_a_warm_start_that_fails_costs_no_restart(project):
    folder = start(project, "recovery.max_restarts=1", before="assert not was_loaded")
    wait_for_settled(project, folder)
    assert restart(folder)["env"]["RUN_ATTEMPT"] == "2"
    finish(project, folder)
    assert "the warm start failed before its first step" in events(folder, "decided")[1]["reason"]


def test_a_waiting_process_that_is_killed_is_no_fault(project):
    folder = start(project)
    wait_for_settled(project, folder)
    (waiting,) = waiting_processes(project)
    os.kill(waiting, signal.SIGKILL)
    wait_until(lambda: not process_stat(waiting), "it has died")
    assert restart(folder)["env"]["RUN_ATTEMPT"] == "1"
    finish(project, folder)
    assert why_cold(folder) == "the waiting process has died"


@pytest.mark.usefixtures("as_root")
def test_a_waiting_process_gives_way_when_memory_is_short(project):
    meminfo = project.tmp / "meminfo"
    meminfo.write_text("MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\n")
    mount = f'mount --bind {meminfo} /proc/meminfo && exec "$@" --local'
    project.prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    folder = start(project)
    project.prefix = []
    wait_for_settled(project, folder)
    with meminfo.open("r+") as file:
        file.write("MemTotal: 8388608 kB\nMemAvailable: 0524288 kB\n")
    wait_until(lambda: not waiting_processes(project), "it is gone")
    assert not restart(folder)["was_loaded"]
    finish(project, folder)
    assert why_cold(folder).startswith("only 512M of 8G of memory were free")


@pytest.mark.usefixtures("as_root")
def test_compile_caches_outlast_a_containers_temporary_folder(project):
    (project.home / "tmp").mkdir()
    mount = f'mount -t tmpfs none {project.home}/tmp && TMPDIR={project.home}/tmp exec "$@"'
    wrapper = json.dumps(["unshare", "--mount", "sh", "-c", mount, "sh"])
    caches = (
        "os.system('mkdir -p ${TORCHINDUCTOR_CACHE_DIR:?}/$RUN_ATTEMPT ${TRITON_CACHE_DIR:?}/$RUN_ATTEMPT')"
    )
    folder = start(project, f"launch.wrapper={wrapper}", after=caches)
    variables = restart(folder)["env"]
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        assert sorted(os.listdir(variables[name])) == ["0", "1"]
    finish(project, folder)
