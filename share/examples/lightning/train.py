"""Fits a linear model with Lightning. It knows nothing of run."""

import argparse
import json
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


def make_data() -> TensorDataset:
    x = torch.randn(256, 3, generator=torch.Generator().manual_seed(0))
    return TensorDataset(x, x @ torch.tensor([[2.0], [-3.0], [0.5]]))


class Model(lightning.LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(3, 1, bias=False)
        self.lr = lr

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return torch.nn.functional.mse_loss(self.layer(x), y)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=self.lr)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--out", type=Path, default=Path("result.json"))
    args = parser.parse_args()

    model = Model(args.lr)
    trainer = lightning.Trainer(max_epochs=10, barebones=True)
    trainer.fit(model, DataLoader(make_data(), batch_size=8, shuffle=True))

    if trainer.is_global_zero:
        args.out.write_text(
            json.dumps(
                {
                    "ranks": trainer.world_size,
                    "steps": trainer.global_step,
                    "weight": model.layer.weight[0].tolist(),
                }
            )
        )


if __name__ == "__main__":
    main()
