"""What differs between the databases: one file for each. Only the one in use is imported."""

from importlib import import_module

from tick.store.dialects.base import Dialect


def named(name: str) -> Dialect:
    dialect: Dialect = import_module(f"{__name__}.{name}").DIALECT
    return dialect


def of(url: str) -> Dialect:
    return named(url.partition(":")[0].partition("+")[0])
