import os
import shutil
import subprocess

import pytest
from support import REPO, Lab, Project

SYSTEM_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI skips nothing, but {reason}")
    pytest.skip(reason)


def pytest_collection_modifyitems(items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker("slurm")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("skipped", []):
        terminalreporter.line(f"skipped {report.nodeid}: {report.longrepr[2].removeprefix('Skipped: ')}")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture
def as_root():
    if os.geteuid() != 0:
        unavailable("this test needs root")


@pytest.fixture(scope="session")
def cluster():
    """Starts a four-node Slurm cluster, and gives the variables that name it."""
    if os.geteuid() != 0:
        unavailable("the Slurm lab needs root, for its network namespaces")
    missing = [
        name for name in ("slurmctld", "slurmd", "munged", "ip") if not shutil.which(name, path=SYSTEM_PATH)
    ]
    if missing:
        unavailable(f"the Slurm lab needs {', '.join(missing)} (envs/debian.txt)")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode != 0:
        unavailable("the Slurm lab needs network namespaces, which this machine does not allow")
    env = {"LAB": f"runtest{os.getpid()}", "PATH": SYSTEM_PATH}
    try:
        subprocess.run([REPO / "tests/slurm-lab", "up"], env=env, check=True)
        yield env
    finally:
        subprocess.run([REPO / "tests/slurm-lab", "down"], env=env, check=True)
        shutil.rmtree(f"/tmp/{env['LAB']}", ignore_errors=True)


@pytest.fixture
def lab(cluster, tmp_path):
    lab = Lab(tmp_path, [REPO / "tests/slurm-lab", "login"], cluster)
    yield lab
    lab.close()
