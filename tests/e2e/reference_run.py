"""The reference configuration on its own text. `make test-reference DATA=tinyshakespeare.txt` runs this."""

import os
from pathlib import Path

import pytest
from reference_gpt import validation_loss
from safetensors.torch import load_file
from support import REPO, json_lines


@pytest.fixture
def text_file():
    path = Path(os.environ.get("RUN_SHAKESPEARE", ""))
    assert path.is_file(), "RUN_SHAKESPEARE must name the tiny Shakespeare text of Karpathy's char-rnn"
    assert path.stat().st_size == 1_115_394, f"{path} is some other text"
    return path.resolve()


def check(project, text_file, *args):
    process, folder = project.submit_in_background(
        REPO / "configs/shakespeare.toml", f"data.path={text_file}", *args
    )
    _, err = process.communicate(timeout=3600)
    assert process.returncode == 0, err
    last = json_lines(folder / "metrics.jsonl")[-1]
    weights = load_file(folder / "checkpoints/last/model.safetensors")
    by_pytorch = validation_loss(weights, text_file.read_text(), context=64, heads=4)
    print(f"\nvalidation loss {last['val_loss']:.4f} at step {last['step']}; by PyTorch {by_pytorch:.4f}")
    assert last["step"] == 2000
    assert last["val_loss"] <= 1.93
    assert last["val_loss"] == pytest.approx(by_pytorch, abs=1e-4)


def test_one_local_rank(project, text_file):
    check(project, text_file, "--local")


def test_two_nodes_with_two_ranks_each(lab, text_file):
    check(lab, text_file, "resources.nodes=2", "resources.ranks_per_node=2", "--wait")
