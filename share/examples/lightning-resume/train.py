"""A Lightning program that saves on TERM and resumes from a file. It knows nothing of run."""

import argparse
import json
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(3, 1, bias=False)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--resume", type=Path)
    args = parser.parse_args()

    # On TERM, Lightning raises an exception and exits 0. Without save_on_exception it saves nothing first.
    saver = ModelCheckpoint(
        args.out / "ckpt", "{step}", every_n_train_steps=200, save_top_k=-1, save_on_exception=True
    )
    trainer = lightning.Trainer(
        strategy="ddp",
        num_nodes=args.nodes,
        devices=args.devices,
        max_steps=args.steps,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    model = Model()
    x = torch.randn(4096, 3, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(x, x @ torch.tensor([[2.0], [-3.0], [0.5]]))
    trainer.fit(model, DataLoader(data, batch_size=8, num_workers=1), ckpt_path=args.resume)

    if trainer.is_global_zero:
        result = {"steps": trainer.global_step, "weight": model.layer.weight[0].tolist()}
        (args.out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
