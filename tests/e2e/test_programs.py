"""Programs and projects as people have them: nothing is ignored in silence, and their tree takes no harm."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import RUN, events, rank_log, wait_until

SHOW = [sys.executable, "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


def warnings_of(project, *args):
    lines = project.run("submit", *args, "--dry-run").stderr.splitlines()
    return [line for line in lines if line.startswith("warning")]


def git(project, *args):
    return project.call("git", "-c", "user.name=a", "-c", "user.email=a@example.org", *args).stdout.strip()


def commit_all(project):
    git(project, "init", "-qb", "main")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "first", "--allow-empty")


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("optimizer.lr=0.1", "nothing reads optimizer.lr"),
        ("train.patience=3", "nothing reads train.patience"),
        ("model.width=3", "nothing reads model.width"),
        ("sweep.params.depth=[1, 2]", "nothing reads params.depth, so sweeping over it changes nothing"),
        ("env.NAME={runid}", "did you mean {run_id}?"),
        ("env.NAME={RUN_DIR}", "did you mean {run_dir}?"),
        ("env.NAME={job_id}", "not a placeholder"),
        ('launch.wrapper=["conda", "run", "-n", "x"]', "conda run --no-capture-output"),
        ('launch.wrapper=["apptainer", "exec", "--nv", "-e", "a.sif"]', "hides from Python"),
        ('setup.job=["uv sync"]', "can point your own environment"),
        ('setup.job=["uv run prepare.py"]', "uv run --no-sync"),
        ('setup.rank=["export PYTHONPATH=src"]', "run.framework needs the PYTHONPATH"),
    ],
)
def test_a_setting_that_will_not_do_what_it_seems_to_earns_a_warning(project, setting, warning):
    project.write("", "train.py")
    config = project.command(["python", "train.py", "{params.lr}"], "params.lr = 1\ntrain.steps = 5")
    assert warnings_of(project, config, "run.framework=auto") == []
    [found] = warnings_of(project, config, "run.framework=auto", setting)
    assert warning in found
    assert (
        warning in project.run("doctor", config, "run.framework=auto", setting, "--json", status=None).stdout
    )


def test_a_program_that_reads_the_config_earns_no_warning(project):
    project.write("python -m project.train", "go.sh")
    (project.dir / "project").mkdir()
    project.write("os.environ['RUN_CONFIG']", "project/train.py")
    for command in ("bash go.sh", [str(RUN)]):
        assert warnings_of(project, project.command(command), "optimizer.lr=0.1") == []


def test_a_bare_name_on_the_command_line_hints_at_the_users_own_key(project):
    config = project.command(["true"], "params.lr = 1")
    assert "did you mean params.lr?" in project.run("submit", config, "lr=3", status=2).stderr
    hint = project.run("submit", config, "momentum=3", status=2).stderr
    assert "optimizer" not in hint and "go after --" in hint


@pytest.mark.parametrize("as_text", [False, True])
def test_words_after_two_dashes_go_to_the_program(project, as_text):
    words = ["lr=3", "+trainer.foo=1", "--local", "[a,b]", "it's $(text)", "", "--"]
    config = project.command(f"{SHOW[0]} -S -c '{SHOW[3]}'" if as_text else SHOW)
    assert json.loads(rank_log(project.submit(config, "--local", "--", *words))) == words


def test_config_keys_after_two_dashes_still_change_the_config(project):
    config = project.command(SHOW)
    for args in ([config, "--", "run.name=other"], ["--", config, "run.name=other"]):
        folder = project.submit("--local", *args)
        assert (folder.parent.name, rank_log(folder)) == ("other", "[]\n")
    assert "resources.nodes" in project.run("submit", config, "--", "resources.nodes=abc", status=2).stderr
    for text in ("a | b", "a\nb", "a && b", "a # comment"):
        result = project.run("submit", project.command(text), "--", "lr=3", status=2)
        assert "more than one command" in result.stderr


def test_a_dry_run_shows_the_command_of_a_rank(project):
    config = project.command(["python", "a b.py", "--lr={params.lr}", "{run_dir}"], "params.lr = 0.5")
    result = project.run("submit", config, "--dry-run", "--", "x=1")
    assert f"python 'a b.py' --lr=0.5 {project.dir}/runs/job/run_N x=1" in result.stderr


@pytest.mark.release
def test_hydra_resumes_with_the_quoting_that_run_advises(project):
    project.write(
        "import hydra, os, pathlib\n"
        "@hydra.main(version_base=None)\n"
        "def main(config):\n"
        "    if 'ckpt' in config: return print('resumed from', config.ckpt)\n"
        "    pathlib.Path(os.environ['RUN_DIR'], 'epoch=0-step=100.ckpt').write_text('x')\n"
        "    os._exit(1)\n"
        "main()",
        "train.py",
    )
    more = 'recovery = {checkpoint_glob = "{run_dir}/*.ckpt", resume_args = ["+ckpt={checkpoint}"]}'
    config = project.command([sys.executable, "train.py"], more)
    assert (
        "train.py model.depth=4" in project.run("submit", config, "--dry-run", "--", "model.depth=4").stderr
    )
    [warning] = warnings_of(project, config)
    advised = f"recovery.resume_args=[{warning[warning.index('"') : warning.rindex('"') + 1]}]"
    failed = project.run("submit", config, "recovery.max_restarts=1", "--local", status=1)
    assert "Hydra takes a value with = in it only in quotes" in failed.stderr
    folder = project.submit(config, advised, "--local")
    assert f"resumed from {folder}/epoch=0-step=100.ckpt" in rank_log(folder)


@pytest.mark.release
def test_uv_run_in_a_snapshot_leaves_the_users_environment_alone(project):
    (project.dir / "src/mine").mkdir(parents=True)
    project.write("", "src/mine/__init__.py")
    project.write(
        '[project]\nname = "mine"\nversion = "1"\n'
        '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"',
        "pyproject.toml",
    )
    project.env |= {"UV_OFFLINE": "1", "UV_PYTHON": sys.executable}
    where = ["python", "-c", "import mine; print(mine.__file__)"]
    project.call("uv", "sync")
    config = project.command(["uv", "run", *where])
    commit_all(project)
    folder = project.submit(config, "run.snapshot=true", "--local")
    assert rank_log(folder).splitlines()[-1] == f"{folder}/code/src/mine/__init__.py"
    assert project.call(f".venv/bin/{where[0]}", *where[1:]).stdout == f"{project.dir}/src/mine/__init__.py\n"


def test_git_tells_the_program_the_commit_at_submit(project, tmp_path):
    project.write("data/", ".gitignore")
    (project.dir / "data").mkdir()
    project.write("1", "data/file")
    ask = "git rev-parse HEAD; git branch --show-current; git describe --tags --dirty; git status --short"
    config = project.command(f"{ask}; git remote get-url origin")
    commit_all(project)
    git(project, "tag", "v1")
    git(project, "remote", "add", "origin", "/somewhere")
    expected = f"{git(project, 'rev-parse', 'HEAD')}\nmain\nv1\n/somewhere\n"
    for root in ("runs", tmp_path / "elsewhere"):
        git(project, "reset", "-q", "--hard", "v1")
        folder = project.submit(config, "run.snapshot=true", f"run.root={root}", "--local")
        git(project, "commit", "-qm", "later", "--allow-empty")
        project.run("resume", folder, "--local")
        assert rank_log(folder) == expected * 2
    assert git(project, "status", "--short") == ""


def test_a_runs_config_says_which_code_it_runs_and_how_to_get_the_runs_own(project):
    project.write("echo then", "go.sh")
    config = project.command("bash go.sh")
    commit_all(project)
    folder = project.submit(config, "run.snapshot=true", "--local")
    project.write("echo now", "go.sh")
    [warning] = warnings_of(project, folder / "config.toml")
    assert "but the current code" in warning and warning.endswith(f"submit it from {folder}/code")
    again = project.call("env", "-C", folder / "code", RUN, "submit", folder / "config.toml", "--local")
    assert "warning" not in again.stderr
    assert rank_log(Path(again.stdout.strip())) == "then\n"


def test_code_that_the_snapshot_does_not_freeze_earns_a_warning(lab):
    def warning():
        return lab.run("submit", config).stderr.partition("warning: ")[2].partition(" is not frozen")[0]

    lab.write("", "train.py")
    lab.write("runs", ".gitignore")  # git cannot add a folder that a live run is changing
    config = lab.command(["true", "train.py"])
    assert warning() == "train.py"
    commit_all(lab)
    assert warning() == ""
    lab.write("runs\nsecret.py", ".gitignore")
    lab.write("", "secret.py")
    assert warning() == "secret.py"


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_a_program_under_micromamba_run_has_time_to_save(project, name):
    project.write(
        "import signal, sys, time\n"
        f"signal.signal(signal.SIG{name}, lambda *_: (time.sleep(5), print('saved'), sys.exit()))\n"
        "print('ready'); time.sleep(1000)",
        "train.py",
    )
    tool = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])))
    more = f'recovery = {{restart = true, stop_signal = "{name}"}}'
    options = ["--no-capture-output"] if tool.endswith("conda") else []
    config = project.command([tool, "run", *options, "-p", sys.prefix, "python", "train.py"], more)
    process, folder = project.submit_in_background(config, "--local")
    wait_until(lambda: (folder / "logs/rank-0.log").exists() and "ready" in rank_log(folder), "it is ready")
    project.run("stop", folder)
    project.finish(process, status=None)
    assert "saved" in rank_log(folder)


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("import run_client", "completed"),
        ("from transformers import Trainer", "completed"),
        ("from transformers import Trainer; 'not-attached'", "failed"),
    ],
)
def test_a_preemption_before_the_program_reaches_the_client_is_followed_by_a_requeue(lab, text, state):
    lab.write(
        "import os, sys, time\n"
        "if os.environ['RUN_ATTEMPT'] != '0': sys.exit()\n"
        f"if 'attached' in {text!r}: open(os.environ['RUN_DIR'] + '/not-attached.txt', 'w')\n"
        f"print('slow'); time.sleep(1000)\n{text}",
        "train.py",
    )
    config = lab.command([sys.executable, "train.py"])
    assert "restarted and requeued" in lab.run("doctor", config, "run.framework=auto", status=None).stdout
    folder = lab.submit(config, "run.framework=auto")
    wait_until(lambda: (folder / "logs/rank-0.log").exists() and rank_log(folder), "the program has begun")
    lab.preempt()
    lab.run("wait", folder, status=None)
    assert lab.status(folder)["state"] == state
    assert events(folder, "stopping")[0]["cause"] == "preempted"


def test_doctor_suggests_the_framework_key(project):
    project.write("import lightning as L\nL.Trainer().fit(model)", "train.py")
    config = project.command(["python", "train.py"])
    assert 'set run.framework = "auto"' in project.run("doctor", config, status=None).stdout


@pytest.mark.parametrize(
    "text", ["from transformers import AutoModel\nclass Trainer: pass\nTrainer()", "# import run_client"]
)
def test_doctor_promises_no_requeue_to_a_script_that_only_looks_resumable(project, text):
    config = project.command(["python", project.write(text, "train.py")])
    assert "ends the run" in project.run("doctor", config, "run.framework=auto", status=None).stdout


def test_doctor_names_the_limit_that_a_sweep_is_over(lab):
    """The lab has no accounting database, so sbatch gets the answer of a cluster that has one."""
    env = lab.wrap(
        "sbatch",
        'case "$*" in *--array=0-[0-6]\\ *) ;; *--array=*)\n'
        '  echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1 ;; esac; exec $REAL "$@"',
    )
    config = lab.command(["echo", "{params.x}"])
    assert "room" not in lab.run("doctor", config, f"sweep.params.x={list(range(7))}", env=env).stdout
    answer = lab.run("doctor", config, f"sweep.params.x={list(range(20))}", env=env).stdout
    assert "needs 20 jobs, but your limit on submitted jobs has room for only 7" in answer


@pytest.mark.parametrize(
    ("error", "hint"),
    [
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.", "shared memory"),
        (
            "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)",
            "shared memory",
        ),
        ("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly", "num_workers=0"),
        ("RuntimeError: received 0 items of ancdata", "ulimit -n"),
        ("RuntimeError: Expected to have finished reduction in the prior iteration", "got no gradient"),
        ("ValueError: No valid checkpoint found in output directory (out)", "resumes by itself"),
    ],
)
def test_a_failure_of_a_loader_or_a_framework_has_a_hint(project, error, hint):
    config = project.command(["sh", "-c", 'echo "$0"; exit 1', error])
    assert hint in project.why(project.submit(config, "--local", status=1))["hint"]
