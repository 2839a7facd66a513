"""The classifier, and the gpt recipe's token files and samples."""

import gzip
import pickle
import struct
from pathlib import Path

import pytest
from conftest import unavailable
from support import BUILD, REPO, load, losses, metrics, rank_log, sample_text

pytestmark = pytest.mark.train

TRAIN = BUILD / "bin/run-train"
FASHION = Path("/usr/share/datasets/fashion-mnist")


def accuracy_by_pytorch(weights):
    import torch
    import torch.nn.functional as F

    def read(name, header):
        return torch.frombuffer(
            bytearray(gzip.decompress((FASHION / name).read_bytes())[header:]), dtype=torch.uint8
        )

    def logits(x):
        for n in (1, 2):
            norm = [weights[f"norm{n}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
            x = F.max_pool2d(
                F.batch_norm(F.conv2d(x, weights[f"conv{n}.weight"], padding=1), *norm).relu(), 2
            )
        x = F.linear(x.flatten(1), weights["hidden.weight"], weights["hidden.bias"]).relu()
        return F.linear(x, weights["output.weight"], weights["output.bias"])

    images = read("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255
    guesses = torch.cat([logits(batch).argmax(1) for batch in images.split(500)])
    return (guesses == read("t10k-labels-idx1-ubyte.gz", 8)).double().mean().item()


@pytest.mark.long
@pytest.mark.tooling
def test_fashion_mnist_reaches_90_percent_on_two_nodes_and_tests_alike_on_any_ranks(lab):
    if not FASHION.is_dir():
        unavailable("this test needs Debian's dataset-fashion-mnist")
    config = REPO / "configs/fashion-mnist.toml"
    folder = lab.submit(config)
    process = lab.start(BUILD / "bin/run", "wait", folder)
    assert process.wait(timeout=1200) == 0, process.stderr.read()
    accuracy = metrics(folder)[-1]["test_accuracy"]
    print(f"test accuracy {accuracy:.4f}")
    assert accuracy >= 0.9
    assert "on 2 ranks" in rank_log(folder)
    for nodes in (1, 3):
        again = lab.submit(
            config, "train.mode=test", f"train.weights={folder}", f"resources.nodes={nodes}", "--wait"
        )
        assert metrics(again)[-1]["test_accuracy"] == pytest.approx(accuracy, abs=1e-9)
    assert accuracy_by_pytorch(load(folder)) == pytest.approx(accuracy, abs=2e-4)


def idx(shape, values):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + bytes(values)


def write_images(project, name="images", pack=bytes, suffix=""):
    """Their label is whether they are bright."""
    (project.dir / name).mkdir()
    for split, count in (("train", 60), ("t10k", 20)):
        pixels = [n % 2 * 150 + (n * 31 + p * 17) % 100 for n in range(count) for p in range(48)]
        (project.dir / name / f"{split}-images-idx3-ubyte{suffix}").write_bytes(
            pack(idx((count, 6, 8), pixels))
        )
        labels = idx((count,), [n % 2 for n in range(count)])
        (project.dir / name / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(labels))
    return project.write(
        f'data.path = "{name}"\ntrain = {{recipe = "classifier", steps = 60}}\noptimizer.warmup_steps = 0'
    )


def test_the_classifier_reads_plain_and_gzipped_files_and_tests_its_own_checkpoint(project):
    plain = project.submit(write_images(project), "--local")
    packed = project.submit(
        write_images(project, "packed", gzip.compress, ".gz"), "resources.ranks_per_node=2", "--local"
    )
    assert losses(packed) == pytest.approx(losses(plain), abs=1e-3)
    tested = metrics(plain)[-1]
    assert tested["test_accuracy"] == 1
    project.run("resume", plain, "train.mode=test", "resources.ranks_per_node=3", "--local")
    assert metrics(plain)[-1] == pytest.approx({**tested, "attempt": 1}, abs=1e-6, rel=1e-5)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: gzip.compress(data)[:-9], "cut short"),
        (lambda data: gzip.compress(data)[:-8] + bytes(8), "cannot be unpacked"),
        (lambda data: idx((1 << 31, 1 << 15, 8), data), "cut short"),
        (lambda data: data + b"x", "longer than its header says"),
        (lambda data: b"<html>" + data, "does not start as one"),
        (lambda data: idx((59, 6, 8), data[64:]), "one label for each image"),
    ],
)
def test_a_broken_idx_file_is_named(project, spoil, said):
    config = write_images(project)
    file = project.dir / "images/train-images-idx3-ubyte"
    file.write_bytes(spoil(file.read_bytes()))
    assert said in project.call(TRAIN, config, status=2).stderr


