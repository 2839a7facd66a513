"""Installing: by cmake, from the packages, and from a clone."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import trackers
from support import BUILD, REPO, RUN, check_result, final_weights, losses, metrics

pytestmark = [pytest.mark.train, pytest.mark.tooling]
ENVS = os.environ.get("RUN_ENVS", REPO / ".envs")


def as_the_user(*command, cwd=REPO):
    """With the real home, where conda and ccache have their settings and caches."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def check_trains(lab, run, recipe):
    config = lab.toy(more="resources.nodes = 2", args=["--steps=20"])
    check_result(Path(lab.call(run, "submit", config, "--wait").stdout.strip()))
    if recipe:
        folder = Path(lab.call(run, "submit", lab.gpt(), "resources.nodes=2", "--wait").stdout.strip())
        assert metrics(folder)[-1]["loss"] < metrics(folder)[0]["loss"]


def pip_install(lab, source):
    """Returns a new virtual environment that has only this package."""
    venv = lab.tmp / "venv"
    lab.call(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [trackers.program("pip"), "--python", venv / "bin/python", "--disable-pip-version-check"]
    as_the_user("env", f"RUN_ENV_DIR={ENVS}", *pip, "install", "--no-index", source, cwd=lab.tmp)
    return venv


def check_wheel_works(lab, venv):
    shutil.copytree(REPO / "share/examples/trainer", lab.dir, dirs_exist_ok=True)
    submit = [venv / "bin/run", "submit", "trainer.toml", "params.steps=60", "--wait"]
    folder = Path(lab.call(*submit, env={"PATH": f"{sys.prefix}/bin:{lab.env['PATH']}"}).stdout.strip())
    assert losses(folder)[60] < losses(folder)[10]
    assert (folder / "model/model.safetensors").read_bytes() == final_weights(folder)

    script = lab.write("import run_client\nprint(run_client.step(1).stop + '')", "typed.py")
    lab.call(venv / "bin/python", "-c", "import run_client, run_frameworks.loop")
    mypy = [sys.executable, "-m", "mypy", "--python-executable", venv / "bin/python"]
    assert 'Unsupported operand types for + ("bool" and "str")' in lab.call(*mypy, script, status=1).stdout
    assert (venv / "share/man/man1/run.1").is_file()


def test_the_example_builds_against_the_installed_package(project):
    cache = dict(
        line.split("=", 1) for line in (BUILD / "CMakeCache.txt").read_text().splitlines() if "=" in line
    )
    cmake = Path(cache["CMAKE_COMMAND:INTERNAL"])
    compiler = next(value for name, value in cache.items() if name.startswith("CMAKE_CXX_COMPILER:"))
    env = {"PATH": f"{cmake.parent}:{project.env['PATH']}"}
    project.call(cmake, "--install", BUILD, "--prefix", project.tmp / "first")
    prefix = (project.tmp / "first").rename(project.tmp / "moved")
    shutil.copytree(REPO / "share/examples/own-model", project.dir, dirs_exist_ok=True)
    options = ["-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}"]
    project.call(cmake, "-S", ".", "-B", "build", *options, env=env)
    project.call(cmake, "--build", "build", env=env)
    folder = Path(project.call(prefix / "bin/run", "submit", "spiral.toml", "--local").stdout.strip())
    assert metrics(folder)[-1]["test_accuracy"] > 0.98
    assert "usage: run-train" in project.call(prefix / "bin/run-train", status=2).stderr
    assert (prefix / "share/man/man1/run.1").is_file() and (
        prefix / "share/zsh/site-functions/_run"
    ).is_file()


@pytest.mark.long
def test_the_tarball_the_wheel_and_the_conda_packages_train(lab):
    dist = lab.tmp / "dist"
    as_the_user(
        "make", "-o", "build", "package", "CUDA=0", f"BUILD={BUILD}", f"DIST={dist}", f"RUN_ENV_DIR={ENVS}"
    )
    with tarfile.open(next(dist.glob("run-*.tar.gz"))) as tarball:
        assert {"run", "run-licenses/LICENSE", "run-licenses/libraries/cli11.txt"} <= set(tarball.getnames())
        tarball.extract("run", lab.home, filter="data")
    assert (lab.home / "run").read_bytes() == RUN.read_bytes()
    check_trains(lab, lab.home / "run", recipe=False)

    (wheel,) = dist.glob("run-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert len([name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]) == 1
    check_wheel_works(lab, pip_install(lab, wheel))
    lab.call(Path(sys.prefix, "bin/uv"), "tool", "install", "--offline", "--python", sys.executable, wheel)
    assert (lab.home / ".local/bin/run").read_bytes() == RUN.read_bytes()

    prefix = lab.tmp / "env"
    conda = shutil.which("micromamba") or "conda"
    channels = ["--override-channels", "-c", (dist / "channel").as_uri(), "-c", "conda-forge"]
    as_the_user(conda, "create", "--yes", "--prefix", prefix, *channels, "run-train")
    assert f"{prefix}/lib/libtorch_cpu.so" in lab.call("ldd", prefix / "bin/run-train").stdout
    assert str(ENVS) not in (prefix / "lib/cmake/run/runConfig.cmake").read_text()
    check_trains(lab, prefix / "bin/run", recipe=True)
    shutil.rmtree(prefix)


@pytest.mark.long
def test_a_clone_installs_what_trains_without_it(lab):
    clone, prefix = lab.tmp / "clone", lab.home / ".local"
    as_the_user("git", "clone", "--quiet", REPO.as_uri(), clone)
    options = ["TORCH=0", "BUILD=build", f"PREFIX={prefix}", f"RUN_ENV_DIR={ENVS}"]
    # Unoptimised, which takes half the time.
    as_the_user("env", "CMAKE_BUILD_TYPE=None", "make", "install", *options, cwd=clone)
    shutil.rmtree(clone)
    check_trains(lab, prefix / "bin/run", recipe=False)
