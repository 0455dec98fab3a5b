"""How much work a step and an epoch do. It changes the path to the optimum, not the objective."""

from typing import NamedTuple

from ...distributed import Snapshot

# Below this many words, the same rivals come back in every step, and there are too few words to
# estimate eigenvectors or covariances from.
MANY_WORDS = 2000


class Plan(NamedTuple):
    """The solver's sizes.

    Attributes
    ----------
    draws_a_weight : float
        How often an epoch draws a pair with r = 1.
    fewest_draws : float
        In an epoch, for the average word.
    group_size, batch_size : int
        The most contexts of one word in a step, and the groups that share their rivals.
    n_rivals, rivals_power : int, float
        With one node; and the power of the contexts' masses by which they are drawn.
    n_bins : int
        Of the histogram by which contexts and rivals are compared.
    ridge : float
    mirroring : float
        How far a word's u and v move toward their mean between epochs, if counts are symmetric.
    step_size : float
        Unless the user gives one.
    """

    draws_a_weight: float
    fewest_draws: float
    group_size: int
    batch_size: int
    n_rivals: int
    rivals_power: float
    n_bins: int
    ridge: float
    mirroring: float
    step_size: float


def choose_plan(n_words: int, is_symmetric: bool) -> Plan:
    """Give a large vocabulary many small steps, since most of its words are rarely drawn."""
    if n_words < MANY_WORDS:
        size, n_rivals = n_words / MANY_WORDS, max(32, n_words // 4)
        effort = size**0.25  # Fewer words reach the same objective in fewer, longer steps.
        return Plan(
            24 * effort, 100 * effort, 64, 32, n_rivals, 0.72, 24, 0.0065, 0, 0.3 * size**0.45
        )
    n_rivals = min(288, n_words // 16)
    return Plan(11, 50, 32, 48, n_rivals, 0.75, 24, 0.02, 0.3 * is_symmetric, 0.45)


def recall_plan(saved: Snapshot, n_words: int, is_symmetric: bool) -> Plan:
    """Let a fit end as it began. Release 0.1.0 did not save its plan."""
    if "plan" in saved:
        return Plan(*saved["plan"])
    if n_words < MANY_WORDS:
        return Plan(24, 100, 128, 32, 640, 0.72, 64, 0.0065, 0, 0.3 * (n_words / MANY_WORDS) ** 0.7)
    return choose_plan(n_words, is_symmetric)
