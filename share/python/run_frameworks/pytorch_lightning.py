"""The callback for `pytorch_lightning`: `Trainer(..., callbacks=[RunCallback()])`."""

from pytorch_lightning import Callback, Trainer

from .lightning_hooks import wrap_trainer


class RunCallback(Callback):
    """Does for one Trainer what `run.framework` does for all. Outside `run` it does nothing.

    A callback is too late to ask for a resume, so this one only marks its Trainer, and the work is done by a
    wrapper around Trainer.fit.
    """

    asks_run_to_attach = True


wrap_trainer(Trainer, always=False)
