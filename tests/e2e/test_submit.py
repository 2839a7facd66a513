"""Everything that happens before a rank starts, without Slurm."""

import json
import os
import re
import shutil
import subprocess

import pytest
import tomllib
from support import REPO, RUN, TINY_GPT, as_submitted

BAD_INPUT = {
    "misspelt key": ("[resources]\nndoes = 2\n", "job.toml:2", "did you mean resources.nodes?"),
    "wrong type": ('[resources]\nnodes = "two"\n', "job.toml:2", "digits only"),
    "broken TOML": ("[resources]\ntime = 4h\n", "job.toml:2", "text goes in quotes"),
    "missing data": ('\n[data]\npath = "nope.txt"\n', "job.toml:3", "data.path=FILE"),
    "short data": ('[data]\npath = "job.toml"\n', "job.toml:2", "longer text"),
    "unshared batch": ("[resources]\nranks_per_node = 5\n" + TINY_GPT, "job.toml:12", "use 10 or 15"),
    "unset placeholder": ('[run]\ncommand = ["x", "{params.lr}"]\n', "job.toml:2", "set it"),
}


@pytest.mark.parametrize("case", BAD_INPUT)
@pytest.mark.parametrize("flags", [[], ["--local"]])
def test_bad_input_exits_2_with_line_and_hint_and_creates_nothing(project, case, flags):
    text, place, hint = BAD_INPUT[case]
    project.gpt()
    project.write(text)
    before = project.files()
    result = project.run("submit", "job.toml", *flags, status=2)
    assert result.stderr.startswith(f"error: {place}: ")
    assert hint in result.stderr.partition("hint:")[2]
    assert (result.stdout, project.files()) == ("", before)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["sumbit"], "did you mean run submit?"),
        (["job.toml"], "did you mean run submit job.toml?"),
        (["submit"], "see run submit --help"),
        (["submit", "nope.toml"], "cannot open nope.toml"),
        (["submit", "."], "Is a directory"),
        (["submit", "job.toml", "--lcoal"], "--lcoal"),
        (["submit", "job.toml", "--local", "run.root=job.toml/runs"], "set run.root"),
        (["submit", "job.toml", "run.name=a\\="], "backslash"),
        (["submit", "job.toml", "--nodes=2"], "resources.nodes=2"),
        (["worker", "job.toml", "launch.node_rank=0"], "needs launch.master_addr"),
        (["resume"], "found no run"),
        (["worker", "job.toml", "resources.nodes=2"], "not in a step of srun"),
        (["worker", "."], "not a run folder"),
    ],
)
def test_wrong_usage_exits_2(project, args, said):
    project.command(["true"])
    assert said in project.run(*args, status=2).stderr
    assert project.files() == [project.dir / "job.toml"]


def test_without_sbatch_nothing_trains(project):
    result = project.run("submit", project.command(["true"]), env={"PATH": "/nowhere"}, status=2)
    assert "--local" in result.stderr
    assert project.files() == [project.dir / "job.toml"]


def test_run_alone_says_that_run_train_is_missing(project):
    lone = shutil.copy(RUN, project.tmp)
    result = project.call(lone, "submit", project.gpt(), "--local", env={"PATH": "/nowhere"}, status=2)
    assert "no run-train" in result.stderr
    assert not (project.dir / "runs").exists()


def test_a_dry_run_is_the_real_script_and_writes_nothing(project):
    config = project.command(["true"])
    script = project.run("submit", config, "--dry-run", env={"PATH": "/nowhere"}).stdout
    assert project.files() == [project.dir / config]
    folder = project.submit(config, "--local")
    assert project.run("submit", config, "--dry-run").stdout == script
    assert (folder / "job.sbatch").read_text() == as_submitted(script, folder)


@pytest.mark.parametrize("config", sorted((REPO / "configs").rglob("*.toml")), ids=lambda path: path.name)
@pytest.mark.parametrize("root", ["runs", 'it\'s 100% "é" $$HOME `id` #1', "it’s"])  # noqa: RUF001
def test_scripts_are_short_and_clean_under_shellcheck(project, config, root):
    script = project.run("submit", config, f"run.root={root}", "data.path=x", "--dry-run").stdout
    assert len(script.splitlines()) <= (50 if "setup.job" in script else 24)
    project.call("shellcheck", project.write(script, "job.sbatch"))


def test_the_folder_holds_the_frozen_config_and_where_it_came_from(project):
    project.write('[resources]\ntime = "2h"\n[params]\nlr = 0.1\n', "base.toml")
    config = project.command(["true"], 'extends = "base.toml"')
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for args in (["init"], ["add", "."], ["commit", "-m", "first"]):
        project.call(*git, *args)
    answer = json.loads(project.run("submit", config, "params.lr=0.5", "--local", "--json").stdout)
    folder = project.dir / "runs/job/run_1"
    assert answer == {"run_dir": str(folder), "job_id": None}

    frozen = tomllib.loads((folder / "config.toml").read_text())
    assert (frozen["resources"]["time"], frozen["params"]) == ("2h", {"lr": 0.5})
    info = json.loads((folder / "run.json").read_text())
    assert info["format"] == 1
    assert "params.lr=0.5" in info["argv"]
    assert info["git"] == {"commit": project.call("git", "rev-parse", "HEAD").stdout.strip(), "dirty": False}

    (project.home / ".config/run").mkdir(parents=True)
    (project.home / ".config/run/config.toml").write_text('slurm.partition = "added-since"')
    again = project.submit(folder / "config.toml", "--local")
    assert again == folder.with_name("run_2")
    assert (again / "config.toml").read_text() == (folder / "config.toml").read_text()


def test_no_one_else_can_write_to_the_folder_and_no_secret_is_in_it(project):
    script = f"umask 0; exec '{RUN}' submit {project.command(['true'])} --local"
    project.call("sh", "-c", script, env={"HF_TOKEN": "hunter2-secret"})
    folder = project.dir / "runs/job/run_1"
    for path in [folder, *folder.rglob("*")]:
        assert path.stat().st_mode & 0o022 == 0, path
        assert path.is_dir() or b"hunter2-secret" not in path.read_bytes(), path


def test_env_needs_no_folder_or_network(project):
    step = {
        "SLURM_JOB_ID": "9123",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NODELIST": "n[009-012]",
        "SLURM_STEP_TASKS_PER_NODE": "2(x3),1",
        "SLURM_PROCID": "3",
        "SLURM_NODEID": "1",
        "SLURM_LOCALID": "1",
        "CUDA_VISIBLE_DEVICES": "2,3",
    }
    assert json.loads(project.run("env", "--json", env=step).stdout) == {
        "launcher": "slurm",
        "job_id": "9123",
        "hosts": ["n009", "n010", "n011", "n012"],
        "rank": 3,
        "world_size": 7,
        "local_rank": 1,
        "local_world_size": 2,
        "node_rank": 1,
        "device": 1,
        "master_addr": "n009",
        "master_port": 20123,
    }
    assert re.search(r"^launcher +single$", project.run("env").stdout, re.MULTILINE)
    assert project.files() == []


@pytest.mark.release
def test_run_needs_only_glibc():
    glibc = re.compile(r"linux-vdso|ld-linux|lib(c|m|dl|pthread|rt)\.so")
    libraries = subprocess.check_output(["ldd", RUN], text=True, env={"PATH": os.defpath}).splitlines()
    assert [line for line in libraries if not glibc.search(line)] == []
    versions = {int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", RUN.read_bytes())}
    assert max(versions) <= 28
