"""A run keeps the code as it was at submit."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import RUN, as_submitted, events, wait_until

HELD = 'slurm.sbatch_args = ["--hold"]'


def make_repo(project, files, untracked=None):
    for group in (files, untracked or {}):
        for name, text in group.items():
            (project.dir / name).parent.mkdir(parents=True, exist_ok=True)
            project.write(text, name)
        if group is files:
            git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
            for args in (["init"], ["add", "."], ["commit", "-m", "first"]):
                project.call(*git, *args)


def release(lab, folder):
    lab.call("scontrol", "release", lab.job_of(folder))
    lab.wait_for_state(lab.job_of(folder), "COMPLETED")
    return (folder / "logs/rank-0.log").read_text()


def contents(code):
    return {
        str(path.relative_to(code)): f"-> {path.readlink()}" if path.is_symlink() else path.read_text()[:20]
        for path in code.rglob("*")
        if (path.is_symlink() or path.is_file()) and ".git" not in path.parts
    }


def test_editing_after_submit_does_not_change_a_queued_job(lab):
    script = "import os, helper, package, extra; print(helper.X, package.X, extra.X, os.environ['X'])"
    script += "; open('out', 'w')"
    files = {
        "tools/train.py": script,
        "src/package/__init__.py": "X = 1",
        "lib/extra.py": "X = 1",
        "env.sh": "export X=1",
    }
    make_repo(lab, files, {"helper.py": "X = 1"})
    config = lab.command([sys.executable, "tools/train.py"], HELD + '\nsetup.job = ["source env.sh"]')
    (lab.tmp / "alias").symlink_to(lab.dir)
    result = lab.run("submit", config, env={"PYTHONPATH": f"{lab.dir}:{lab.tmp}/alias/lib"})
    folder = lab.dir / "runs/job/run_1"
    for name in [*files, "helper.py"]:
        lab.write((lab.dir / name).read_text().replace("1", "2").replace("print", "exit"), name)
    assert release(lab, folder) == "1 1 1 1\n"
    assert f"relative output lands in {folder}/code\n" in result.stderr
    assert (folder / "code/out").exists()
    assert json.loads((folder / "run.json").read_text())["git"]["dirty"]
    assert (folder / "job.sbatch").read_text() == as_submitted(
        lab.run("submit", config, "--dry-run").stdout, folder
    )


def test_what_is_copied_linked_and_left_out(project):
    tracked = {
        ".gitignore": "data/\n*.log\n__pycache__/\n",
        "a b/é.py": "code",
        "gone.py": "",
        "big.bin": "x" * 20_000,
    }
    untracked = {
        "new.py": "new",
        "data/x": "x",
        "a b/x.log": "log",
        "a b/__pycache__/x.pyc": "",
        "logs/only.log": "log",
    }
    untracked |= {f"heavy/{number}": "x" for number in range(30)}
    untracked |= {"light/x.py": "light", "old/job/run_1/run.json": "{}", "old/job/run_1/events/x": ""}
    make_repo(project, tracked, untracked)
    (project.dir / "gone.py").unlink()
    (project.dir / "new.py").chmod(0o777)
    (project.dir / "inside").symlink_to(project.dir / "new.py")
    (project.dir / "outside").symlink_to("../home")
    (project.dir / "empty").mkdir()
    project.call("git", "init", "nested")
    project.write("nested", "nested/n.py")
    limits = ["run.snapshot=true", "run.snapshot_file_limit=10K", "run.snapshot_folder_limit=100K"]
    project.submit(project.command(["true"]), *limits, "--local")
    result = project.run("submit", "job.toml", *limits, "--local")

    code = project.dir / "runs/job/run_2/code"
    found = contents(code)
    assert found.pop("job.toml") and found.pop(".gitignore")
    assert found == {
        "a b/é.py": "code",
        "new.py": "new",
        "light/x.py": "light",
        "nested/n.py": "nested",
        "inside": "-> new.py",
        "outside": f"-> {project.dir}/../home",
        **{name: f"-> {project.dir / name}" for name in ("big.bin", "data", "a b/x.log", "heavy", "logs")},
    }
    assert (code / "empty").is_dir()
    assert (code / "new.py").stat().st_mode & 0o777 == 0o755
    assert "shared with other runs: data/ heavy/ logs/ a b/x.log big.bin\n" in result.stderr


@pytest.mark.parametrize("in_git", [True, False], ids=["git", "plain folder"])
@pytest.mark.parametrize("root", ["runs", "ignored/deep/runs", "untracked/runs", ".", "..", "link"])
def test_the_run_root_is_never_in_it(project, root, in_git):
    if in_git:
        make_repo(project, {".gitignore": "ignored/\n"})
    (project.dir / "ignored").mkdir()
    project.write("kept", "ignored/data")
    (project.dir / "link").symlink_to(project.tmp)
    for _ in range(2):
        folder = project.submit(project.command(["true"]), "run.snapshot=true", f"run.root={root}", "--local")
    assert not list((folder / "code").rglob("run.json", recurse_symlinks=root == "link" or "ignored" in root))
    assert (folder / "code/ignored/data").read_text() == "kept"


def test_the_program_runs_in_the_same_subfolder(project):
    make_repo(
        project,
        {"top.txt": "top", "sub/job.toml": 'run = {command = "cat ../top.txt; pwd", snapshot = true}'},
    )
    project.dir /= "sub"
    folder = project.submit("job.toml", "--local")
    assert (folder / "logs/rank-0.log").read_text() == f"top{folder}/code/sub\n"


def test_only_a_job_in_a_git_tree_gets_one_by_default(lab):
    config = lab.command(["true"], HELD)
    assert not (lab.submit(config) / "code").exists()
    shutil.rmtree(lab.dir / "runs")
    make_repo(lab, {})
    assert not (lab.submit(config, "--local") / "code").exists()
    assert not (lab.submit(config, "run.snapshot=false") / "code").exists()
    folder = lab.submit(config)
    assert (folder / "code/job.toml").exists()
    assert lab.call("git", "status", "--porcelain").stdout == ""
    assert not json.loads((folder / "run.json").read_text())["git"]["dirty"]


def test_refresh_code_takes_a_new_one_and_keeps_the_old(lab):
    make_repo(lab, {"job.sh": "echo one; echo output >> result"})
    folder = lab.submit(lab.command("sh job.sh"), "--wait")
    lab.write("echo two", "job.sh")
    lab.run("resume", folder, "--wait")

    def state():
        files = {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}
        return files, contents(folder / "code")

    before = state()
    lab.run("resume", folder, "--refresh-code", "slurm.partition=nope", status=1)
    assert state() == before
    lab.run("resume", folder, "--refresh-code", "--wait")
    assert (folder / "logs/rank-0.log").read_text() == "one\none\ntwo\n"
    assert (folder / "code.before-3/result").read_text() == "output\noutput\n"
    assert len(events(folder, "ended")) == 3


@pytest.mark.parametrize(
    "command",
    [["./build/train", "old"], "./build/train old", ' "./build/train"\told'],
    ids=["list", "string", "quoted"],
)
def test_a_rebuilt_binary_does_not_change_a_queued_job(lab, command):
    make_repo(lab, {".gitignore": "build/\n"}, {"build/train": ""})
    shutil.copy("/bin/echo", lab.dir / "build/train")
    first, second = (lab.submit(lab.command(command, HELD)) for _ in range(2))
    shutil.copy("/bin/false", lab.dir / "build/train")
    assert release(lab, first) == "old\n"
    for name in ("run", "own/train"):
        assert (first / "bin" / name).samefile(second / "bin" / name)


def test_an_absolute_path_past_the_snapshot_earns_a_warning(project):
    make_repo(project, {"job.sh": "true"})
    config = project.command(["sh", str(project.dir / "job.sh")])
    assert "bypasses the snapshot" in project.run("submit", config, "run.snapshot=true", "--local").stderr
    config = project.command("cat ../home || true")
    assert "lies outside the snapshot" in project.run("submit", config, "run.snapshot=true", "--local").stderr


def test_private_folders_stay_private_and_the_key_stays_out(project):
    make_repo(project, {"secrets/token": "x", "cfg/run/key": "0123456789abcdef"})
    (project.dir / "secrets").chmod(0o700)
    env = {"XDG_CONFIG_HOME": str(project.dir / "cfg")}
    config = project.command("true {params.x}", "[sweep]\n'params.x' = [1, 2]")
    points = project.run("submit", config, "run.snapshot=true", "--local", env=env).stdout.split()
    assert len(points) == 2
    for code in (Path(point) / "code" for point in points):
        assert (code / "secrets").stat().st_mode & 0o077 == 0
        assert code.stat().st_mode & 0o077 == 0  # as pytest's folder, above the project
        assert not list(code.rglob("key"))


@pytest.mark.parametrize("target", ["runs", "runs/"])
def test_a_link_to_the_run_root_stays_out(project, target):
    make_repo(project, {"train.py": ""})
    (project.dir / "runs").mkdir()
    os.symlink(target, project.dir / "results")
    code = project.submit(project.command(["true"]), "run.snapshot=true", "--local") / "code"
    assert (code / "train.py").exists()
    assert not (code / "results").is_symlink()


def test_a_repository_of_dotfiles_is_not_the_project(project):
    project.call("git", "init", project.home)
    (project.home / ".netrc").touch()
    project.dir = project.home / "work"
    project.dir.mkdir()
    assert "/code" not in project.run("submit", project.command(["true"]), "--dry-run").stdout
    assert list(contents(project.submit("job.toml", "run.snapshot=true", "--local") / "code")) == ["job.toml"]


def test_too_much_to_copy_is_refused_by_naming_the_folder(project):
    make_repo(project, {"data/.gitkeep": ""}, {f"data/{number}": "x" for number in range(50)})
    settings = ["run.snapshot=true", "run.snapshot_limit=100K", "--local"]
    assert (
        "most of it from data" in project.run("submit", project.command(["true"]), *settings, status=2).stderr
    )
    assert not (project.dir / "runs").exists()


def test_a_tracked_folder_may_have_become_a_link(project):
    make_repo(project, {"data/deep/x": "x"})
    (project.dir / "data").symlink_to(shutil.move(project.dir / "data", project.home))
    code = project.submit(project.command(["true"]), "run.snapshot=true", "--local") / "code"
    assert (code / "data").readlink() == project.home / "data"


def test_a_moved_run_is_not_copied_into_itself(project):
    shutil.move(
        project.submit(project.command(["true"]), "run.snapshot=true", "--local"), project.dir / "best"
    )
    project.run("resume", "best", "--refresh-code", "--local")
    assert list(contents(project.dir / "best/code")) == ["job.toml"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_half_a_snapshot_never_runs(project, number):
    """git is held at a gate while the new snapshot is under way."""
    make_repo(project, {"old.py": ""})
    folder = project.submit(project.command(["ls"]), "run.snapshot=true", "--local")
    gate = 'case "$*" in *ls-files*) until [ -e go ]; do sleep 0.01; done;; esac'
    (project.tmp / "git").write_text(f'#!/bin/sh\n{gate}\nexec {shutil.which("git")} "$@"\n')
    (project.tmp / "git").chmod(0o755)
    path = {"PATH": f"{project.tmp}:{project.env['PATH']}"}
    process = project.start(RUN, "resume", folder, "--refresh-code", "--local", env=path)
    wait_until((folder / ".code.partial").exists, "the copy has begun")
    os.kill(process.pid, number)
    (project.dir / "go").touch()
    if number == signal.SIGINT:
        project.finish(process, 130)
        assert sorted(contents(folder / "code")) == ["job.toml", "old.py"]
    else:
        project.finish(process, -number)
        assert "--refresh-code" in project.run("resume", folder, "--local", status=2).stderr
    project.run("resume", folder, "--refresh-code", "--local")
