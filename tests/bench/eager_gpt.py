"""The reference GPT in eager PyTorch, as a careful user would write it: the peer of run-train.

eager_gpt.py CONFIG TEXT STEPS DEVICE trains as the config says, under torchrun or alone, and prints JSON.
"""

import json
import math
import os
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

Settings = dict[str, Any]


class Block(nn.Module):
    def __init__(self, shape: Settings) -> None:
        super().__init__()
        width, self.heads, self.dropout = shape["width"], shape["heads"], shape["dropout"]
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.attention_in = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.mlp_in = nn.Linear(width, 4 * width, bias=False)
        self.mlp_out = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        parts = self.attention_in(self.attention_norm(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=True)
        x = x + F.dropout(self.attention_out(mixed.transpose(1, 2).flatten(2)), dropout)
        return x + F.dropout(self.mlp_out(F.gelu(self.mlp_in(self.mlp_norm(x)))), dropout)


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, shape: Settings) -> None:
        super().__init__()
        self.dropout = shape["dropout"]
        self.token_embedding = nn.Parameter(torch.empty(vocabulary, shape["width"]))
        self.position_embedding = nn.Parameter(torch.empty(shape["context"], shape["width"]))
        self.blocks = nn.Sequential(*(Block(shape) for _ in range(shape["layers"])))
        self.final_norm = nn.LayerNorm(shape["width"], bias=False)
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * shape["layers"] if "_out" in name else 1))

    def forward(self, windows: Tensor) -> Tensor:
        x = F.embedding(windows[:, :-1], self.token_embedding) + self.position_embedding
        x = self.final_norm(self.blocks(F.dropout(x, self.dropout, self.training)))
        return F.cross_entropy(F.linear(x, self.token_embedding).flatten(0, 1), windows[:, 1:].flatten())


class Training:
    def __init__(self, config: Settings, text: str, last_step: int, device: str = "cpu") -> None:
        self.rank, self.world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.config, self.last_step, self.device = config, last_step, device
        alphabet = {character: token for token, character in enumerate(sorted(set(text)))}
        tokens = torch.tensor([alphabet[character] for character in text])
        cut, context = int(len(tokens) * 0.9), config["model"]["context"]
        self.windows = tokens[:cut].unfold(0, context + 1, 1)
        self.validation = tokens[cut:].unfold(0, context + 1, context)
        torch.manual_seed(config["train"]["seed"])
        self.model = Gpt(len(alphabet), config["model"]).to(device)
        self.parallel: nn.Module = self.model
        if self.world > 1:
            self.parallel = DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        self.weights, rule = list(self.model.parameters()), config["optimizer"]
        groups = [
            {"params": [w for w in self.weights if w.dim() == 2], "weight_decay": rule["weight_decay"]},
            {"params": [w for w in self.weights if w.dim() == 1], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(rule["beta1"], rule["beta2"]), fused=True)

    def rate(self, step: int) -> float:
        rule = self.config["optimizer"]
        peak, floor, warm_up = rule["lr"], rule["min_lr"], rule["warmup_steps"]
        if step <= warm_up:
            return float(peak * step / warm_up)
        cosine = math.cos(math.pi * (step - warm_up) / (self.last_step - warm_up))
        return float(floor + (peak - floor) * (1 + cosine) / 2)

    def step(self, step: int) -> Tensor:
        """The batch follows from the step alone, so a resumed run repeats what it lost."""
        random = torch.Generator().manual_seed(step)
        starts = torch.randint(len(self.windows), (self.config["train"]["batch_size"],), generator=random)
        batch = self.windows[starts.chunk(self.world)[self.rank]]
        if self.device != "cpu":
            batch = batch.pin_memory().to(self.device, non_blocking=True)
        with torch.autocast(self.device, torch.bfloat16, self.config["train"].get("precision") == "bf16"):
            loss: Tensor = self.parallel(batch)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self.weights, self.config["optimizer"]["grad_clip"], foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def validation_loss(self) -> float:
        self.model.eval()
        with torch.no_grad():
            total = sum(
                len(part) * self.model(part.to(self.device)) for part in torch.split(self.validation, 64)
            )
        return float(total) / len(self.validation)


def main(config_file: str, text_file: str, steps: str, device: str) -> None:
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    config = tomllib.loads(Path(config_file).read_text())
    training = Training(config, Path(text_file).read_text(), int(steps), device)
    every, seconds, since = config["train"]["log_every"], [], time.perf_counter()
    for step in range(1, int(steps) + 1):
        loss = training.step(step)
        if step % every == 0:
            loss.item()
            seconds.append((time.perf_counter() - since) / every)
            since = time.perf_counter()
    if training.rank == 0:
        print(json.dumps({"step_seconds": seconds, "val_loss": training.validation_loss()}))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
