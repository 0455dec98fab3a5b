"""What a family of estimators hands to the template."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from ..distributed import Snapshot

Attributes = dict[str, Any]  # Fitted attributes, by name.


@dataclass(kw_only=True)
class TrainingData:
    """What a rank has made of its input. Each family adds its own fields."""

    contents: Any  # The arrays that tell this data from other data.
    # By a heading for the error message, further values that all ranks must have in common.
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)  # Those that describe the data.
    start: Any = None  # What ``init`` or a warm start gives.


class Solver(Protocol):
    """A state, and a step that improves it. All ranks call each method together."""

    step_name: str  # Such as "epoch".
    most_steps: int
    converged: bool  # Or has no tolerance to meet. It is read after ``finish``.
    describes_locally: bool = False  # Whether ``describe`` sends nothing.

    def step(self) -> bool:
        """Take one step, or return False if none is left."""

    def state(self) -> Snapshot:
        """Return the named arrays and numbers from which ``restore`` can go on."""

    def restore(self, state: Snapshot) -> None:
        """Go on from a checkpoint, before any step."""

    def status(self) -> str:
        """Say in a line where the last step has led."""

    def describe(self) -> Attributes:
        """Return the model after the last step."""

    def finish(self) -> Attributes:
        """Return the final model. After a callback's stop, steps may be left."""
