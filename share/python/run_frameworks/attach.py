"""Wraps a framework's Trainer as soon as the program imports it.

Every Python process of a rank loads this module, so it imports next to nothing until a framework does.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# For each value of run.framework: the modules that define a Trainer.
_TRAINER_MODULES = {
    "transformers": ["transformers.trainer"],
    "lightning": ["lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer"],
}


def _wrap_trainer(module: ModuleType) -> None:
    if module.__name__.startswith("transformers."):
        from . import transformers_hooks

        transformers_hooks.wrap_trainer(module.Trainer, always=True)
    else:
        from . import lightning_hooks

        lightning_hooks.wrap_trainer(module.Trainer, always=True)


class _WrappingLoader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        _wrap_trainer(module)


class _Finder:
    def __init__(self, names: list[str]) -> None:
        self.names = names

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                loader: Any = _WrappingLoader(spec.loader)
                spec.loader = loader
                return spec
        return None


def watch_imports(framework: str) -> None:
    """`framework` is the value of run.framework."""
    names = [name for key, names in _TRAINER_MODULES.items() if framework in (key, "auto") for name in names]
    sys.meta_path.insert(0, _Finder(names))
