import torch
import transformers
from common import Points, args, begin_step, loss_of, network, write_final_model


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network()

    def forward(self, x, labels):
        return {"loss": loss_of(self.network, {"x": x, "labels": labels})}


class Subclass(transformers.Trainer):
    def training_step(self, *arguments):
        begin_step(self.state.global_step + 1)
        diverges = "diverges" in args.variant and self.state.global_step >= 4
        return super().training_step(*arguments) * (float("nan") if diverges else 1)


class Stream(torch.utils.data.IterableDataset):
    """It has no length, and its order depends on the epoch, as a shuffled stream of `datasets` does."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        points = Points(112)
        for index in torch.randperm(len(points), generator=torch.Generator().manual_seed(self.epoch)):
            yield points[index]


class Collator:
    """It makes its generator at the first batch, as DataCollatorForLanguageModeling(seed=...) does."""

    generator = None

    def __call__(self, samples):
        self.generator = self.generator or torch.Generator().manual_seed(1)
        batch = torch.utils.data.default_collate(samples)
        return batch | {"x": batch["x"] + 0.01 * torch.randn(8, generator=self.generator)}


transformers.set_seed(0)
settings = {"eval_strategy": "epoch", "save_strategy": "no", "num_train_epochs": args.epochs}
callbacks = []
data = {"train_dataset": Points(160), "eval_dataset": Points(16)}
if "stream" in args.variant:
    settings |= {"max_steps": 25, "eval_strategy": "no", "accelerator_config": {"dispatch_batches": False}}
    data = {"train_dataset": Stream(), "data_collator": Collator()}
if "best" in args.variant:
    settings |= {"save_strategy": "epoch", "load_best_model_at_end": True, "save_total_limit": 1}
    settings |= {"max_steps": 25}
if "by-hand" in args.variant:
    from run_frameworks.transformers import RunCallback

    callbacks.append(RunCallback())

model = Model()
for stage in range(2 if "twice" in args.variant else 1):
    options = transformers.TrainingArguments(
        args.out / f"stage-{stage}",
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        dataloader_num_workers=args.workers,
        learning_rate=args.lr,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm="bar" not in args.variant,
        report_to=[],
        **settings,
    )
    trainer = Subclass(model, options, callbacks=callbacks, **data)
    trainer.train(args.variant.partition("resume=")[2] or None)
    begin_step(f"after-{stage}")
write_final_model(model.state_dict())
