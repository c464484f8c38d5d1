"""Lets a package offer names without importing their modules until they are used."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def loader(package: str, homes: Mapping[str, str], modules: tuple[str, ...] = ()) -> Callable[[str], object]:
    """A module-level `__getattr__`. `homes` maps each name to its module; `modules` are offered whole."""

    def load(name: str) -> object:
        if name in modules:
            return import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load