def write_tokens(project, protocol=None):
    """As nanoGPT prepares the text of project.gpt."""
    import numpy

    text = sample_text(20_000)
    itos = dict(enumerate(sorted(set(text))))
    stoi = {character: token for token, character in itos.items()}
    folder = project.dir / "tokens"
    folder.mkdir()
    for name, part in (("train.bin", text[:18_000]), ("val.bin", text[18_000:])):
        numpy.array([stoi[character] for character in part], dtype=numpy.uint16).tofile(folder / name)
    if protocol:
        (folder / "meta.pkl").write_bytes(
            pickle.dumps({"vocab_size": len(itos), "stoi": stoi, "itos": itos}, protocol)
        )
    return len(itos)


def sample_in(log):
    return log.partition("--- sample ---\n")[2].rpartition("\n--------------")[0]


@pytest.mark.parametrize("protocol", [2, 5])
def test_token_files_train_as_their_text_does(project, protocol):
    write_tokens(project, protocol)
    text, tokens = (
        project.submit(project.gpt(), f"data.path={path}", "--local") for path in ("input.txt", "tokens")
    )
    assert losses(tokens) == losses(text)
    assert sample_in(rank_log(tokens)) == sample_in(rank_log(text)) != ""


def test_token_files_without_meta_are_numbers(project):
    size = write_tokens(project)
    start = [TRAIN, project.gpt(), "data.path=tokens"]
    sample = sample_in(project.call(*start, f"model.vocabulary={size}", "train.prompt=3 4").stdout).split()
    assert sample[:2] == ["3", "4"] and len(sample) == 22
    refusal = project.call(*start, f"model.vocabulary={size}", f"train.prompt=3 {size} 4", status=2).stderr
    assert f'at "{size}"' in refusal and f"0 to {size - 1}" in refusal
    assert f"has token {size - 1}" in project.call(*start, f"model.vocabulary={size - 1}", status=1).stderr
    (project.dir / "tokens/meta.pkl").write_bytes(pickle.dumps({"vocab_size": Path("x")}))
    assert "more than numbers, text and dictionaries" in project.call(*start, status=2).stderr
    (project.dir / "tokens/val.bin").write_bytes(b"odd")
    assert "no row of 16-bit tokens" in project.call(*start, status=2).stderr


def test_text_is_sampled_from_a_checkpoint(project):
    folder = project.submit(project.gpt(), "train.steps=300", "--local")
    start = [TRAIN, folder / "config.toml", "train.mode=sample", f"train.weights={folder}/checkpoints/last"]
    assert sample_in(project.call(*start).stdout) == sample_in(rank_log(folder))
    assert sample_in(project.call(*start, "train.prompt=my spe", "train.temperature=0").stdout).startswith(
        "my speak "
    )
    assert 'no token of the data, at "Zed"' in project.call(*start, "train.prompt=my Zed", status=2).stderr
    assert not list(project.dir.glob("runs/job/run_[23]/checkpoints"))


def test_the_kernels_compile_with_the_systems_compiler(project):
    """They use GCC's extensions, and the pinned compiler has more of them than the oldest one promised."""
    if not Path("/usr/bin/g++").exists():
        unavailable("there is no /usr/bin/g++")
    check = ["/usr/bin/g++", "-std=c++20", "-fsyntax-only", "-mavx512f", f"-I{REPO / 'src'}"]
    project.call(*check, REPO / "src/recipes/kernels/avx512.cpp", status=0)
