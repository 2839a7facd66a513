"""run::train on a GPU, by way of tests/probe. The end-to-end tests tie what it does on CPUs to PyTorch."""

import json
import random
import struct

import torch
from harness import BUILD, GPU, GpuCase, log_of, losses, metrics

TYPES = {"F32": torch.float32, "I64": torch.int64, "I32": torch.int32}


def tensors_in(file):
    data = file.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {
        name: torch.frombuffer(
            bytearray(data[start:][slice(*entry["data_offsets"])]), dtype=TYPES[entry["dtype"]]
        )
        for name, entry in header.items()
        if all(entry["shape"])
    }


class Library(GpuCase):
    config = ("probe.toml",)

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        (cls.dir / "probe.toml").write_text(f"""
            run.command = [{json.dumps(str(BUILD / "tests/probe"))}]
            recovery.max_restarts = 0
            model.norm = true
            train = {{steps = 20, batch_size = 24, log_every = 1}}
            checkpoint.every = 10
            [optimizer]
            kind = "sgd"
            lr = 0.1
            warmup_steps = 0
            groups.head = {{match = ["head.*"], kind = "adamw", lr = 0.01}}
        """)
        cls.on_cpu = cls.submit()

    def assert_as_on_cpu(self, folder, tolerance=1e-4):
        torch.testing.assert_close(losses(folder), losses(self.on_cpu), atol=tolerance, rtol=0)
        ours, expected = (tensors_in(f / "checkpoints/last/model.safetensors") for f in (folder, self.on_cpu))
        del ours["sum"], expected["sum"]  # of rank 0's samples
        torch.testing.assert_close(ours, expected, atol=tolerance, rtol=0)

    def test_the_fused_optimizers_pinned_batches_and_pinned_checkpoint_give_the_cpus_result(self):
        folder = self.submit(GPU)
        self.assert_as_on_cpu(folder)
        self.assertGreater(tensors_in(folder / "rank-0.safetensors")["read_ahead"].item(), 0)

    def test_two_ranks_give_the_cpus_result_over_nccl_and_over_gloo(self):
        for backend in ("nccl", "gloo"):
            folder = self.on_two_ranks("probe.toml", f"train.backend={backend}")
            self.assertIn(f"device cuda:0, backend {backend}", log_of(folder))
            self.assert_as_on_cpu(folder)

    def test_two_ranks_each_write_their_part_of_a_checkpoint(self):
        shared, alone = (
            self.on_two_ranks(
                "probe.toml", "model.width=700", "train.deterministic=true", f"checkpoint.writers={n}"
            )
            / "checkpoints/last/model.safetensors"
            for n in (2, 1)
        )
        self.assertEqual(shared.read_bytes(), alone.read_bytes())

    def test_half_precision(self):
        for precision in ("bf16", "fp16"):
            folder = self.submit(GPU, f"train.precision={precision}")
            self.assertEqual(metrics(folder)[-1]["bytes"], 2)
            self.assertAlmostEqual(losses(folder)[20], losses(self.on_cpu)[20], delta=0.1)
        scales = [
            line["loss_scale"]
            for line in metrics(self.submit(GPU, "train.precision=fp16", "params.loss_factor=30"))
        ]
        self.assertTrue(scales[0] == 32768 and scales[-1] == scales[-2])

    def test_sync_batch_norm_on_uneven_batches(self):
        for cut in (3, 0):
            settings = ["params.scenario=batch_norm", f"params.cut={cut}"]
            folders = (
                self.on_two_ranks("probe.toml", *settings),
                self.submit(*settings, "resources.ranks_per_node=2"),
            )
            for file in ("rank-0.safetensors", "rank-1.safetensors"):
                torch.testing.assert_close(
                    *(tensors_in(folder / file) for folder in folders), atol=1e-4, rtol=1e-5
                )

    def test_nccl_gathers_and_makes_subgroups(self):
        folder = self.on_two_ranks("probe.toml", "params.scenario=groups", "params.lists=1 0")
        seen = tensors_in(folder / "rank-1.safetensors")
        self.assertEqual([seen[name].tolist() for name in ("sum", "uneven", "part")], [[1], [1, 1], [1, 0]])

    def test_nccl_ends_a_collective_that_times_out(self):
        absent = [
            "params.scenario=fail",
            "params.how=absent",
            "params.rank=1",
            "train.collective_timeout=20s",
        ]
        self.assertRegex(
            log_of(self.on_two_ranks("probe.toml", *absent, status=1)), "Watchdog caught|Timed out waiting"
        )

    def test_with_deterministic_algorithms_a_resume_gives_the_same_bits(self):
        folder = self.submit(GPU, "train.deterministic=true", "model.dropout=0.3")
        weights = (folder / "checkpoints/last/model.safetensors").read_bytes()
        self.finish(self.start("resume", folder, "--from", "10", "--local"))
        self.assertEqual(list(losses(folder, attempt=1)), list(range(11, 21)))
        self.assertEqual((folder / "checkpoints/last/model.safetensors").read_bytes(), weights)

    def test_the_trace_has_kernels_and_the_report_names_the_gpu(self):
        folder = self.submit(GPU, "train.profile_steps=2")
        trace = json.loads((folder / "profile/attempt-0.json").read_text())["traceEvents"]
        self.assertIn("kernel", {event.get("cat") for event in trace})
        gpu = json.loads((folder / "environment/attempt-0.json").read_text())["gpu"]
        self.assertEqual(
            (gpu["name"], gpu["cudnn"]), (torch.cuda.get_device_name(), torch.backends.cudnn.version())
        )
        self.assertEqual(gpu["nccl"], ".".join(map(str, torch.cuda.nccl.version())))
        self.assertIn("driver_cuda", gpu)

    def test_the_classifier_with_cudnns_benchmark(self):
        (self.dir / "images").mkdir()
        for name, shape, values in [
            ("images-idx3", (64, 12, 12), range(256)),
            ("labels-idx1", (64,), range(3)),
        ]:
            content = bytes(random.Random(0).choices(values, k=torch.Size(shape).numel()))
            header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)
            (self.dir / f"images/train-{name}-ubyte").write_bytes(header + content)
        (self.dir / "images.toml").write_text(
            'data.path = "images"\ntrain = {recipe = "classifier", steps = 20}'
        )
        on_cpu, on_gpu = (
            self.finish(self.start("submit", "images.toml", *settings, "--local"))
            for settings in ([], [GPU, "train.cudnn_benchmark=true", "train.tf32=false"])
        )
        torch.testing.assert_close(losses(on_gpu), losses(on_cpu), atol=2e-3, rtol=0)
