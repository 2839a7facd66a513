"""Fits a linear model with Hugging Face Accelerate. It knows nothing of run."""

import argparse
import json
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset


def make_data() -> TensorDataset:
    x = torch.randn(256, 3, generator=torch.Generator().manual_seed(0))
    return TensorDataset(x, x @ torch.tensor([[2.0], [-3.0], [0.5]]))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--out", type=Path, default=Path("result.json"))
    args = parser.parse_args()

    accelerator = Accelerator()
    layer = torch.nn.Linear(3, 1, bias=False)
    model, optimizer, loader = accelerator.prepare(
        layer,
        torch.optim.SGD(layer.parameters(), lr=args.lr),
        DataLoader(make_data(), batch_size=8, shuffle=True),
    )
    steps = 0
    for _ in range(10):
        for x, y in loader:
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
            optimizer.step()
            steps += 1

    if accelerator.is_main_process:
        args.out.write_text(
            json.dumps(
                {"ranks": accelerator.num_processes, "steps": steps, "weight": layer.weight[0].tolist()}
            )
        )
    accelerator.end_training()


if __name__ == "__main__":
    main()
