"""The names under which pickles and tracebacks know our classes."""

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make a package the home of the classes that it exports, so that their files may move."""
    for name in namespace["__all__"]:
        if isinstance(namespace[name], type):
            namespace[name].__module__ = namespace["__name__"]
