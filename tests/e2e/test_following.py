"""metrics.from_log and metrics.from_tensorboard, for programs that know nothing of run."""

import json

import pytest
import trackers
from support import events, losses, metrics, wait_for_steps, wait_until

FROM_LOG = 'metrics.from_log = ["iter {step}/{last_step}: loss {loss}", "val {val_loss}"]\n'


def test_a_restart_reads_only_its_own_lines(project):
    config = project.command(
        r"""if [ $RUN_ATTEMPT = 0 ]; then
              printf 'iter 1/4: loss 9\niter 2/4: loss 8,\nval 5\niter 3/4: loss 7\niter 4/4: loss 6'; exit 1
            fi
            printf '\r\033[32miter 3/4\033[0m: loss 3\riter 3/4: loss 3\riter 4/4: loss 1e-4'""",
        FROM_LOG + "recovery.restart = true",
    )
    folder = project.submit(config, "--local")
    lines = [(line["attempt"], line["step"], line["loss"]) for line in metrics(folder) if "loss" in line]
    assert lines == [(0, 1, 9), (0, 2, 8), (0, 3, 7), (1, 3, 3), (1, 4, 1e-4)]
    status = project.status(folder)
    assert (status["step"], status["last_step"], status["lost_steps"]) == (4, 4, 1)
    assert status["metrics"]["val_loss"] == 5
    assert len(list(folder.glob("tensorboard/*"))) == 2


def test_a_hang_is_seen_and_the_program_does_not_count_as_resumable(project):
    config = project.command(
        "echo iter 7/9: loss 1; while sleep 0.1; do echo still here; done",
        FROM_LOG + "recovery.hang_timeout = '1s'",
    )
    folder = project.submit(config, "--local", status=1)
    assert project.why(folder, "cause", "step") == ("hang", 7)
    assert "would begin at its first step again" in project.status(folder)["reason"]
    assert not events(folder, "client")


def test_the_stop_signal_reaches_it_and_its_last_words_are_read(project):
    config = project.command(
        "trap 'echo iter 2/9: loss 1; exit' USR1; echo iter 1/9: loss 2; while :; do sleep 0.05 || :; done",
        FROM_LOG + "recovery = {restart = true, stop_signal = 'USR1'}",
    )
    process, folder = project.submit_in_background(config, "--local")
    wait_for_steps(folder, attempt=0)
    project.run("stop", folder)
    project.finish(process, status=None)
    assert (project.status(folder)["state"], losses(folder)) == ("stopped", {1: 2, 2: 1})


@pytest.mark.parametrize(
    ("printing", "setting", "read"), [("012", [], 0), ("2", [], 2), ("012", ["metrics.log_rank=1"], 1)]
)
def test_one_ranks_log_is_read(project, printing, setting, read):
    config = project.command(
        f"case $RANK in [{printing}]) echo iter 1/1: loss $RANK;; esac",
        FROM_LOG + "resources.ranks_per_node = 3",
    )
    assert losses(project.submit(config, *setting, "--local")) == {1: read}


def test_without_a_step_the_lines_are_counted_through_a_resume(project):
    line = "{'loss': 0.5, 'epoch': 0.1}"
    config = project.command(["printf", "%s\\n", line, line], """metrics.from_log = ["{{'loss': {loss},"]""")
    folder = project.submit(config, "--local")
    project.run("resume", "--local")
    assert losses(folder) == dict.fromkeys([1, 2, 3, 4], 0.5)


def test_a_printed_nan_is_a_divergence(project):
    config = project.command("echo iter 3/9: loss nan; sleep 1000", FROM_LOG + "recovery.on_nan = 'fail'")
    assert project.why(project.submit(config, "--local", status=1), "cause", "step") == ("diverged", 3)


def test_settings_that_cannot_work_are_refused_or_named(project):
    config = project.command("echo step 1", FROM_LOG)
    for setting, remedy in [
        ('metrics.from_log=["loss {loss:.3f}"]', "with no format"),
        ('metrics.from_log=["took {time}"]', "{step_time}"),
        ("metrics.log_rank=1", "count the ranks from 0"),
        ("metrics.from_tensorboard={params.out}", "which is not set"),
    ]:
        assert remedy in project.run("submit", config, setting, "--local", status=2).stderr
    assert not (project.dir / "runs").exists()
    folder = project.submit(config, "--local")
    assert "from_log found no step in rank-0.log" in (folder / "logs/job.log").read_text()


# TensorBoard's own writer, in the ways that PyTorch, Lightning and Keras use it.
WRITER = """
import os, time
from pathlib import Path
import numpy
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

home, attempt = Path(os.environ["RUN_DIR"]), int(os.environ["RUN_ATTEMPT"])
train = EventFileWriter(str(home / f"tb/version_{attempt}/train"))
validation = Writer(str(home / f"tb/version_{attempt}/validation"))

def add(step, tag, **value):
    train.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=[{"tag": tag, **value}])))

add(0, "hp_metric", simple_value=-1)
for step in 100 * attempt + 90, 100 * attempt + 100:
    add(step, "loss", simple_value=step)
    add(step, "lr", tensor=make_tensor_proto(numpy.float64(0.1)))
    add(step, "weights", tensor=make_tensor_proto(numpy.ones(3, "float32")))
    add(step, "notes", tensor=make_tensor_proto("text"))
add(attempt + 1, "by_epoch", simple_value=0.5)
train.flush()
validation.add_scalar("loss", 0.25, step)
validation.flush()
while not (home / "go").exists():
    time.sleep(0.01)
"""


@pytest.mark.release
def test_event_files_give_steps_and_curves_while_it_runs_and_after_a_resume(project):
    command = [str(trackers.program("python")), project.write(WRITER, "train.py")]
    process, folder = project.submit_in_background(
        project.command(command, 'metrics.from_tensorboard = "{run_dir}"'), "--local"
    )
    wait_until(lambda: project.status(folder)["step"] == 100, "the steps are shown")
    (folder / "go").touch()
    project.finish(process)
    project.run("resume", "--local")
    (report,) = project.rows("report", folder)
    assert {curve["name"]: curve["points"] for curve in report["runs"][0]["curves"]} == {
        "loss": [[step, step] for step in (90, 100, 190, 200)],
        "lr": [[step, 0.1] for step in (90, 100, 190, 200)],
        "by_epoch": [[100, 0.5], [200, 0.5]],
        "validation/loss": [[100, 0.25], [200, 0.25]],
    }, json.dumps(metrics(folder))
    assert [event["first"] for event in events(folder, "progress")][-1] == 190
