"""The checks that matter most, for a machine that may have time for no others."""

import os
import signal
import time
from pathlib import Path

from harness import GPU, PATIENCE, GptCase, log_of, losses


def rank_of(folder):
    """The process id of the run's only rank."""
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if f"RUN_DIR={folder}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                return int(entry.name)
        except OSError:
            continue
    raise AssertionError("the rank has ended")


class First(GptCase):
    def test_1_two_ranks_train_gpt_over_nccl_as_the_cpu_does(self):
        folder = self.on_two_ranks(*self.config)
        self.assertIn("2 ranks (device cuda:0, backend nccl)", log_of(folder))
        self.assert_as_on_cpu(losses(folder))

    def test_2_a_killed_rank_resumes_to_the_same_weights(self):
        settings = [GPU, "train.force_collectives=true", "train.deterministic=true", "train.steps=500"]
        process = self.start("submit", *self.config, *settings, "--local")
        folder = Path(process.stdout.readline().strip())
        deadline = time.monotonic() + PATIENCE
        while not (folder / "checkpoints/last").exists():
            self.assertLess(time.monotonic(), deadline, "there is no checkpoint")
            time.sleep(0.01)
        os.kill(rank_of(folder), signal.SIGKILL)
        self.finish(process)
        self.assertGreater(min(losses(folder, attempt=1)), 10)
        resumed, undisturbed = (
            (run / "checkpoints/last/model.safetensors").read_bytes()
            for run in (folder, self.submit(*settings))
        )
        self.assertEqual(resumed, undisturbed)

    def test_3_the_worker_starts_cuda_on_the_gpu_before_the_ranks(self):
        def failures(**variables):
            process = self.start("submit", *self.config, GPU, "run.command=true", "--local", **variables)
            folder = Path(process.stdout.readline().strip())
            self.finish(process)
            return (folder / "events/lead-0.jsonl").read_text().count("gpu_check_failed")

        self.assertEqual(failures(), 0)
        self.assertEqual(failures(CUDA_VISIBLE_DEVICES="99"), 1)
