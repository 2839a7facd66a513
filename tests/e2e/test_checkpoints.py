"""run::train's checkpoints, and the weights that it takes from Python."""

import json
import os
import shutil
import struct
import sys

import pytest
from support import (
    BUILD,
    PROBE,
    REPO,
    RUN,
    events,
    final_weights,
    load,
    losses,
    metrics,
    rank_log,
    reports,
    wait_until,
)

pytestmark = pytest.mark.train

# 125 steps in an epoch.
TWO_EPOCHS = """
params.samples = 2000
train = {epochs = 2, batch_size = 16, log_every = 1}
optimizer = {lr = 0.01, warmup_steps = 10}
"""


def checkpoints(folder, name="checkpoints"):
    return [int(path.name[5:]) for path in sorted((folder / name).glob("step-*"))]


def stop_at(project, config, step, *settings):
    """A run that `run stop` has ended at that step, or soon after."""
    process, folder = project.submit_in_background(config, f"params.hold_at={step}", *settings, "--local")
    wait_until((folder / "held-0").exists, "training is held")
    stop = project.start(RUN, "stop", folder)
    wait_until(lambda: events(folder, "stopping"), "the stop has begun")
    (folder / "go").touch()
    project.finish(stop)
    project.finish(process, 1)
    assert step <= checkpoints(folder)[-1] < 250
    return folder


def test_stopped_in_the_second_epoch_and_resumed_the_weights_are_the_same_bit_for_bit(project):
    more = 'model = {dropout = 0.3, norm = true}\nparams.noise = "own"\ncheckpoint.every = 0'
    config = project.probe(TWO_EPOCHS + more, ranks=2)
    folder = stop_at(project, config, 180, "train.accumulation=2")
    project.run("resume", "--local")
    undisturbed = project.submit(config, "train.accumulation=2", "--local")
    assert [line["step"] for line in metrics(folder)] == list(range(1, 251))
    assert losses(folder) == losses(undisturbed)
    assert final_weights(folder) == final_weights(undisturbed)
    assert reports(folder)[1]["average"].equal(reports(undisturbed)[1]["average"])


def test_resumed_from_4_ranks_onto_2_the_losses_agree(project):
    config = project.probe(TWO_EPOCHS + "model.norm = true\ncheckpoint.every = 200", ranks=4)
    folder = project.submit(config, "--local")
    on_four = losses(folder)
    project.run("resume", "--from", "200", "resources.ranks_per_node=2", "--local")
    on_two = {line["step"]: line["loss"] for line in metrics(folder) if line["attempt"] == 1}
    assert on_two == pytest.approx({step: on_four[step] for step in range(201, 251)}, abs=1e-3)
    assert "on 2 ranks" in rank_log(folder)


def test_resume_from_goes_back_and_forth_and_deletes_nothing(project):
    folder = project.submit(project.probe("train.steps = 40\ncheckpoint = {every = 10, keep = 3}"), "--local")
    weights = final_weights(folder)
    result = project.run("resume", "--from", "25", "--local", status=2)
    assert "checkpoints/ has steps 20, 30, 40" in result.stderr

    result = project.run("resume", "--from", "step-00000020", "optimizer.lr=0.5", "train.steps=70", "--local")
    assert "resuming from the checkpoint of step 20" in result.stderr
    assert (checkpoints(folder), checkpoints(folder, "checkpoints.before-1")) == ([50, 60, 70], [20, 30, 40])
    back = folder / "checkpoints.before-1/step-00000030"
    project.run("resume", "--from", back, "optimizer.lr=1e-3", "train.steps=40", "--local")
    assert final_weights(folder) == weights
    assert checkpoints(folder, "checkpoints.before-2") == [50, 60, 70]

    (folder / "checkpoints/last/optimizer.safetensors").write_bytes(b"")
    assert "has the wrong size" in project.run("resume", "--from", "last", "--local", status=2).stderr


@pytest.mark.parametrize("launcher", ["run", "torchrun"])
def test_ranks_share_the_writing_of_one_file(project, launcher):
    """The files have several blocks, and saves come so fast that some are still under way at the next."""
    config = project.probe("model.width = 700\ntrain = {steps = 40, batch_size = 12}", ranks=3)
    if launcher == "run":
        project.submit(config, "checkpoint.every=2", "--local")
    else:
        master = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3", "--no-python"]
        project.call(
            sys.executable, "-m", "torch.distributed.run", *master, PROBE, config, "checkpoint.every=1ms"
        )
    folder = project.dir / "runs/job/run_1"
    alone = project.submit(config, "checkpoint.writers=1", "checkpoint.every=0", "--local")
    names = ["model.safetensors", "optimizer.safetensors", "trainer.safetensors"]
    assert sorted(os.listdir(folder / "checkpoints/last")) == ["manifest.json", *names]
    for name in names:
        assert (folder / "checkpoints/last" / name).read_bytes() == (
            alone / "checkpoints/last" / name
        ).read_bytes()
    assert len(final_weights(folder)) > 3 << 20 and load(folder)["tied.weight"].shape == (700, 700)
    assert len(checkpoints(folder)) > 1
    assert not list(folder.glob("checkpoints/.*"))


