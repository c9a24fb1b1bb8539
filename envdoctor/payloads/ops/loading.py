"""Imports the user's file and calls its function."""

from __future__ import annotations

import contextlib
import copy
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any, Iterator
from unittest import mock

import torch
from torch.utils._pytree import tree_map

from .sources import BadModel, Place, current_place, describe_error


class Model:
    def __init__(self, module: Any, inputs: tuple[Any, ...], made_at: dict[int, Place | None]) -> None:
        self.module, self._inputs = module, inputs
        # A Sequential has no forward of the user's, so its ops belong to the lines that made its layers.
        self.made_at = {name: made_at.get(id(part)) for name, part in module.named_modules()}

    def inputs(self, device: Any = "cpu") -> Any:
        """A fresh copy, since a model may write into its inputs."""

        def fresh(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.detach().clone().to(device).requires_grad_(value.requires_grad)
            # Such as a tokenizer's batch, which pytree does not look into.
            return copy.deepcopy(value).to(device) if callable(getattr(value, "to", None)) else value

        return tree_map(fresh, self._inputs)

    @contextlib.contextmanager
    def forgetting(self) -> Iterator[None]:
        """Undo what a call on the CPU has cached in attributes, where `.to()` would not find it."""
        tables = [vars(part) for part in self.module.modules()]
        tables += [value for table in tables for value in table.values() if type(value) is dict]
        with contextlib.ExitStack() as restoring:
            for table in tables:
                restoring.enter_context(mock.patch.dict(table))
            yield


def load_model(path: str, function: str) -> Model:
    name = os.path.basename(path)
    torch.manual_seed(0)
    made_at: dict[int, Place | None] = {}
    initialise = torch.nn.Module.__init__

    def note_place(self: Any, *args: Any, **kwargs: Any) -> None:
        made_at[id(self)] = current_place()
        initialise(self, *args, **kwargs)

    with mock.patch.object(torch.nn.Module, "__init__", note_place):
        with _blaming(f"{name} cannot be imported"):
            source = _import(path)
        build = getattr(source, function, None)
        if not callable(build):
            own = [key for key, value in vars(source).items() if getattr(value, "__module__", "") == source.__name__]
            raise BadModel(f"{name} has no function named {function}; it defines {', '.join(own[:12]) or 'none'}")
        with _blaming(f"{function}() failed"):
            built = build()
    module, inputs = _unpack(built, function)
    with _blaming("the model cannot be moved to the CPU"):
        # What torch.export made stays in the mode that it was exported in.
        with contextlib.suppress(NotImplementedError):
            module.eval()
        module.to("cpu")
        return Model(module, inputs, made_at)


def _unpack(built: Any, function: str) -> tuple[Any, tuple[Any, ...]]:
    wanted = f"{function}() must return (module, example_inputs)"
    if not isinstance(built, (tuple, list)) or len(built) != 2:
        length = f" of {len(built)}" if isinstance(built, (tuple, list)) else ""
        raise BadModel(f"{wanted}, but it returned {type(built).__name__}{length}")
    module, inputs = built
    if not isinstance(module, torch.nn.Module):
        raise BadModel(f"{wanted}, but the first is {type(module).__name__}, not a torch.nn.Module")
    if not isinstance(inputs, (tuple, list)):
        raise BadModel(f"{wanted}, but the second is {type(inputs).__name__}, not a tuple; write one input as (x,)")
    # What torch.compile wraps: the eager path is wanted first.
    return getattr(module, "_orig_mod", module), tuple(inputs)


def _import(path: str) -> Any:
    folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0].replace(".", "_")
    root, packages = folder, [name]
    while os.path.isfile(os.path.join(root, "__init__.py")) and os.path.basename(root).isidentifier():
        root, package = os.path.split(root)
        packages.insert(0, package)
    sys.path[:0] = [root, folder] if root != folder else [folder]
    sys.path.append(os.getcwd())
    sys.argv[:] = [path]
    name = "envdoctor_model" if packages[0] in sys.modules else ".".join(packages)
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    if spec.parent:
        importlib.import_module(spec.parent)
    if name not in sys.modules:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise BadModel(f"{what}: {describe_error(error)}") from error
