"""run-train, checked against PyTorch and the safetensors library."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support import (
    BUILD,
    REPO,
    events,
    final_weights,
    json_lines,
    load,
    losses,
    sample_text,
    wait_for_steps,
    wait_until,
)

pytestmark = pytest.mark.train

TWO_BY_TWO = ["resources.nodes=2", "resources.ranks_per_node=2"]


def test_losses_agree_at_1_2_and_4_ranks(project):
    project.gpt()
    args = [REPO / "configs/shakespeare.toml", "data.path=input.txt", "train.steps=20", "train.log_every=1"]
    args += ["optimizer.warmup_steps=2", "train.sample_length=0", "--local"]
    one, two, four = (losses(project.submit(*args, f"resources.ranks_per_node={n}")) for n in (1, 2, 4))
    assert list(one) == list(range(1, 21))
    assert one[20] < one[1] - 0.5
    assert two == pytest.approx(one, abs=1e-3)
    assert four == pytest.approx(one, abs=1e-3)


def test_the_checkpoint_gives_pytorch_the_same_validation_loss(project):
    from reference_gpt import validation_loss
    from safetensors import safe_open

    result = project.run("submit", project.gpt(), "resources.ranks_per_node=3", "--local")
    folder = Path(result.stdout.strip())
    text = sample_text(20_000)
    reported = json_lines(folder / "metrics.jsonl")[-1]["val_loss"]
    assert validation_loss(load(folder), text, context=16, heads=4) == pytest.approx(reported, abs=1e-5)
    with safe_open(folder / "checkpoints/last/model.safetensors", "pt") as file:
        assert [chr(code) for code in json.loads(file.metadata()["vocabulary"])] == sorted(set(text))
    assert "backend gloo" in result.stderr
    assert "--- sample ---" in result.stderr


def test_steps_are_pytorchs_adamw_with_clipping(project):
    """The training split has just one batch of windows, so their order does not matter."""
    import torch
    from reference_gpt import loss, tokens_of

    settings = ["data.val_fraction=0.5", "model.bias=true", "train.steps=10", "train.bucket_size=8K"]
    settings += ["checkpoint.every=1", "checkpoint.keep=10", "resources.ranks_per_node=2"]
    folder = project.submit(project.gpt(length=56), *settings, "--local")
    windows = tokens_of(sample_text(56))[:28].unfold(0, 17, 1)

    weights = {name: tensor.clone().requires_grad_() for name, tensor in load(folder, step=1).items()}
    groups = [{"params": [w], "weight_decay": 0.1 if w.dim() > 1 else 0.0} for w in weights.values()]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    moments = load(folder, "optimizer", step=1)
    for name, weight in weights.items():
        state = {part: moments[f"{name}.{part}"].clone() for part in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": torch.tensor(1.0), **state}
    for line in json_lines(folder / "metrics.jsonl")[1:]:
        for group in optimizer.param_groups:
            group["lr"] = line["lr"]
        optimizer.zero_grad()
        expected = loss(weights, windows, heads=4)
        expected.backward()
        assert torch.nn.utils.clip_grad_norm_(weights.values(), 1.0) > 1
        optimizer.step()
        assert line["loss"] == pytest.approx(expected.item(), abs=1e-5)
    # A key's bias has no effect on attention, so its gradient is rounding noise, which Adam scales up.
    compared = [name for name in weights if not name.endswith("attention_in.bias")]
    ours = load(folder, step=10)
    torch.testing.assert_close(
        {n: ours[n] for n in compared}, {n: weights[n] for n in compared}, atol=1e-4, rtol=0
    )


def freeze_in_a_save(project, folder):
    """Stops the rank while it has a checkpoint half written, after an earlier one, and returns its id."""
    wait_until((folder / "checkpoints/last").exists, "there is a checkpoint")
    (pid,) = [pid for pid in project.processes() if Path(f"/proc/{pid}/comm").read_text() == "run-train\n"]

    def half_written():
        return [
            d for d in (folder / "checkpoints").glob(".partial-0-*") if (d / "model.safetensors").exists()
        ]

    def caught():
        if not half_written():
            return False
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "the rank has stopped")
        return half_written() or os.kill(pid, signal.SIGCONT)

    wait_until(caught, "a save is caught in the act")
    return pid


def test_after_kill_9_in_a_save_the_run_resumes_to_the_same_weights(project):
    settings = [project.gpt(), "model.dropout=0.1", "model.width=256", "train.steps=60", "--local"]
    settings.append("resources.cpus_per_rank=2")  # few enough for the recipe's own kernels
    process, folder = project.submit_in_background(
        *settings, "checkpoint.every=1", "checkpoint.keep=1", "recovery.max_restarts=0"
    )
    os.kill(freeze_in_a_save(project, folder), signal.SIGKILL)
    project.finish(process, 1)
    step = json.loads((folder / "checkpoints/last/manifest.json").read_text())["step"]
    assert load(folder)["token_embedding"].isfinite().all()

    result = project.run("resume", "checkpoint.every=0", "--local")
    assert f"resuming from the checkpoint of step {step}\n" in result.stderr
    undisturbed = project.submit(*settings)
    assert losses(folder) == losses(undisturbed)
    assert final_weights(folder) == final_weights(undisturbed)
    assert sorted(os.listdir(folder / "checkpoints")) == ["last", "step-00000060"]


def test_a_damaged_checkpoint_is_skipped_and_other_ranks_can_take_over(project):
    folder = project.submit(project.gpt(), "checkpoint.every=10", "--local")
    first = losses(folder)
    with (folder / "checkpoints/last/model.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"oops")
    result = project.run("resume", folder, "resources.ranks_per_node=2", "--local")
    assert "skipping the damaged checkpoint" in result.stderr
    again = {
        line["step"]: line["loss"] for line in json_lines(folder / "metrics.jsonl") if line["attempt"] == 1
    }
    assert again == pytest.approx({step: first[step] for step in range(11, 21)}, abs=1e-3)


def test_a_killed_a_frozen_and_a_stopped_rank_leave_the_weights_as_they_would_be(project):
    settings = [project.gpt(), "model.dropout=0.1", "resources.ranks_per_node=2", "checkpoint.every=200ms"]
    settings += [
        "recovery.hang_timeout=5s",
        "optimizer.min_lr=3e-3",
        "--local",
    ]  # a rate that needs no last step
    process, folder = project.submit_in_background(*settings, "train.steps=1000000")
    for attempt, number in enumerate([signal.SIGKILL, signal.SIGSTOP]):
        wait_until(
            lambda a=attempt: (
                '"checkpoint"' in "".join(f.read_text() for f in folder.glob(f"events/lead-{a}.*"))
            ),
            "it has saved",
        )
        os.kill(project.ranks(folder)[1], number)
    wait_for_steps(folder, attempt=2, count=3)
    assert project.why(folder, "cause", "rank") == ("hang", 1)
    assert "c10d" in (folder / "logs/rank-0.log").read_text()  # its stack
    lost = project.status(folder)["lost_steps"]
    project.run("stop", folder)
    assert "--- sample ---" not in project.finish(process, 1).stderr
    status = project.status(folder)
    assert (status["checkpoint_step"], status["lost_steps"]) == (status["step"], lost)

    steps = f"train.steps={status['step'] + 5}"
    project.run("resume", steps, "--local")
    assert final_weights(folder) == final_weights(project.submit(*settings, steps))


def test_start_timeout_ends_a_recipe_that_stalls_before_it_has_connected(project):
    config = project.gpt('setup.rank = ["sleep 1000"]\n')
    folder = project.submit(
        config, "recovery.start_timeout=2s", "recovery.max_restarts=0", "--local", status=1
    )
    assert "no first step for 2s" in project.why(folder)["detail"]


def test_a_resume_refuses_another_vocabulary(project):
    folder = project.submit(project.gpt(), "--local")
    project.write(sample_text(20_000).replace("k", "c"), "input.txt")
    result = project.run("resume", folder, "train.steps=30", "--local", status=1)
    assert "trained with another vocabulary" in result.stderr


@pytest.mark.parametrize("log_every", [1, 1000])
def test_a_diverged_model_fails_and_is_not_saved(project, log_every):
    settings = [
        "recovery.max_restarts=0",
        "optimizer.lr=1e30",
        "checkpoint.every=10",
        f"train.log_every={log_every}",
    ]
    result = project.run("submit", project.gpt(), *settings, "--local", status=1)
    assert "diverged" in result.stderr
    assert project.why("last", "cause") == ("diverged",)
    assert not list(Path(result.stdout.strip()).glob("checkpoints/*"))


def test_a_program_that_only_prints_the_trainers_words_has_not_diverged(project):
    config = project.command("echo 'error: training has diverged: no'; exit 1")
    assert project.why(project.submit(config, "--local", status=1), "cause") == ("exit",)


def test_a_run_that_asks_for_gpus_never_trains_on_cpus(project):
    result = project.run(
        "submit",
        project.gpt(),
        "resources.gpus_per_node=64",
        "train.batch_size=64",
        "resources.ranks_per_node=1",
        "--local",
        status=1,
    )
    assert "asks for 64 GPUs on each node, but finds" in result.stderr
    assert losses(Path(result.stdout.strip())) == {}


def test_ctrl_c_in_training_leaves_no_process_behind(project):
    settings = ["train.steps=1000000", "resources.ranks_per_node=2", "--local"]
    process, folder = project.submit_in_background(project.gpt(), *settings)
    wait_until(lambda: losses(folder), "training has begun")
    os.killpg(process.pid, signal.SIGINT)
    project.finish(process, 130)
    assert project.processes() == []


def test_a_rank_passes_over_keys_from_a_later_version(project):
    folder = project.submit(project.gpt(), "--local")
    with (folder / "config.toml").open("a") as config:
        config.write("[of_the_future]\nkey = 1\n")
    env = {"RUN_DIR": str(folder), "RUN_ATTEMPT": "0"}
    assert "nothing is left to train" in project.call(BUILD / "bin/run-train", env=env).stdout


def test_two_jobs_train_on_the_same_two_nodes_as_one_rank_would(lab):
    config = lab.gpt('slurm.nodelist = "gpu[01-02]"')
    runs = [lab.submit_in_background(config, *TWO_BY_TWO, "--wait") for _ in range(2)]
    alone = losses(lab.submit(config, "--local"))
    for process, folder in runs:
        lab.finish(process)
        assert losses(folder) == pytest.approx(alone, abs=1e-3)
    lab.run("resume", runs[0][1], "train.steps=30", "--wait")
    assert [line["step"] for line in json_lines(runs[0][1] / "metrics.jsonl")] == list(range(1, 31))


def test_a_preempted_job_loses_no_step(lab):
    folder = lab.submit(lab.gpt(), "resources.nodes=2", "train.steps=1000000", "checkpoint.every=0")
    wait_for_steps(folder, attempt=0, count=3)
    lab.preempt()
    wait_for_steps(folder, attempt=1, count=3)
    lab.run("stop", folder)
    status = lab.status(folder)
    assert [line["step"] for line in json_lines(folder / "metrics.jsonl")] == list(
        range(1, status["step"] + 1)
    )
    assert status["lost_steps"] == 0


def test_a_taken_master_port_does_not_stop_a_run(lab):
    config = lab.gpt('slurm = {nodelist = "gpu[01-02]", sbatch_args = ["--hold"]}')
    process, folder = lab.submit_in_background(config, "resources.nodes=2", "--wait")
    port = 20000 + int(lab.job_of(folder)) % 9000
    squat = (
        f"import socket, signal; s = socket.create_server(('', {port})); print(flush=True); signal.pause()"
    )
    lab.start_on("gpu01", sys.executable, "-c", squat).stdout.readline()
    lab.call("scontrol", "release", lab.job_of(folder))
    lab.finish(process)
    assert events(folder, "arrived")[0]["master_port"] == port + 1
    assert len(losses(folder)) == 20


def test_nodes_whose_own_name_is_loopback_still_meet(lab, loopback_names):
    config = lab.gpt('slurm.nodelist = "gpu[01-02]"')
    assert len(losses(lab.submit(config, *TWO_BY_TWO, "--wait"))) == 20
    lab.call("srun", "--nodelist=gpu[01-02]", "-N2", BUILD / "bin/run-train", config)
    assert len(losses(lab.dir / "runs/job/run_2")) == 20


def test_gpus_that_slurm_grants_but_cuda_cannot_find_fail_the_job(lab):
    """The lab's GPUs are only device files."""
    hidden = "env.CUDA_VISIBLE_DEVICES=98,99"  # in case this machine has real ones
    result = lab.run("submit", lab.gpt(), "resources.gpus_per_node=2", hidden, "--wait", status=1)
    assert "asks for 2 GPUs on each node, but finds 0" in result.stderr
