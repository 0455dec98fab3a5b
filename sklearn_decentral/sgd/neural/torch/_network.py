"""A built PyTorch module."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy import ndarray

try:
    import torch
except ImportError as error:
    raise ImportError(
        f"The PyTorch estimators need the torch extra ({error}). Install "
        "sklearn-decentral[torch]: in a clone, run `uv sync --extra torch`."
    ) from error
from torch import Tensor, nn
from torch.nn import functional

from .._network import Loss, Network, Signature, check_losses
from .._samples import Inputs, by_name, for_each
from ._device import as_tensor, find_device
from ._problem import TorchProblem, random_lock

_LOSSES: dict[str, Any] = {
    "log_loss": functional.cross_entropy,
    "squared_error": functional.mse_loss,
    "absolute_error": functional.l1_loss,
    "huber": functional.huber_loss,
}
_ROUNDING = 1e-3


class Perceptron(nn.Module):
    """The default model, on all inputs side by side."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.hidden, self.last = nn.Linear(n_inputs, 100), nn.Linear(100, n_outputs)

    def forward(self, /, *single: Tensor, **several: Tensor) -> Tensor:
        columns = [rows.reshape(len(rows), -1) for rows in (*single, *several.values())]
        return self.last(self.hidden(torch.cat(columns, 1)).relu())


class TorchNetwork(Network):
    find_device = staticmethod(find_device)

    def __init__(self, model: Any, signature: Signature) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"build_model must return a torch.nn.Module, got {model!r}.")
        super().__init__(model.eval(), signature)
        if not (kinds := {p.dtype for p in model.parameters() if p.requires_grad}):
            raise ValueError("The model from build_model has no trainable weights.")
        if kinds not in ({torch.float32}, {torch.float64}):
            raise ValueError(
                f"The trainable weights must all be float32 or all float64, got {kinds}. For half "
                "precision, use torch.autocast in forward."
            )
        self._float = kinds.pop()
        self.dtype = np.dtype(np.float64 if self._float == torch.float64 else np.float32)
        outputs = self._find_input_types()  # Also creates the weights of lazy layers.
        shape = tuple(outputs.shape) if torch.is_tensor(outputs) else type(outputs).__name__
        self._width = signature.check_outputs(shape)
        self.output_kind = self._find_kind(outputs.reshape(2, -1))

    @staticmethod
    def default_model(signature: Signature) -> Any:
        n_inputs = sum(map(math.prod, by_name(signature.sample_shape).values()))
        return Perceptron(n_inputs, signature.n_outputs)

    @staticmethod
    @contextmanager
    def seeded(seed: int) -> Iterator[None]:
        with random_lock, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield

    def get_weights(self) -> list[ndarray]:
        return [_to_numpy(tensor).copy() for tensor in self._tensors()]

    def set_weights(self, weights: list[ndarray]) -> None:
        for tensor, values in zip(self._tensors(), weights, strict=True):
            tensor.data.copy_(torch.as_tensor(values))

    def contents(self) -> list[Any]:
        """Code in ``forward`` shows only in the outputs."""
        shapes = by_name(self.signature.sample_shape)
        ramp = for_each(shapes, lambda shape: 0.9 * np.random.default_rng(0).random((2, *shape)))
        frozen = [p.requires_grad for p in self.model.parameters()]
        layers = [[type(layer).__name__, layer.extra_repr()] for layer in self.model.modules()]
        return [layers, frozen, self.get_weights(), self.infer(ramp).astype(np.float16)]

    def make_problem(self, *arguments: Any) -> TorchProblem:
        return TorchProblem(self, *arguments)

    def infer(self, inputs: Inputs) -> ndarray:
        with torch.no_grad():
            return _to_numpy(self.outputs(self.model.eval(), self.place(inputs)))

    def measure(self, loss: Loss, outputs: ndarray, targets: ndarray) -> ndarray:
        place = next(self.model.parameters()).device
        truth = as_tensor(targets).to(
            place, torch.long if self.signature.classifies else self._float
        )
        with torch.no_grad():
            return _to_numpy(self.losses(loss, as_tensor(outputs).to(place, self._float), truth))

    def place(self, inputs: Inputs) -> Inputs:
        """Bring a batch to the model's device."""
        place = next(self.model.parameters()).device
        return for_each(inputs, lambda values: as_tensor(values).to(place))

    def blank_rows(self) -> Inputs:
        """Return a batch that any model accepts, even one that looks up embeddings."""
        shapes = by_name(self.signature.sample_shape)
        return self.place(for_each(shapes, lambda shape: np.zeros((2, *shape), self.dtype)))

    def call(self, model: nn.Module, inputs: Inputs) -> Any:
        tensors: Any = {n: as_tensor(rows).to(self._types[n]) for n, rows in inputs.items()}
        return model(tensors[None]) if None in tensors else model(**tensors)

    def outputs(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """Return one logit for each class, or one value for each target."""
        values = self.call(model, inputs).reshape(-1, self._width).to(self._float)
        is_single = self._width < self.signature.n_outputs
        if self.output_kind == "probabilities":
            values = torch.cat([1 - values, values], 1) if is_single else values
            return values.clamp(min=1e-30).log()
        return functional.pad(values, (1, 0)) if is_single else values

    def losses(self, loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's."""
        if callable(loss):
            losses = loss(outputs, targets)
        else:
            losses = _LOSSES[loss](outputs, targets, reduction="none")
        check_losses(tuple(losses.shape))
        return losses if losses.ndim == 1 else losses.flatten(1).mean(1)

    def _tensors(self) -> list[Tensor]:
        return [*self.model.parameters(), *self.model.buffers()]

    def _find_input_types(self) -> Any:
        """Whole numbers stay so only where the model takes nothing else, as an embedding does."""
        blank, integers = self.blank_rows(), self.signature.integers
        self._types = {name: torch.long if name in integers else self._float for name in blank}

        def accepts(types: dict[Any, torch.dtype]) -> bool:
            before, self._types = self._types, types
            try:
                self.call(self.model, blank)
            except (IndexError, RuntimeError, TypeError):
                self._types = before
            return self._types is types

        with torch.no_grad():
            floats = dict.fromkeys(blank, self._float)
            if integers and not accepts(floats):
                any(accepts(floats | {name: torch.long}) for name in integers)
                for name in integers:
                    accepts(self._types | {name: self._float})
            try:
                return self.call(self.model, blank)
            except RuntimeError as error:
                raise ValueError(
                    f"The model fails on samples of shape {self.signature.sample_shape}: {error}"
                ) from error

    def _find_kind(self, outputs: Tensor) -> str:
        """Probabilities stay within [0, 1] whatever the weights, and logits do not."""
        if not self.signature.classifies or outputs.min() < 0 or outputs.max() > 1:
            return "logits"
        weights, generator, high = self.get_weights(), torch.Generator().manual_seed(0), 0.0
        try:
            with torch.no_grad():
                for scale in (0.1, -0.1, 1, -1, 1, -1, 10, -10, 100, -100):
                    for p in (p for p in self.model.parameters() if p.requires_grad):
                        p.copy_(scale * torch.randn(p.shape, generator=generator))
                    rows = for_each(self.blank_rows(), lambda zeros: zeros + 0.5)
                    values = self.call(self.model, rows).nan_to_num(0)
                    if values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING:
                        return "logits"
                    high = max(high, float(values.max()))
        finally:
            self.set_weights(weights)
        return "probabilities" if high else "logits"


def _to_numpy(tensor: Tensor) -> ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
