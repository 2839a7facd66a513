"""run::train's event files, as TensorBoard's own server shows them."""

import json
import os
import re
import signal
import urllib.request
from pathlib import Path

import pytest
from conftest import unavailable
from support import metrics, wait_until

pytestmark = pytest.mark.train


def curves_at(address):
    def get(path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{address}data/plugin/scalars/{path}", timeout=60) as answer:
            return json.load(answer)

    tags = get("tags").get("tensorboard", [])
    return {tag: [point[1:] for point in get(f"scalars?run=tensorboard&tag={tag}")] for tag in tags}


@pytest.mark.parametrize("in_rust", ["true", "false"])
def test_it_shows_the_metrics_but_not_those_that_were_trained_again(project, in_rust):
    tensorboard = Path(os.environ.get("RUN_TENSORBOARD", "")) / "bin/tensorboard"
    if not tensorboard.exists():
        unavailable("RUN_TENSORBOARD does not name the environment of envs/tensorboard.txt")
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

    server = project.start(
        tensorboard, "--logdir", folder, "--host=127.0.0.1", "--port=0", f"--load_fast={in_rust}"
    )
    try:
        address = next(
            found[0] for line in server.stderr if (found := re.search(r"http://127.0.0.1:\d+/", line))
        )
        wait_until(lambda: curves_at(address).get("test_loss", [[0]])[-1][0] == 200, "it has read all")
        curves = curves_at(address)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
    assert curves == expected


def test_it_can_be_turned_off(project):
    folder = project.submit(project.probe("train = {steps = 1, tensorboard = false}"), "--local")
    assert metrics(folder) and not (folder / "tensorboard").exists()
