"""tiny_training.py [plain-]KIND: trains a model so small that a step is nearly all overhead, and times it."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

STEPS = 3000
BLOCK = 100  # steps; a block holds two of the frameworks' log lines
times: list[float] = []
data: Any = [{"x": torch.ones(4)} for _ in range(STEPS)]


class Tiny(torch.nn.Linear):
    def forward(self, x: torch.Tensor) -> Any:
        times.append(time.perf_counter())
        return {"loss": super().forward(x).square().sum()}


def with_transformers(model: Tiny) -> Callable[[], object]:
    import transformers

    settings = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=1,
        num_train_epochs=1,
        logging_steps=50,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    return transformers.Trainer(model, settings, train_dataset=data).train


def with_lightning(model: Tiny) -> Callable[[], object]:
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: dict[str, torch.Tensor]) -> Any:
            loss = self.model(**batch)["loss"]
            self.log("train_loss", loss)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(max_epochs=1, enable_progress_bar=False, enable_checkpointing=False)
    return lambda: trainer.fit(Module(), torch.utils.data.DataLoader(data))


def with_loop(model: Tiny) -> Callable[[], object]:
    optimizer = torch.optim.AdamW(model.parameters())

    def train() -> None:
        batches: Any = enumerate(loader := torch.utils.data.DataLoader(data))
        if sys.argv[1] == "loop":
            import run_client

            batches = run_client.loop(loader, model=model, optimizer=optimizer)
        for _, batch in batches:
            optimizer.zero_grad()
            model(**batch)["loss"].backward()
            optimizer.step()

    return train


def main() -> None:
    kinds = {"transformers": with_transformers, "lightning": with_lightning, "loop": with_loop}
    train = kinds[sys.argv[1].removeprefix("plain-")](Tiny(4, 1))
    called = time.perf_counter()
    train()
    blocks = [times[end] - times[end - BLOCK] for end in range(BLOCK, STEPS, BLOCK)]
    result = {"step_ms": statistics.median(blocks) / BLOCK * 1000, "start_ms": (times[0] - called) * 1000}
    Path(os.environ["RUN_DIR"], "times.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
