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
        return super().training_step(*arguments)


transformers.set_seed(0)
settings = {"eval_strategy": "epoch", "save_strategy": "no", "num_train_epochs": args.epochs}
callbacks = []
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
        learning_rate=0.01,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
        **settings,
    )
    trainer = Subclass(
        model, options, train_dataset=Points(160), eval_dataset=Points(16), callbacks=callbacks
    )
    trainer.train(args.variant.partition("resume=")[2] or None)
    begin_step(f"after-{stage}")
write_final_model(model.state_dict())
