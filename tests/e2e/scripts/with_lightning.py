import importlib

import torch
from common import Points, args, begin_step, loss_of, network, write_final_model
from torch.utils.data import DataLoader

old_name = "old-name" in args.variant
lightning = importlib.import_module("pytorch_lightning" if old_name else "lightning.pytorch")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()
        # torch.load refuses a Path unless it is told to trust the file.
        self.save_hyperparameters({"out": args.out})

    def training_step(self, batch):
        begin_step(self.global_step + 1)
        loss = loss_of(self.network, batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        begin_step("validation")
        self.log("val_loss", loss_of(self.network, batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=args.lr)
        # It lowers the rate after nearly every epoch, so one that is left out or repeated shows.
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.9, patience=0, threshold=0.9)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}


lightning.seed_everything(0)
settings = {"max_epochs": args.epochs, "enable_checkpointing": False}
if "by-steps" in args.variant:
    settings = {"max_steps": 25, "val_check_interval": 6}
if "by-hand" in args.variant:
    package = "pytorch_lightning" if old_name else "lightning"
    settings["callbacks"] = [importlib.import_module(f"run_frameworks.{package}").RunCallback()]
if "keeps-best" in args.variant:
    best = lightning.callbacks.ModelCheckpoint(monitor="val_loss", mode="max")
    settings |= {"enable_checkpointing": True, "callbacks": [best]}
if "one-device" in args.variant:
    settings["devices"] = 1
if "alone" in args.variant:
    settings["devices"] = 2

model = Model()
trainer = lightning.Trainer(
    accelerator="cpu",
    default_root_dir=args.out,
    accumulate_grad_batches=2,
    log_every_n_steps=1,
    num_sanity_val_steps=0,
    enable_progress_bar=False,
    **settings,
)
loader = DataLoader(Points(160), batch_size=4, shuffle=True, num_workers=args.workers)
start = args.variant.partition("resume=")[2]
resume = {"ckpt_path": start, "weights_only": False} if start else {}
trainer.fit(model, loader, DataLoader(Points(16), batch_size=4), **resume)
begin_step("after-0")
write_final_model(model.state_dict())
