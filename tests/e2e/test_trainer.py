"""run::train's trainer, checked against PyTorch."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from support import PROBE, final_weights, load, losses, metrics, rank_log, reports, wait_until

pytestmark = pytest.mark.train

TEN_STEPS = """
train.steps = 10
train.batch_size = 24
train.log_every = 1
train.shuffle = false
train.weights = "start.safetensors"
train.bucket_size = "1K"
optimizer.warmup_steps = 0
optimizer.schedule = "constant"
"""


def start_from_pytorch(project, norm=False):
    import torch
    from reference_probe import Net
    from safetensors.torch import save_model

    torch.manual_seed(0)
    model = Net(norm)
    save_model(model, project.dir / "start.safetensors")
    return model


def by_decay(parameters, decay):
    parameters = list(parameters)
    return [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": decay},
        {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0},
    ]


def train_in_pytorch(model, optimizers, clip, schedulers=()):
    """The losses of TEN_STEPS, on whole batches."""
    import torch
    from reference_probe import samples

    expected = {}
    for step, (inputs, targets) in enumerate(zip(*(all.split(24) for all in samples()), strict=True), 1):
        model.zero_grad()
        loss = model.loss(inputs, targets)
        loss.backward()
        if clip:
            assert torch.nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        for each in (*optimizers, *schedulers):
            each.step()
        expected[step] = loss.item()
    return expected


def assert_as_pytorch(folder, model, expected_losses):
    import torch

    assert losses(folder) == pytest.approx(expected_losses, abs=1e-5)
    expected = {
        name: value for name, value in model.state_dict().items() if not name.startswith(("again.", "sum"))
    }
    ours = load(folder)
    del ours["sum"]
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["adamw", "sgd"])
@pytest.mark.parametrize(("ranks", "accumulation", "clip"), [(1, 1, 0), (2, 5, 0), (3, 2, 0.05)])
def test_ten_steps_are_pytorchs(project, kind, ranks, accumulation, clip):
    """The model has a tied layer, one that no rank uses, and one that some ranks use in some steps."""
    import torch

    model = start_from_pytorch(project)
    rate = {"adamw": 0.01, "sgd": 0.2}[kind]
    settings = [f"optimizer.kind={kind}", f"optimizer.lr={rate}", "optimizer.weight_decay=0.1"]
    settings += [f"train.accumulation={accumulation}", f"optimizer.grad_clip={clip}"]
    folder = project.submit(project.probe(TEN_STEPS, ranks), *settings, "--local")
    groups = by_decay(model.parameters(), 0.1)
    optimizer = (
        torch.optim.SGD(groups, rate, momentum=0.9)
        if kind == "sgd"
        else torch.optim.AdamW(groups, rate, (0.9, 0.99))
    )
    assert_as_pytorch(folder, model, train_in_pytorch(model, [optimizer], clip))


def test_groups_have_their_own_optimizers_and_schedules_beside_sync_batch_norm(project):
    import torch
    from torch.optim import SGD, AdamW, lr_scheduler

    groups = """
    model.norm = true
    optimizer.groups.head = {match = ["head.*"], kind = "adamw", lr = 0.02, eps = 1e-4, schedule = "step"}
    optimizer.groups.norm = {match = ["norm.*", "again.bias"], momentum = 0, decay_all = true}
    """
    model = start_from_pytorch(project, norm=True)
    settings = ["optimizer.kind=sgd", "optimizer.lr=0.1", "optimizer.nesterov=true", "optimizer.grad_clip=0"]
    for key in ("head.drop_every=3", "head.drop_factor=0.5", "norm.weight_decay=0.3"):
        settings.append(f"optimizer.groups.{key}")
    folder = project.submit(project.probe(TEN_STEPS + groups, 2), *settings, "--local")
    head = AdamW(by_decay(model.head.parameters(), 0.1), 0.02, (0.9, 0.99), eps=1e-4)
    norm = SGD([*model.norm.parameters(), model.tied.bias], 0.1, weight_decay=0.3)
    rest = [model.tied.weight, *torch.nn.ModuleList([model.first, model.rare]).parameters()]
    optimizers = [head, norm, SGD(rest, 0.1, momentum=0.9, nesterov=True)]
    assert_as_pytorch(
        folder, model, train_in_pytorch(model, optimizers, 0, [lr_scheduler.StepLR(head, 3, 0.5)])
    )
    assert metrics(folder)[-1]["lr_head"] == 0.0025


@pytest.mark.parametrize(
    ("match", "said"),
    [('["haed.*"]', "the nearest names are head."), ('["*.bias"]', "is in both the groups a and b")],
)
def test_groups_that_do_not_fit_the_model_are_refused(project, match, said):
    config = project.probe(f'optimizer.groups = {{a.match = ["first.*"], b.match = {match}}}')
    assert said in project.call(PROBE, config, status=2).stderr


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_pytorchs_autocast_and_scaler(project, precision):
    import torch
    from reference_probe import samples

    model = start_from_pytorch(project)
    settings = [
        f"train.precision={precision}",
        "optimizer.kind=sgd",
        "optimizer.lr=0.01",
        "params.loss_factor=30",
    ]
    folder = project.submit(project.probe(TEN_STEPS), *settings, "checkpoint.every=5", "--local")
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu", enabled=precision == "fp16")
    lines = metrics(folder)
    for line, inputs, targets in zip(lines, *(all.split(24) for all in samples()), strict=True):
        model.zero_grad()
        with torch.autocast("cpu", {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]):
            loss = model.loss(inputs, targets) * 30
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        assert (line["loss"], line["bytes"]) == (pytest.approx(loss.item(), rel=1e-3), 2)
        assert line.get("loss_scale", 1) == scaler.get_scale()
    torch.testing.assert_close(load(folder)["head.weight"], model.head.weight, atol=1e-4, rtol=0)
    if precision == "fp16":
        assert "grad_norm" not in lines[0] and "grad_norm" in lines[-1]  # the first overflowed
    weights = final_weights(folder)
    project.run("resume", "--from", "5", "--local")
    assert final_weights(folder) == weights
    assert [line.get("loss_scale") for line in metrics(folder)[10:]] == [
        line.get("loss_scale") for line in lines[5:]
    ]


@pytest.mark.parametrize("validation_samples", [31, 2])
def test_each_sample_is_seen_once_in_an_epoch_and_in_a_validation(project, validation_samples):
    import torch
    from reference_probe import Net, samples

    config = project.probe(f"params = {{samples = 100, validation_samples = {validation_samples}}}", ranks=3)
    folder = project.submit(config, "train.epochs=2", "train.batch_size=12", "train.log_every=99", "--local")
    seen = reports(folder)
    order = torch.cat([report["trained"].view(-1, 4) for report in seen], dim=1).flatten().long().tolist()
    assert len(order) == 17 * 12
    assert sorted(order[:100]) == sorted(order[100:200]) == list(range(100)) != order[:100] != order[100:200]
    evaluated = torch.cat([report["evaluated"] for report in seen]).tolist()
    assert sorted(evaluated) == sorted(2 * list(range(validation_samples)))
    assert [line["step"] for line in metrics(folder)] == [9, 17]
    assert "epoch 1 ends at step 9\n" in rank_log(folder) and "training ends at step 17\n" in rank_log(folder)

    model = Net()
    model.load_state_dict(load(folder), strict=False)
    inputs, targets = samples(validation_samples, 0.59)
    last = metrics(folder)[-1]
    assert last["val_loss"] == pytest.approx(model.loss(inputs, targets).item(), abs=1e-6)
    assert last["val_accuracy"] == pytest.approx((model(inputs).argmax(1) == targets).double().mean().item())
    assert last["samples_per_second"] == pytest.approx(12 / last["step_seconds"])
    assert [report["sum"] for report in seen] == [seen[0]["trained"].sum()] * 3


@pytest.mark.parametrize(("noise", "reads_ahead"), [("own", True), ("global", False), ("unsafe", False)])
def test_reading_ahead_changes_no_result(project, noise, reads_ahead):
    config = project.probe(f'train.steps = 30\nmodel.dropout = 0.2\nparams.noise = "{noise}"')
    ahead, plain = (project.submit(config, f"train.prefetch={depth}", "--local") for depth in (4, 0))
    assert final_weights(ahead) == final_weights(plain)
    assert [reports(folder)[0]["read_ahead"].item() for folder in (ahead, plain)] == [29 * reads_ahead, 0]


def test_an_error_in_reading_ahead_fails_the_run(project):
    assert "the data is gone" in project.call(PROBE, project.probe('params.noise = "throw"'), status=1).stderr


def test_a_loss_that_is_not_finite_is_reported_and_never_saved(project):
    """It comes on one rank, between two lines of metrics, and leaves the weights finite."""
    config = project.probe("params.nan_at = 13\ntrain.log_every = 100\ncheckpoint.every = 5", ranks=2)
    result = project.run("submit", config, "--local", status=1)
    assert "the loss is nan at step 13" in result.stderr
    assert sorted(os.listdir(Path(result.stdout.strip()) / "checkpoints")) == [
        "last",
        "step-00000005",
        "step-00000010",
    ]


def test_early_stopping_and_the_best_checkpoint_outlast_a_resume(project):
    more = """
    params.best_at = 20
    train = {validate_every = 10, monitor = "distance", patience = 3}
    checkpoint = {every = 15, keep = 1, keep_best = true}
    """
    folder = project.submit(project.probe(more, ranks=2), "train.steps=30", "--local")
    for _ in range(2):
        result = project.run("resume", "train.steps=1000", "--local")
        assert "distance has not bettered 0 in 3 validations" in result.stderr
        assert max(losses(folder)) == 50
        assert sorted(os.listdir(folder / "checkpoints")) == [
            "best",
            "last",
            "step-00000020",
            "step-00000050",
        ]
        assert os.readlink(folder / "checkpoints/best") == "step-00000020"
    result = project.run("resume", "train.monitor=nope", "train.steps=60", "--local")
    assert "no metric nope to monitor; a validation has accuracy, " in result.stderr


def test_going_back_past_the_best_checkpoint_finds_a_new_one(project):
    more = """
    params.best_at = 10
    train = {steps = 20, validate_every = 10, monitor = "distance"}
    checkpoint = {every = 15, keep = 9, keep_best = true}
    """
    folder = project.submit(project.probe(more), "--local")
    shutil.rmtree(folder / "checkpoints/step-00000010")  # as pruning would, after a better one
    project.run("resume", "--from", "15", "--local")
    assert os.readlink(folder / "checkpoints/best") == "step-00000020"


def test_a_layer_thaws_and_the_optimizer_may_change_on_a_resume(project):
    folder = project.submit(project.probe("params.thaw_at = 6\ntrain.steps = 10"), "--local")
    counts = load(folder, "optimizer")
    assert [counts[f"{name}.weight.step"].item() for name in ("first", "head", "never")] == [4, 10, 0]
    for steps, kind in ((12, "sgd"), (15, "adamw")):
        result = project.run("resume", f"optimizer.kind={kind}", f"train.steps={steps}", "--local")
        assert "they start from zero" in result.stderr
    assert load(folder, "optimizer")["head.weight.step"] == 3


@pytest.mark.parametrize(
    ("slips", "status", "said"),
    [
        ("[]", 0, "asked for 16 samples, but its batch has 1"),
        ('["second_fit"]', 0, "a run has one fit, so this one only goes on"),
        ('["second_model"]', 1, "a run has one fit, and another Trainer has made it"),
        ('["half"]', 1, "AdamW cannot train weight in fp16"),
        ('["save"]', 1, "config.toml is run's own"),
        ('["metric"]', 1, "the callback reader failed at step 2"),
        ("[1]", 2, "must be a list of text"),
    ],
)
def test_a_slip_in_the_program_is_named(project, slips, status, said):
    config = project.probe(f'params = {{scenario = "slip", slips = {slips}}}\ntrain.steps = 2')
    assert said in project.call(PROBE, config, status=status).stderr


def test_a_callback_ends_training_at_its_step(project):
    folder = project.submit(project.probe("params.done_at = 7", ranks=2), "--local")
    assert [(line["step"], "val_loss" in line) for line in metrics(folder)] == [(7, True)]
    assert os.readlink(folder / "checkpoints/last") == "step-00000007"


@pytest.mark.parametrize("launcher", ["run", "none"])
def test_ctrl_c_checkpoints_and_flushes_the_trace(project, launcher):
    config = project.probe("params.hold_at = 6\ntrain = {steps = 100000, profile_steps = 100000}")
    process = (
        project.submit_in_background(config, "--local")[0]
        if launcher == "run"
        else project.start(PROBE, config)
    )
    folder = project.dir / "runs/job/run_1"
    wait_until((folder / "held-0").exists, "training is held")
    os.killpg(process.pid, signal.SIGINT)
    (folder / "go").touch()
    project.finish(process, 130)
    status = project.status(folder)
    trace = json.loads((folder / "profile/attempt-0.json").read_text())["traceEvents"]
    names = [event["name"] for event in trace]
    assert (status["state"], names.count("step")) == ("stopped", status["checkpoint_step"] - 3)
    assert "aten::addmm" in names
