"""Runs that the last release made are listed, reported, stopped and finished by this build.

`make test` builds the release's `run`, and `make test-upgrade` its `run-train` too, for the kind `recipe`.
"""

import json
import os
import signal
from pathlib import Path

import pytest
from conftest import unavailable
from support import BUILD, OWN_FILES, check_result, events, final_weights, wait_until

pytestmark = pytest.mark.release

RELEASE = Path(os.environ.get("RUN_RELEASE", BUILD / "release")) / "build/bin/run"
KINDS = ["client", "files", *(["recipe"] if os.environ.get("RUN_RELEASE_TRAINS") else [])]


class Program:
    """One kind of program, which trains until it is told to finish."""

    def __init__(self, lab, kind):
        self.lab, self.kind = lab, kind
        if kind == "recipe":
            # With a constant rate, the number of steps can change without changing the weights.
            constant = ["optimizer.schedule=constant", "train.sample_length=0", "checkpoint.every=10"]
            self.settings = [lab.gpt(), *constant, "train.steps=1000000"]
        else:
            self.settings = [lab.toy(kind), *(OWN_FILES if kind == "files" else ())]

    def submit_with_release(self, *more):
        out = self.lab.call(RELEASE, "submit", *self.settings, "recovery.max_restarts=0", *more).stdout
        return [Path(line) for line in out.splitlines()]

    def wait_for_checkpoint(self, folder):
        # The program that writes its own files has finished the first once it begins the second.
        wait_until(
            lambda: events(folder, "checkpoint") or len(list(folder.glob("ckpt/*"))) > 1, "it has saved"
        )

    def resume_to_the_end(self, target, folders):
        if self.kind == "recipe":
            steps = f"train.steps={max(self.lab.status(folder)['checkpoint_step'] for folder in folders) + 5}"
            self.lab.run("resume", target, steps, "--wait")
            undisturbed = self.lab.submit(*self.settings, steps, "run.name=undisturbed", "--wait")
            assert all(final_weights(folder) == final_weights(undisturbed) for folder in folders)
        else:
            for folder in folders:
                (folder / "finish").touch()
            # The kill may have cut the program's newest file, and going back one takes a restart.
            self.lab.run("resume", target, "recovery.max_restarts=1", "--wait")
            for folder in folders:
                check_result(folder)
        for folder in folders:
            resumed = events(folder, "resumed_file" if self.kind == "files" else "resumed")[-1]
            assert resumed.get("path") or resumed["step"] >= 10


@pytest.fixture(params=KINDS)
def program(request, lab):
    if not RELEASE.exists():
        unavailable("this test needs the last release, which `make test` builds from git history")
    return Program(lab, request.param)


def test_stopped_failed_and_running_runs_are_taken_over(lab, program):
    stopped, failed, running = folders = [program.submit_with_release()[0] for _ in range(3)]
    for folder in folders:
        program.wait_for_checkpoint(folder)
    lab.call(RELEASE, "stop", stopped)
    os.kill(lab.ranks(failed)[0], signal.SIGKILL)
    lab.call(RELEASE, "wait", failed, status=1)

    states = {row["run_dir"]: row["state"] for row in lab.rows("ls")}
    assert [states[str(folder)] for folder in folders] == ["stopped", "failed", "running"]
    for folder in (stopped, failed):
        for command in ("status", "why"):
            before = json.loads(lab.call(RELEASE, command, folder, "--json").stdout)
            assert json.loads(lab.run(command, folder, "--json").stdout).items() >= before.items()
    assert all(folder.name in lab.run("report", folder, "-o", "-").stdout for folder in folders)
    ids = [lab.status(folder)["run_id"] for folder in folders]

    lab.run("stop", running)
    assert lab.status(running)["state"] == "stopped"
    for folder in folders:
        program.resume_to_the_end(folder, [folder])
    assert [lab.status(folder)["run_id"] for folder in folders] == ids
    assert len(set(ids)) == 3


def test_a_running_sweep_is_taken_over(lab, program):
    config = lab.dir / program.settings[0]
    config.write_text('sweep."params.x" = [1, 2]\n' + config.read_text())
    points = program.submit_with_release()
    config.write_text(config.read_text().partition("\n")[2])
    sweep = points[0].parent
    for point in points:
        program.wait_for_checkpoint(point)
    assert [point["state"] for point in lab.status(sweep)["points"]] == ["running"] * 2
    assert len({lab.status(point)["run_id"] for point in points}) == 2
    assert "sweep_1" in lab.run("report", sweep, "-o", "-").stdout
    lab.run("stop", sweep)
    program.resume_to_the_end(sweep, points)
