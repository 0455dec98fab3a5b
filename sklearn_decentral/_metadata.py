"""The way from ``fit``'s arguments to scikit-learn's callbacks, past the solvers in between."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing

from .distributed import unwrap

FIT_METHODS = ("fit", "partial_fit", "fit_transform")
HOOKS = ("on_fit_task_begin", "on_fit_task_end")

# The estimator being fitted, the method that was called, and its metadata.
_call: ContextVar[tuple[Any, str, dict[str, Any]]] = ContextVar("call", default=(None, "fit", {}))


def taking_metadata(method: Callable[..., Any], fit: Callable[..., Any]) -> Callable[..., Any]:
    """Give a method ``**params`` for the callbacks: the keywords that it and ``fit`` lack."""
    signature = inspect.signature(method)
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    names = [p.name for p in named]
    own = {*names, *inspect.signature(fit).parameters} - {"params"}

    @wraps(method)
    def fit_with_metadata(*args: Any, **kwargs: Any) -> Any:
        metadata = {name: kwargs.pop(name) for name in list(kwargs) if name not in own}
        if metadata and not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"{method.__name__} got the unknown arguments {list(metadata)}. To pass metadata "
                "to callbacks, call sklearn.set_config(enable_metadata_routing=True)."
            )
        weights = (dict(zip(names, args, strict=False)) | kwargs).get("sample_weight")
        if weights is not None:
            metadata["sample_weight"] = unwrap(weights)
        if not metadata and _call.get()[0] is args[0]:  # fit_transform calls fit.
            return method(*args, **kwargs)
        token = _call.set((args[0], method.__name__, metadata))
        try:
            return method(*args, **kwargs)
        finally:
            _call.reset(token)

    wrapper: Any = fit_with_metadata
    params = inspect.Parameter("params", inspect.Parameter.VAR_KEYWORD)
    wrapper.__signature__ = signature.replace(parameters=[*named, params])
    del wrapper.__wrapped__  # keeps_shards unwraps fit_transform, and must stop here.
    return wrapper


def route_metadata(estimator: Any) -> list[dict[str, Any]]:
    """Return what the running fit has for each of the ``HOOKS``."""
    fitting, method, metadata = _call.get()
    if fitting is not estimator:
        metadata = {}
    if not get_config()["enable_metadata_routing"]:
        return [metadata, metadata]  # The context gives weights only to hooks that take them.
    routed = process_routing(estimator, method, **metadata)["callback"]
    return [routed[hook] for hook in HOOKS]
