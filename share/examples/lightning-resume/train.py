"""A Lightning program that saves on a signal and resumes from a file. It knows nothing of run."""

import argparse
import json
import signal
from pathlib import Path
from typing import Any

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


class SaveAndStop(lightning.Callback):
    """On USR2, saves after the same batch on every rank, and stops.

    Lightning's own answer to TERM is to exit 0 without saving, and on several ranks it can deadlock.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.asked = False
        signal.signal(signal.SIGUSR2, lambda *_: setattr(self, "asked", True))

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        if trainer.strategy.reduce_boolean_decision(self.asked, all=False):
            trainer.save_checkpoint(self.folder / f"step={trainer.global_step}.ckpt")
            trainer.should_stop = True


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--resume", type=Path)
    args = parser.parse_args()

    saver = ModelCheckpoint(args.out / "ckpt", "{step}", every_n_train_steps=200, save_top_k=-1)
    trainer = lightning.Trainer(
        strategy="ddp",
        num_nodes=args.nodes,
        devices=args.devices,
        max_steps=args.steps,
        callbacks=[saver, SaveAndStop(args.out / "ckpt")],
        logger=False,
        enable_progress_bar=False,
    )
    model = Model()
    x = torch.randn(4096, 3, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(x, x @ torch.tensor([[2.0], [-3.0], [0.5]]))
    trainer.fit(model, DataLoader(data, batch_size=8, num_workers=1), ckpt_path=args.resume)

    if trainer.is_global_zero and trainer.global_step == args.steps:
        result = {"steps": trainer.global_step, "weight": model.layer.weight[0].tolist()}
        (args.out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
