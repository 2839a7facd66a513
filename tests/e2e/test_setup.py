"""Set-up lines, wrappers and containers, with real Lmod, conda and Charliecloud."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import RUN, events, rank_env, training_script, wait_until

TWO_BY_TWO = "resources = {nodes = 2, ranks_per_node = 2}\n"


def setup(**lines):
    return "".join(f"setup.{name} = {json.dumps(value)}\n" for name, value in lines.items())


def test_each_kind_of_line_runs_where_it_should(lab):
    lines = setup(
        job=["export FROM_JOB={params.word}", "echo job >> {run_dir}/ran"],
        node=["hostname > {local_dir}/staged", "echo $(hostname) >> {run_dir}/ran"],
        rank=["export FROM_RANK=r$RANK STAGED=$(cat {local_dir}/staged) HOST=$(hostname)"],
    )
    # As at Frontier, the job inherits nothing, and its steps would not either.
    more = 'params.word = "a b"\nenv.FROM_ENV = "e"\nslurm.sbatch_args = ["--export=NONE"]\n'
    folder = lab.submit(lab.command(["env"], TWO_BY_TWO + lines + more), "--wait", env={"INHERITED": "1"})
    assert sorted((folder / "ran").read_text().split()) == ["gpu01", "gpu02", "job"]
    for rank in range(4):
        env = rank_env(folder, rank)
        assert (env["FROM_JOB"], env["FROM_ENV"], env["FROM_RANK"]) == ("a b", "e", f"r{rank}")
        assert env["STAGED"] == env["HOST"]
        assert "INHERITED" not in env


@pytest.mark.parametrize("kind", ["job", "node", "rank"])
@pytest.mark.parametrize(
    "line",
    [
        "no-such-command --flag",
        "false; true",
        "cd /nope && true",
        "false | cat",
        "exit 0",
        "trap : EXIT; run_dir=/x; false",
    ],
)
def test_a_line_that_fails_is_named(project, kind, line):
    config = project.command("touch {run_dir}/ran", setup(**{kind: ["true", line, "touch {run_dir}/ran"]}))
    result = project.run("submit", config, "--local", status=1)
    folder = Path(result.stdout.strip())
    assert f"setup.{kind} line 2 failed: {line}\n" in result.stderr.partition("error:")[2]
    assert events(folder, "fault")[0]["cause"] == "setup"
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("kind", ["job", "node"])
def test_a_line_that_fails_ends_a_job_before_any_rank_starts(lab, kind):
    line = "[ $(hostname) != gpu02 ]" if kind == "node" else "no-such-command"
    result = lab.run(
        "submit", lab.command(["true"], TWO_BY_TWO + setup(**{kind: [line]})), "--wait", status=1
    )
    assert f"setup.{kind} line 1 failed: {line}" in result.stderr
    assert kind == "node" or "command not found" in result.stderr
    assert not list(Path(result.stdout.strip()).glob("logs/rank-*"))


def test_commands_may_fail_inside_a_sourced_script(project):
    project.write('false\nexport ARGUMENTS="$#"\n', "site.sh")
    for kind in ("job", "rank"):
        folder = project.submit(
            project.command(["env", "A=1"], setup(**{kind: ["source site.sh"]})), "--local"
        )
        assert rank_env(folder, 0)["ARGUMENTS"] == "0"


def test_a_line_that_is_not_whole_bash_is_refused(project):
    result = project.run(
        "submit", project.command(["true"], setup(job=["if true; then", "fi"])), "--local", status=2
    )
    assert "job.toml:1: setup.job line 1 has a bash syntax error" in result.stderr
    assert not (project.dir / "runs").exists()


@pytest.mark.parametrize("kind", ["job", "node", "rank"])
def test_ctrl_c_during_set_up_leaves_no_process_behind(project, kind):
    config = project.command(["true"], setup(**{kind: ["touch {run_dir}/waiting; sleep 1000"]}))
    process, folder = project.submit_in_background(config, "--local")
    wait_until((folder / "waiting").exists, "the line runs")
    os.killpg(process.pid, signal.SIGINT)
    assert "line 1 failed" not in project.finish(process, 130).stderr
    assert project.status(folder)["state"] == "stopped"
    assert project.processes() == []


def test_what_a_nodes_set_up_leaves_running_lives_as_long_as_the_ranks(project):
    project.submit(
        project.command(
            "kill -0 $(cat {local_dir}/pid)", setup(node=["sleep 1000 & echo $! >{local_dir}/pid"])
        ),
        "--local",
    )
    assert project.processes() == []


@pytest.mark.parametrize("kind", ["job", "rank"])
def test_module_load_and_conda_activate_work(lab, kind):
    """The shell has neither function, and only the module puts conda on PATH."""
    (lab.dir / "modules").mkdir()
    lab.write(
        f'setenv("FROM_MODULE", "yes")\nappend_path("PATH", "{sys.prefix}/condabin")\n',
        "modules/anaconda.lua",
    )
    (lab.dir / "my env/conda-meta").mkdir(parents=True)
    lab.write("", "my env/conda-meta/history")
    site = {
        "MODULESHOME": f"{sys.prefix}/lmod/lmod",
        "MODULEPATH": str(lab.dir / "modules"),
        "PATH": "/usr/bin:/usr/sbin:/bin:/sbin",
    }
    config = lab.command(["env"], setup(**{kind: ["module load anaconda", "conda activate './my env'"]}))
    env = rank_env(lab.submit(config, "--wait", env=site), 0)
    assert (env["FROM_MODULE"], env["CONDA_PREFIX"]) == ("yes", str(lab.dir / "my env"))

    for line in ("module load no-such-module", "conda activate no-such-env"):
        config = lab.command(["true"], setup(**{kind: ["module load anaconda", line]}))
        assert f"line 2 failed: {line}" in lab.run("submit", config, "--wait", env=site, status=1).stderr


def test_required_variables_are_checked_and_never_written_down(lab):
    config = lab.command(
        'test "$HF_TOKEN" = hunter2-$((1 + 1))',
        TWO_BY_TWO + setup(job=["true"], node=["true"], rank=["true"]),
    )
    required = 'run.require_env=["HF_TOKEN"]'
    assert "needs HF_TOKEN" in lab.run("submit", config, required, status=2).stderr
    assert not (lab.dir / "runs").exists()
    secrets = {"HF_TOKEN": "hunter2-2", "RUN_KEY": "key-that-stays-secret"}
    folder = lab.submit(config, required, "run.snapshot=true", "--wait", env=secrets)
    for path in folder.rglob("*"):
        assert path.is_dir() or not any(
            secret.encode() in path.read_bytes() for secret in secrets.values()
        ), path
    assert "needs HF_TOKEN" in lab.run("resume", folder, status=2).stderr


@pytest.fixture
def image(tmp_path):
    """A container with a shell, glibc and little else: no Slurm, no Python and no C++ library."""
    root = tmp_path / "image"
    for name in ("dev", "etc", "home", "mnt", "proc", "sys", "tmp", "bin"):
        (root / name).mkdir(parents=True)
    for name in ("etc/passwd", "etc/group", "etc/hosts", "etc/resolv.conf", "in-container"):
        (root / name).touch()
    for program in ("/bin/bash", "/bin/sleep"):
        shutil.copy(program, root / "bin")
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True)):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    return root


IN_CONTAINER = "[ -e /in-container ] && ! type srun && echo $RANK/$WORLD_SIZE $FROM_RANK"


@pytest.mark.tooling("ch-run")
def test_a_wrapper_puts_ranks_in_a_container(lab, image):
    wrapper = f'launch.wrapper = ["ch-run", "{image}", "--"]\n'
    config = lab.command(
        IN_CONTAINER, TWO_BY_TWO + wrapper + setup(rank=["[ -e /in-container ]", "FROM_RANK=yes"])
    )
    folder = lab.submit(config, "--wait", env={"USER": "root"})
    assert (folder / "logs/rank-3.log").read_text().endswith("3/4 yes\n")


@pytest.mark.release
@pytest.mark.tooling("ch-run")
def test_run_attaches_to_a_framework_in_a_container(lab, image):
    # Without TMPDIR, ch-run binds /tmp itself, and refuses a second mount below it.
    binds = [path for path in ("/lib", "/usr", sys.prefix, str(lab.dir)) if not path.startswith("/tmp/")]
    for folder in binds:
        (image / folder[1:]).mkdir(parents=True, exist_ok=True)
    options = [*(f"--bind={folder}" for folder in binds), f"--cd={lab.dir}"]
    wrapper = ["env", "-u", "TMPDIR", "ch-run", *options, str(image), "--"]
    config = training_script(lab, "lightning", "--epochs=1")
    settings = [f"launch.wrapper={json.dumps(wrapper)}", 'setup.rank=["[ -e /in-container ]"]', "--wait"]
    folder = lab.submit(config, *settings, env={"USER": "root"})
    assert lab.status(folder)["checkpoint_step"] == 20


@pytest.mark.release
@pytest.mark.tooling("ch-run")
def test_workers_run_in_a_container_without_slurm(lab, image):
    """As under `srun --container`, which the lab's Slurm lacks, the worker itself is inside."""
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", RUN], text=True)):
        shutil.copy(library, image / library[1:])
    shutil.copy(RUN, image / "bin")
    (image / str(lab.dir.parent)[1:]).mkdir(parents=True)
    container = ["ch-run", "--bind", lab.dir.parent, "--cd", lab.dir, image, "--"]
    config = lab.command(IN_CONTAINER)
    result = lab.call(
        "srun", "-N2", "env", "-u", "TMPDIR", *container, "/bin/run", "worker", config, env={"USER": "root"}
    )
    assert (Path(result.stdout.strip()) / "logs/rank-1.log").read_text().endswith("1/2\n")


def test_srun_args_reach_srun(lab):
    prolog = lab.dir / lab.write("#!/bin/sh\necho export FROM_PROLOG=yes\n", "pro log")
    prolog.chmod(0o755)
    more = f'params.prolog = "{prolog}"\nslurm.srun_args = ["-ul", "--task-prolog={{params.prolog}}"]'
    assert rank_env(lab.submit(lab.command(["env"], more), "--wait"), 0)["FROM_PROLOG"] == "yes"


def test_pythons_output_is_not_held_back(project):
    project.write("import signal; print('early'); signal.pause()", "slow.py")
    _, folder = project.submit_in_background(project.command([sys.executable, "slow.py"]), "--local")
    log = folder / "logs/rank-0.log"
    # Unbuffered, print writes the end of the line by itself.
    wait_until(lambda: log.exists() and log.read_text().endswith("\n"), "it prints a line")
    assert log.read_text() == "early\n"
