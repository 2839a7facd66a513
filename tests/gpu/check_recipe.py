"""The gpt recipe on a GPU."""

import unittest

import torch
from harness import GPU, GptCase, log_of, losses


class Recipe(GptCase):
    def test_one_gpu_trains_as_the_cpu_does(self):
        folder = self.submit(GPU)
        self.assertIn("device cuda:0", log_of(folder))
        self.assertIn("--- sample ---", log_of(folder))
        self.assert_as_on_cpu(losses(folder))

    def test_one_rank_sends_its_collectives_through_nccl(self):
        folder = self.submit(
            GPU, "train.force_collectives=true", "env.NCCL_DEBUG=INFO", "env.NCCL_DEBUG_SUBSYS=COLL"
        )
        self.assertIn("backend nccl", log_of(folder))
        self.assertIn("AllReduce", log_of(folder))
        self.assert_as_on_cpu(losses(folder))

    @unittest.skipIf(torch.cuda.device_count() < 2, "this machine has fewer than two GPUs")
    def test_two_gpus_train_as_the_cpu_does(self):
        self.assert_as_on_cpu(losses(self.submit("resources.gpus_per_node=2")))

    def test_a_checkpoint_moves_between_gpu_and_cpu(self):
        for first, second in ((GPU, "resources.gpus_per_node=0"), ("resources.gpus_per_node=0", GPU)):
            folder = self.submit(first)
            (folder / "checkpoints/step-00000020/manifest.json").unlink()
            self.finish(self.start("resume", folder, second, "--local"))
            self.assert_as_on_cpu(losses(folder, attempt=1), first_step=11)

    def test_too_few_gpus_fail_with_the_counts(self):
        found = torch.cuda.device_count()
        folder = self.submit(f"resources.gpus_per_node={found + 1}", "resources.ranks_per_node=1", status=1)
        logs = "".join(log.read_text() for log in (folder / "logs").iterdir())
        self.assertRegex(logs, rf"asks for {found + 1} GPUs on each node, but finds \d")

    def test_tf32_changes_the_matrix_products(self):
        exact = losses(self.submit(GPU, "train.deterministic=true", "train.tf32=false"))
        self.assertEqual(losses(self.submit(GPU, "train.deterministic=true")), exact)
        for switch in ("train.tf32=true", "train.matmul_precision=high"):
            rounded = losses(self.submit(GPU, "train.deterministic=true", switch))
            self.assertNotEqual(rounded, exact)
            self.assertAlmostEqual(rounded[20], exact[20], delta=0.02)
