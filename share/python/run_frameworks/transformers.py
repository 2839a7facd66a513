"""The callback for Hugging Face's Trainer: `Trainer(..., callbacks=[RunCallback()])`."""

from transformers import Trainer, TrainerCallback

from .transformers_hooks import wrap_trainer


class RunCallback(TrainerCallback):
    """Does for one Trainer what `run.framework` does for all. Outside `run` it does nothing.

    A callback can neither ask for a resume nor choose where to save, so this one only marks its Trainer, and
    the work is done by a wrapper around Trainer.train.
    """

    asks_run_to_attach = True


wrap_trainer(Trainer, always=False)
