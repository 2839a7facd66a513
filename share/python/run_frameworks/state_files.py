"""Saves the state_dict of each of a loop's objects in the background, and loads it again.

Rank 0 writes NAME.pt. Another rank writes NAME-rank-N.pt only if its state differs, so a DDP model is stored
once, and a pipeline stage on each rank. Sharded tensors (FSDP2) go to a distributed checkpoint in sharded/,
and a Sharded stands in their place. A program without PyTorch gets plain pickle files.
"""

from __future__ import annotations

import concurrent.futures
import copy
import hashlib
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import run_client


class Sharded(NamedTuple):
    key: str  # in the distributed checkpoint
    shape: tuple[int, ...]
    dtype: Any
    placements: tuple[Any, ...]
    mesh_names: tuple[str, ...] | None


def _map_leaves(value: Any, change: Callable[[Any, str], Any], path: str) -> Any:
    if isinstance(value, dict):
        changed = copy.copy(value)  # a module's state has attributes too
        changed.update({key: _map_leaves(item, change, f"{path}.{key}") for key, item in value.items()})
        return changed
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(item, change, f"{path}.{index}") for index, item in enumerate(value))
    return change(value, path)


def _is_sharded(value: Any) -> bool:
    return hasattr(value, "device_mesh") and hasattr(value, "to_local")


def _dump(state: Any, file: Any) -> None:
    if torch := sys.modules.get("torch"):
        torch.save(state, file)
    else:
        pickle.dump(state, file)


def _read(path: Path, to_cpu: bool) -> Any:
    if torch := sys.modules.get("torch"):
        return torch.load(path, map_location="cpu" if to_cpu else None, weights_only=False)
    return pickle.loads(path.read_bytes())


def _digest(state: Any) -> bytes:
    digest = hashlib.sha256()

    def write(data: Any) -> int:
        digest.update(data)
        return len(data)

    _dump(state, types.SimpleNamespace(write=write, flush=lambda: None))
    return digest.digest()


def _moves_its_tensors(owner: Any) -> bool:
    """Modules and optimizers copy what they load to their device. Other objects may keep it as it is."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(owner, (torch.nn.Module, torch.optim.Optimizer))


class StateFiles:
    def __init__(self, objects: dict[str, Any]) -> None:
        self._objects = objects
        self._rank, self._world_size = run_client._place()
        self._writer = concurrent.futures.ThreadPoolExecutor(1, "run_client.loop")
        self._saving: concurrent.futures.Future[None] | None = None
        dist: Any = sys.modules.get("torch.distributed")
        self._dist = dist
        # A save's collective calls must not mix with those of training, so they get a group of their own.
        has_group = dist and dist.is_available() and dist.is_initialized()
        self._group = dist.new_group(backend="gloo") if has_group else None

    def start_saving(self, folder: Path) -> concurrent.futures.Future[None]:
        """Returns once the state is copied, so that training may change it."""
        self.wait()
        sharded: dict[str, Any] = {}
        states = {name: self._copy_state(name, sharded) for name in self._objects}
        self._saving = self._writer.submit(self._write, folder, states, sharded)
        return self._saving

    def wait(self) -> None:
        if self._saving:
            self._saving.result()

    def _copy_state(self, name: str, sharded: dict[str, Any]) -> Any:
        owner = self._objects[name]

        def copy_leaf(value: Any, path: str) -> Any:
            if _is_sharded(value):
                sharded[path] = value.detach().to("cpu", copy=True)
                mesh_names = value.device_mesh.mesh_dim_names
                return Sharded(path, tuple(value.shape), value.dtype, value.placements, mesh_names)
            if hasattr(value, "detach"):
                return value.detach().to("cpu" if _moves_its_tensors(owner) else value.device, copy=True)
            return copy.deepcopy(value)

        return _map_leaves(owner.state_dict(), copy_leaf, name)

    def _write(self, folder: Path, states: dict[str, Any], sharded: dict[str, Any]) -> None:
        same_as_first = self._same_as_on_first_rank(states)
        for name, state in states.items():
            if self._rank == 0 or name not in same_as_first:
                with (folder / self._file_name(name, self._rank)).open("wb") as file:
                    _dump(state, file)
        if sharded:
            from torch.distributed.checkpoint.state_dict_saver import save

            save(sharded, checkpoint_id=folder / "sharded", process_group=self._group)

    def _same_as_on_first_rank(self, states: dict[str, Any]) -> set[str]:
        if self._group is None or self._world_size == 1:
            return set()
        digests = {name: _digest(state) for name, state in states.items()}
        first = [digests]
        self._dist.broadcast_object_list(first, src=0, group=self._group)
        return {name for name, digest in digests.items() if first[0].get(name) == digest}

    @staticmethod
    def _file_name(name: str, rank: int) -> str:
        return f"{name}-rank-{rank}.pt" if rank else f"{name}.pt"

    def load(self, folder: Path) -> None:
        states = {}
        for name, owner in self._objects.items():
            files = [folder / self._file_name(name, rank) for rank in (self._rank, 0)]
            if not (file := next(filter(Path.exists, files), None)):
                raise RuntimeError(
                    f"the checkpoint {folder} has no state for {name}; resume with the keywords that "
                    "run_client.loop had then, or submit a new run"
                )
            states[name] = _read(file, to_cpu=_moves_its_tensors(owner))
        if (folder / "sharded").exists():
            states = self._with_sharded_tensors(states, folder / "sharded")
        for name, owner in self._objects.items():
            owner.load_state_dict(states[name])

    def _with_sharded_tensors(self, states: dict[str, Any], folder: Path) -> dict[str, Any]:
        from torch.distributed.checkpoint.state_dict_loader import load
        from torch.distributed.tensor import empty

        # A new optimizer has no state yet, so its tensors take their device mesh from the model's.
        meshes = {}
        sharded = {}

        def note_mesh(value: Any, _: str) -> None:
            if _is_sharded(value):
                meshes[value.device_mesh.mesh_dim_names] = value.device_mesh

        def allocate(value: Any, _: str) -> Any:
            if not isinstance(value, Sharded):
                return value
            mesh = meshes[value.mesh_names]
            sharded[value.key] = empty(
                value.shape, dtype=value.dtype, device_mesh=mesh, placements=value.placements
            )
            return sharded[value.key]

        _map_leaves([owner.state_dict() for owner in self._objects.values()], note_mesh, "")
        filled: dict[str, Any] = _map_leaves(states, allocate, "")
        load(sharded, checkpoint_id=folder, process_group=self._group)
        return filled
