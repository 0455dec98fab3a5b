"""A built PyTorch module."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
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

from .._network import Loss, Network, Signature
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
_FAILURES = AssertionError, IndexError, RuntimeError, TypeError, ValueError  # Of a forward pass.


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
        outputs = self._try_inputs()  # Also creates the weights of lazy layers.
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

    def trainable_weights(self) -> list[ndarray]:
        return [_to_numpy(p) for p in self.model.parameters() if p.requires_grad]

    def exposed(self) -> list[Tensor]:
        """Even frozen ones change their device and their format."""
        return self._tensors()

    def get_weights(self) -> list[ndarray]:
        return [_to_numpy(tensor).copy() for tensor in self._tensors()]

    def set_weights(self, weights: list[ndarray]) -> None:
        for tensor, values in zip(self._tensors(), weights, strict=True):
            tensor.data.copy_(torch.as_tensor(values))

    def contents(self) -> list[Any]:
        """Code in ``forward`` shows only in the outputs."""
        ramp = self.blank_rows(lambda shape: 0.9 * np.random.default_rng(0).random(shape))
        frozen = [p.requires_grad for p in self.model.parameters()]
        layers = [[type(layer).__name__, layer.extra_repr()] for layer in self.model.modules()]
        return [layers, frozen, self.get_weights(), self.infer(ramp).astype(np.float16)]

    def make_problem(self, *arguments: Any) -> TorchProblem:
        return TorchProblem(self, *arguments)

    def infer(self, inputs: Inputs) -> ndarray:
        with torch.no_grad():
            return _to_numpy(self.outputs(self.model.eval(), self.place(inputs)))

    def call_loss(self, loss: Loss, outputs: ndarray, targets: ndarray) -> ndarray:
        place = next(self.model.parameters()).device
        truth = as_tensor(targets).to(
            place, torch.long if self.signature.classifies else self._float
        )
        with torch.no_grad():
            return _to_numpy(_function(loss)(as_tensor(outputs).to(place, self._float), truth))

    def place(self, inputs: Inputs) -> Inputs:
        """Bring a batch to the model's device."""
        place = next(self.model.parameters()).device
        return for_each(inputs, lambda values: as_tensor(values).to(place))

    def blank_rows(self, fraction: Callable[[Any], Any] = lambda shape: 0.5) -> Inputs:
        """Return a batch that the model accepts. Cast to tokens, its numbers are all the same."""
        rows = {}
        for name, shape in by_name(self.signature.sample_shape).items():
            values = np.full((2, *shape), self._token) + fraction((2, *shape))
            rows[name] = values >= 1 if self._types[name] == torch.bool else values
        return self.place(rows)

    def call(self, model: nn.Module, inputs: Inputs) -> Any:
        tensors: Any = {name: self._convert(name, as_tensor(rows)) for name, rows in inputs.items()}
        return model(tensors[None]) if None in tensors else model(**tensors)

    def outputs(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """Return one logit for each class, or one value for each target."""
        values = _cast(self.call(model, inputs), self._float)
        values = values if values.shape[1:] == (self._width,) else values.reshape(-1, self._width)
        is_single = self._width < self.signature.n_outputs
        if self.output_kind == "probabilities":
            values = torch.cat([1 - values, values], 1) if is_single else values
            return values.clamp(min=1e-30).log()
        return functional.pad(values, (1, 0)) if is_single else values

    def losses(self, loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's."""
        losses = _function(loss)(outputs, targets)
        return losses if losses.ndim == 1 else losses.flatten(1).mean(1)

    def _tensors(self) -> list[Tensor]:
        return [*self.model.parameters(), *self.model.buffers()]

    def _convert(self, name: str | None, rows: Tensor) -> Tensor:
        """An input that was a mask in ``fit`` may hold any numbers later."""
        is_no_mask = self._types[name] == torch.bool and rows.dtype != torch.bool
        return _cast(rows, self._float if is_no_mask else self._types[name])

    def _try_inputs(self) -> Any:
        """Find the inputs' types, and a token to probe with. Return the outputs for it.

        Every embedding has token 0, but it may stand for an empty sequence, which has no output.
        """
        errors = []
        for token, needs_numbers in (0, True), (1, True), (0, False), (1, False):
            self._token = token
            self._choose_types()
            try:
                with torch.no_grad():
                    outputs = self.call(self.model, self.blank_rows())
            except _FAILURES as error:
                errors.append(error)
                continue
            if not (needs_numbers and torch.is_tensor(outputs) and outputs.isnan().any()):
                return outputs
        shape = self.signature.sample_shape
        raise ValueError(f"The model fails on samples of shape {shape}: {errors[0]}") from errors[0]

    def _choose_types(self) -> None:
        """Masks stay so where the model takes them, and whole numbers where it needs them."""
        signature = self.signature
        floats = dict.fromkeys(by_name(signature.sample_shape), self._float)
        longs = floats | dict.fromkeys(signature.integers, torch.long)
        masks = dict.fromkeys(signature.booleans, torch.bool)
        wanted, given = floats | masks, longs | masks

        def accepts(types: dict[Any, torch.dtype]) -> bool:
            self._types = types
            with suppress(*_FAILURES), torch.no_grad():
                self.call(self.model, self.blank_rows())
                return True
            return False

        trials = [wanted, given, floats, longs]
        trials += [floats | {name: given[name]} for name in signature.integers]
        trials += [given | {name: self._float} for name in signature.integers]
        types = next(filter(accepts, trials), given) if signature.integers else floats
        for name in signature.integers:
            if types[name] != wanted[name] and accepts(closer := types | {name: wanted[name]}):
                types = closer
        self._types = types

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
                    values = self.call(self.model, self.blank_rows()).nan_to_num(0)
                    if values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING:
                        return "logits"
                    high = max(high, float(values.max()))
        finally:
            self.set_weights(weights)
        return "probabilities" if high else "logits"


def _function(loss: Loss) -> Callable[[Tensor, Tensor], Tensor]:
    return loss if callable(loss) else partial(_LOSSES[loss], reduction="none")


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)  # Even an idle call frees the GIL.


def _to_numpy(tensor: Tensor) -> ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
