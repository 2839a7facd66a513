"""Keeps the global batch of run_client.loop when resources.min_nodes has given the run fewer ranks.

A DistributedSampler deals its samples out to the ranks in turn. So as long as the ranks' batches add up to
the same size, each step has the same samples on any number of ranks.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from . import loaders
from .patching import say


def batch_sampler_of(loader: Any, world_size: int) -> Any:
    """The loader's batch sampler, if it is PyTorch's own on top of a DistributedSampler, and else None."""
    data = sys.modules.get("torch.utils.data")
    batches: Any = getattr(loader, "batch_sampler", None)
    if data is None or type(batches) is not data.BatchSampler or loaders.keeps_own_position(loader):
        return None
    samples = batches.sampler
    is_dealt_out = isinstance(samples, data.DistributedSampler) and samples.num_replicas == world_size
    return batches if is_dealt_out else None


def choose_batch_size(batches: Any, world_size: int, saved_global_size: int | None) -> int | None:
    """This rank's batch size. `batches` is the result of `batch_sampler_of`; without it there is none."""
    full_world_size = int(os.environ.get("RUN_FULL_WORLD_SIZE", world_size))
    shrunk = f"the run has {world_size} of its {full_world_size} ranks"
    if batches is None:
        if world_size != full_world_size:
            say(f"{shrunk}. The loader has no plain DistributedSampler, so the global batch may be smaller")
        return None
    own: int = batches.batch_size
    # The script may have divided its global batch by the number of ranks itself.
    known_sizes = (int(os.environ.get("RUN_GLOBAL_BATCH_SIZE", "0")), saved_global_size)
    if world_size == full_world_size or own * world_size in known_sizes:
        return own
    wanted = own * full_world_size
    if wanted % world_size != 0:
        say(f"{shrunk}, which cannot share a global batch of {wanted} equally, so it is {own * world_size}")
        return own
    share = wanted // world_size
    say(f"{shrunk}, so a rank's batch is {share} and not {own}, to keep a global one of {wanted}")
    return share
