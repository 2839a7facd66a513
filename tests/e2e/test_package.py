"""The installed run::train package."""

import shutil
from pathlib import Path

import pytest
from support import BUILD, REPO, metrics

pytestmark = pytest.mark.train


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
