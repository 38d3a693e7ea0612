"""Showing public things under their public names."""

import inspect
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Given a package's `globals()`, make tracebacks, reprs and pickles name that package."""
    for name in namespace["__all__"]:
        if inspect.isclass(value := namespace[name]) or inspect.isfunction(value):
            value.__module__ = namespace["__name__"]
