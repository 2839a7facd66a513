import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import SYSTEM_PATH, Lab, Project, Terminal, running_cluster


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI skips nothing, but {reason}")
    pytest.skip(reason)


def pytest_configure():
    """Under nohup or `&` these are ignored, which children would inherit. A handler they do not."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"lab", "own_lab"} & set(item.fixturenames):
            item.add_marker("slurm")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("skipped", []):
        terminalreporter.line(f"skipped {report.nodeid}: {report.longrepr[2].removeprefix('Skipped: ')}")


@pytest.fixture(autouse=True)
def tooling(request):
    for mark in request.node.iter_markers("tooling"):
        need(*mark.args)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture
def as_root():
    if os.geteuid() != 0:
        unavailable("this test needs root")


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        unavailable(f"this test needs {', '.join(missing)} (envs/debian.txt)")


@pytest.fixture
def browser():
    need("chromium")


@pytest.fixture
def shells():
    need("zsh", "fish", "man")


@pytest.fixture
def terminal(project):
    need("tmux")
    terminal = Terminal(project)
    yield terminal
    terminal.close()


def check_lab():
    if os.geteuid() != 0:
        unavailable("the Slurm lab needs root, for its network namespaces")
    missing = [
        name for name in ("slurmctld", "slurmd", "munged", "ip") if not shutil.which(name, path=SYSTEM_PATH)
    ]
    if missing:
        unavailable(f"the Slurm lab needs {', '.join(missing)} (envs/debian.txt)")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode != 0:
        unavailable("the Slurm lab needs network namespaces, which this machine does not allow")


@pytest.fixture(scope="session")
def cluster():
    check_lab()
    with running_cluster(f"runtest{os.getpid()}") as env:
        yield env


@pytest.fixture
def lab(cluster, tmp_path):
    lab = Lab(tmp_path, cluster)
    yield lab
    lab.close()
    lab.drain()


@pytest.fixture
def own_lab(tmp_path):
    """A cluster that the test may wreck."""
    check_lab()
    with running_cluster(f"runown{os.getpid()}") as env:
        lab = Lab(tmp_path, env)
        yield lab
        lab.close()


@pytest.fixture
def edit_hosts(cluster):
    """Changes /etc/hosts on the first two nodes, for one test."""
    files = {node: Path(f"/etc/netns/{cluster['LAB']}-{node}/hosts") for node in ("gpu01", "gpu02")}
    original = files["gpu01"].read_text()

    def edit(change):
        for node, file in files.items():
            file.write_text(change(node, original))

    yield edit
    edit(lambda _, text: text)


@pytest.fixture
def loopback_names(edit_hosts):
    edit_hosts(lambda node, text: text.replace(f"10.77.0.{node[-1]} {node}", f"127.0.1.1 {node}"))
