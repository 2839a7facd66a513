"""A run's event files, as TensorBoard's own server shows them."""

import pytest
from support import metrics, wait_until
from trackers import tensorboard


@pytest.mark.train
@pytest.mark.parametrize("in_rust", ["true", "false"])
def test_it_shows_the_metrics_but_not_those_that_were_trained_again(project, in_rust):
    config = project.probe(
        "train = {steps = 300, log_every = 20}\ncheckpoint.every = 100\nparams.test = true"
    )
    folder = project.submit(config, "--local")
    project.run("resume", "--from", "100", "train.steps=200", "params.loss_factor=2", "--local")
    expected = {}
    for line in metrics(folder):
        if line["attempt"] == 0 and line["step"] > 100:
            continue
        for name in line.keys() - {"step", "time", "attempt"}:
            expected.setdefault(name, []).append([line["step"], pytest.approx(line[name], rel=1e-6)])
    assert [step for step, _ in expected["loss"]] == list(range(20, 201, 20))

    with tensorboard(project, folder, in_rust) as shown:
        wait_until(
            lambda: shown().get("tensorboard", {}).get("test_loss", [[0]])[-1][0] == 200, "it has read all"
        )
        assert shown() == {"tensorboard": expected}


@pytest.mark.parametrize("language", [pytest.param("c++", marks=pytest.mark.train), "python"])
def test_it_can_be_turned_off(project, language):
    config = (
        project.probe("train.steps = 1") if language == "c++" else project.python("run_client.log(1, loss=2)")
    )
    folder = project.submit(config, "train.tensorboard=false", "--local")
    assert metrics(folder) and not (folder / "tensorboard").exists()
