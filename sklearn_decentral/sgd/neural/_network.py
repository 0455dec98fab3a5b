"""What an adapter for a framework provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray

from ..algorithms._device import Device
from ._samples import Inputs, Samples

if TYPE_CHECKING:
    from ._problem import NetworkProblem

Loss = str | Callable[[Any, Any], Any]
_ROWS_TO_PREDICT_AT_ONCE = 256
_ROWS_TO_PROBE = 61


@dataclass(frozen=True)
class Signature:
    """What goes into a network, and what must come out."""

    sample_shape: Any  # A tuple, or a dict of them for several inputs.
    n_outputs: int
    classifies: bool
    integers: tuple[str | None, ...] = ()  # The inputs that hold whole numbers.
    booleans: tuple[str | None, ...] = ()  # Those among them that hold truth values.

    def check_outputs(self, shape: tuple[int, ...] | str) -> int:
        """Given the shape of two rows' outputs, or else their type, return a row's number."""
        n = self.n_outputs
        allows_one = n == (2 if self.classifies else 1)
        if shape not in [(2, n), *([(2, 1), (2,)] if allows_one else [])]:
            what, name = ("classes", "n_classes") if self.classifies else ("columns", "n_outputs")
            raise ValueError(
                f"y has {n} {what}, so the model needs one output of shape ({n},), got "
                f"{shape if isinstance(shape, str) else shape[1:]}. build_model can take {name} "
                "as an argument."
            )
        return n if shape == (2, n) else 1


class Network(ABC):
    """A built model. Its outputs are one logit for each class, or one value for each target."""

    model: Any
    dtype: np.dtype  # Of the nodes' rows.
    output_kind: Any  # How the model's own outputs become logits.

    def __init__(self, model: Any, signature: Signature) -> None:
        self.model, self.signature = model, signature

    @staticmethod
    @abstractmethod
    def default_model(signature: Signature) -> Any:
        """Build a perceptron with 100 hidden units."""

    @staticmethod
    @abstractmethod
    def seeded(seed: int) -> AbstractContextManager[None]:
        """Seed the generator that initializes layers, and put its state back afterwards."""

    @staticmethod
    @abstractmethod
    def find_device(name: str) -> Device:
        """Resolve the parameter ``device``."""

    @abstractmethod
    def trainable_weights(self) -> list[ndarray]:
        """Return them in the order that they have in a node's row."""

    @abstractmethod
    def exposed(self) -> list[Any]:
        """List the model's variables that training may change."""

    @abstractmethod
    def get_weights(self) -> list[ndarray]:
        """Return copies of all weights, frozen ones and statistics included."""

    @abstractmethod
    def set_weights(self, weights: list[ndarray]) -> None:
        """Undo ``get_weights``."""

    @abstractmethod
    def contents(self) -> list[Any]:
        """List what tells this network from another: its weights, and what training computes."""

    @abstractmethod
    def make_problem(self, *arguments: Any) -> "NetworkProblem":
        """Hand the network over to training, with the other arguments of ``NetworkProblem``."""

    @abstractmethod
    def infer(self, inputs: Inputs) -> ndarray:
        """Return a batch's outputs, in inference mode."""

    @abstractmethod
    def call_loss(self, loss: Loss, outputs: ndarray, targets: ndarray) -> ndarray:
        """Return what the loss returns."""

    def measure(self, loss: Loss, outputs: ndarray, targets: ndarray) -> ndarray:
        """Return each row's loss."""
        return self.call_loss(loss, outputs, targets).reshape(len(targets), -1).mean(axis=1)

    def probe_loss(self, loss: Loss, targets: ndarray) -> ndarray:
        """Check a user's loss on some targets. Return its values, which tell it from another."""
        if not (callable(loss) and len(targets)):
            return np.zeros(0)
        width = self.signature.n_outputs
        n_rows = _ROWS_TO_PROBE + (width == _ROWS_TO_PROBE)  # No other axis may pass for the rows.
        targets = targets[np.arange(n_rows) * len(targets) // n_rows]
        if self.signature.classifies:
            outputs = np.sin(np.arange(n_rows * width)).reshape(n_rows, width)
        else:
            outputs = (targets + np.roll(targets, 1, axis=0)) / 2  # Within the loss's domain.
        losses = self.call_loss(loss, outputs, targets)
        if losses.shape[:1] != (n_rows,) or n_rows in losses.shape[1:]:
            raise ValueError(
                f"loss must return one value for each row, but for outputs of shape "
                f"{outputs.shape} and targets of shape {targets.shape} it returned the shape "
                f"{losses.shape}. Switch its reduction off, and check how it broadcasts."
            )
        return losses

    def shares_state(self, other: Self) -> bool:
        return not set(map(id, self.exposed())).isdisjoint(map(id, other.exposed()))

    def copy(self) -> Self:
        return type(self)(deepcopy(self.model), self.signature)

    def predict(self, samples: Samples) -> ndarray:
        outputs = np.empty((len(samples), self.signature.n_outputs), self.dtype)
        for start in range(0, len(samples), _ROWS_TO_PREDICT_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_TO_PREDICT_AT_ONCE, len(samples)))
            outputs[rows] = self.infer(samples.take(rows))
        return outputs
