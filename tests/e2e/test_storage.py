"""The file system stalls, and set-up lines take too long. on_site.py has the same with NFS."""

import subprocess

import pytest
from conftest import check_lab
from support import SYSTEM_PATH, Lab, events, order, running_cluster, wait_for_steps, wait_until


class Disk:
    """A file system of the test's own. While it is frozen, every write to it blocks."""

    def __init__(self, path):
        self.path = path

    def call(self, *argv, check=True):
        subprocess.run([*argv, self.path], env={"PATH": SYSTEM_PATH}, check=check, capture_output=not check)

    def freeze(self):
        self.call("fsfreeze", "--freeze")

    def thaw(self):
        self.call("fsfreeze", "--unfreeze", check=False)


@pytest.fixture
def disk(tmp_path):
    check_lab()
    image, disk = Disk(tmp_path / "image"), Disk(tmp_path / "disk")
    disk.path.mkdir()
    image.call("truncate", "--size=2G")
    image.call("mkfs.ext4", "-q")
    disk.call("mount", "-o", "loop", image.path)
    yield disk
    disk.thaw()
    disk.call("umount", "--lazy")


@pytest.fixture
def lab_with_disk(disk, tmp_path):
    with running_cluster(f"rundisk{tmp_path.stat().st_ino}") as env:
        lab = Lab(tmp_path, env)
        yield lab
        disk.thaw()
        lab.close()


def start(lab, disk, *settings):
    config = lab.toy(more="resources.nodes = 2\nrecovery.hang_timeout = '4s'")
    folder = lab.submit(config, f"run.root={disk.path}", *settings)
    wait_for_steps(folder, attempt=0, count=15)
    return folder


def test_a_stall_is_waited_for_and_shown_in_the_queue(disk, lab_with_disk):
    lab = lab_with_disk
    folder = start(lab, disk)
    comment = lambda: lab.job_field(lab.job_of(folder), "%k")  # noqa: E731
    before = comment()
    disk.freeze()
    wait_until(lambda: comment() == f"{before} (waits for the file system of {folder})", "squeue says so")
    assert lab.status(folder)["state"] == "running"
    lab.call("sleep", "5")  # so that hang_timeout has passed
    disk.thaw()
    wait_until(lambda: comment() == before, "the stall is over")
    status = lab.complete(folder)
    assert (status["attempts"], status["lost_steps"]) == (1, 0)
    cause, detail = lab.why(folder, "cause", "detail")
    assert cause == "storage" and detail.startswith("the run waited")


def test_a_stall_past_its_time_out_ends_the_attempt_and_blames_no_node(disk, lab_with_disk):
    lab = lab_with_disk
    folder = start(lab, disk, "recovery.storage_timeout=4s")
    ranks = lab.ranks(folder)
    disk.freeze()
    wait_until(lambda: lab.ranks(folder) != ranks or is_being_killed(ranks[0]), "the ranks are killed")
    disk.thaw()
    wait_for_steps(folder, attempt=1)
    lab.complete(folder)
    assert lab.why(folder, "cause", "attempt") == ("storage", 0)
    assert not events(folder, "lost")


def is_being_killed(pid):
    """A process that is blocked on a frozen file system keeps its SIGKILL pending."""
    try:
        with open(f"/proc/{pid}/status") as status:
            return any(line.startswith("ShdPnd") and int(line.split()[1], 16) & 0x100 for line in status)
    except OSError:
        return True


def test_a_full_quota_is_named(lab):
    folder = lab.submit(lab.toy())
    wait_for_steps(folder, attempt=0)
    order(folder, 0, "import errno; raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))")
    wait_for_steps(folder, attempt=1)
    lab.complete(folder)
    cause, hint = lab.why(folder, "cause", "hint")
    assert cause == "storage" and hint.startswith("your disk quota is full")


@pytest.mark.parametrize(
    "line",
    [
        "sleep 1000",
        "until false; do sleep 0.1 || true; done",
        "sleep 1000 & wait",
        'x=$(sh -c "sleep 1000; :")',
    ],
)
@pytest.mark.parametrize("key", ["job", "node", "rank"])
def test_a_set_up_line_that_takes_too_long_is_named(project, key, line):
    config = project.command("true", f"setup.{key} = ['true', '{line}']\nrecovery.setup_timeout = '1s'")
    folder = project.submit(config, "--local", status=1)
    cause, detail = project.why(folder, "cause", "detail")
    assert cause == "setup" and f"setup.{key} line 2 failed: {line}" in detail
    project.wait_for_no_processes()


def test_the_timer_of_set_up_lines_disturbs_none_that_end_in_time(project):
    lines = "['true & true & wait', 'echo ran']"
    settings = "".join(f"setup.{key} = {lines}\n" for key in ("job", "node", "rank"))
    config = project.python("sys.exit(attempt == 0)", settings + "recovery.setup_timeout = '1h'")
    folder = project.submit(config, "--local")
    assert project.status(folder)["attempts"] == 2
    assert (folder / "logs/node-0.log").read_text() == "ran\n"
    assert (folder / "logs/rank-0.log").read_text() == "ran\nran\n"
    project.wait_for_no_processes()


def test_a_set_up_that_fails_after_it_has_taken_slurm_off_the_path_ends_the_run(lab):
    config = lab.command("true", "setup.job = ['export PATH=/nowhere', 'false']")
    assert lab.why(lab.submit(config, "--wait", status=1), "cause") == ("setup",)
