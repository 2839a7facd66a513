"""The state of the global random generators of Python, NumPy and PyTorch, as far as the program uses them."""

from __future__ import annotations

import random
import sys
from typing import Any


def _gpu_module() -> Any:
    """Such as torch.cuda, once the program has started it. Asking for a GPU's state would start it."""
    torch = sys.modules.get("torch")
    for kind in ("cuda", "xpu"):
        module = getattr(torch, kind, None)
        if module and module.is_initialized():
            return module
    return None


def capture(gpu: bool = True) -> dict[str, Any]:
    state: dict[str, Any] = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy.random"):
        state["numpy"] = numpy.get_state(legacy=False)
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
    if module := gpu and _gpu_module():
        state["gpu"] = module.get_rng_state()
    return state


def restore(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    if "numpy" in state:
        import numpy

        numpy.random.set_state(state["numpy"])
    if "torch" in state:
        import torch

        torch.set_rng_state(state["torch"])
    if module := "gpu" in state and _gpu_module():
        module.set_rng_state(state["gpu"])