def test_a_checkpoint_without_trainer_state_resumes(project):
    """format-1 holds step 5 of own-model with these settings, with no step counts either."""
    settings = "optimizer = {lr = 0.05, warmup_steps = 2}\ntrain = {steps = 10, log_every = 1}"
    folder = project.submit(project.command([str(BUILD / "tests/own-model")], settings), "--local")
    undisturbed = losses(folder)
    shutil.rmtree(folder / "checkpoints")
    shutil.copytree(REPO / "tests/e2e/format-1", folder / "checkpoints")
    project.run("resume", "--local")
    again = {line["step"]: line["loss"] for line in metrics(folder) if line["attempt"] == 1}
    assert again == pytest.approx({step: undisturbed[step] for step in range(6, 11)}, rel=1e-6)


def python_weights(project, change=lambda state: state):
    from reference_probe import Net
    from safetensors.torch import save_file

    model = Net()
    save_file(
        change({name: value.clone() for name, value in model.state_dict().items()}),
        project.dir / "w.safetensors",
    )
    return model, project.probe('train = {mode = "test", weights = "w.safetensors"}\nparams.test = true')


@pytest.mark.parametrize(
    ("prefix", "kind"), [("module.", "float64"), ("model._orig_mod.module.", "bfloat16")]
)
def test_pythons_weights_load_without_their_prefixes(project, prefix, kind):
    import torch
    from reference_probe import samples

    kind = getattr(torch, kind)
    model, config = python_weights(
        project, lambda state: {prefix + name: value.to(kind) for name, value in state.items()}
    )
    folder = project.submit(config, "resources.ranks_per_node=3", "--local")
    expected = model.to(kind).float().loss(*samples(100, 0.83)).item()
    assert metrics(folder)[-1]["test_loss"] == pytest.approx(expected, abs=1e-6)
    assert not (folder / "checkpoints").exists()


def test_a_run_with_a_checkpoint_no_longer_needs_its_first_weights(project):
    _, config = python_weights(project)
    settings = [config, "train.mode=fit", "train.steps=2", "--local"]
    project.submit(*settings)
    (project.dir / "w.safetensors").unlink()
    assert (
        "resuming from the checkpoint of step 2" in project.run("resume", "train.steps=3", "--local").stderr
    )
    assert "train.weights: cannot read" in project.run("submit", *settings, status=2).stderr
    assert os.listdir(project.dir / "runs/job") == ["run_1"]


def test_weights_that_do_not_fit_are_listed(project):
    def change(state):
        state["extra"] = state.pop("first.bias")
        return state | {"head.bias": state["head.bias"].repeat(2)}

    _, config = python_weights(project, change)
    listed = "\n  missing: first.bias\n  unexpected: extra\n  of another shape: head.bias is [6] in the file"
    assert listed in project.call(PROBE, config, status=1).stderr
    assert listed in project.call(PROBE, config, "train.strict_weights=false").stderr
    assert "has no checkpoint" in project.call(PROBE, config, "train.weights=", status=2).stderr


def test_a_hostile_file_takes_no_memory(project):
    """Each claims a terabyte, or has a header that would swell in memory."""

    def peak_after(header, said, hole=0):
        with (project.dir / "w.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(header) + hole) + header)
            file.truncate(8 + len(header) + hole)
        result = project.call(sys.executable, "-c", measure, PROBE, config)
        assert said in result.stderr
        return int(result.stdout.split()[-1])

    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    _, config = python_weights(project)
    huge = json.dumps(
        {"first.weight": {"dtype": "F32", "shape": [1 << 38], "data_offsets": [0, 1 << 40]}}
    ).encode()
    plain = peak_after(b"{}", "missing: first.weight")
    assert peak_after(huge, "lies outside the file") < plain + 20_000  # kB
    assert peak_after(b"{", "not JSON", hole=99_000_000) < plain + 20_000
    assert peak_after(b'{"a":{"shape":[' + b"0," * 40_000_000, "is malformed") < plain + 60_000
