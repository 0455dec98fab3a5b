"""The estimator's parameters: their defaults, their checks, and what "auto" comes to."""

from dataclasses import KW_ONLY

from ...base import FitContext, with_parameters
from ...base._estimator import DistributedEstimator
from ...distributed import Nodes
from ...utils._checks import check_flag, check_integer, check_option, check_real, is_auto
from ..text._documents import Tokenizer
from ._objective import LOSSES, TRANSFORMS, Objective
from ._plan import MANY_WORDS

_USUAL_WHITENING = 0.25
_WORDS_FOR_A_THREAD = 500  # With fewer, a further node costs more time than it saves.


@with_parameters
class WordRankParameters(DistributedEstimator):
    """``WordRankEmbedding`` documents them."""

    n_components: int = 100
    _: KW_ONLY
    window: int = 15
    min_count: int = 5
    max_vocabulary: int | None = None
    tokenizer: Tokenizer | None = None
    subwords: bool = False
    weighting: str = "auto"
    whitening: float | str = "auto"
    loss: str = "hinge"
    rank_transform: str = "log"
    rank_scale: float = 100.0
    rank_offset: float | str = "auto"
    xi: str = "sampled"
    step_size: float | str = "auto"
    max_iter: int = 22
    n_nodes: int | str = "auto"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in ("n_components", "window", "min_count"):
            check_integer(name, getattr(self, name))
        if self.window > 10_000:
            raise ValueError(f"window must be at most 10,000, got {self.window}.")
        check_real("rank_scale", self.rank_scale, positive=True)
        for name in ("rank_offset", "step_size"):
            if not is_auto(value := getattr(self, name)):
                check_real(f"{name}, unless 'auto',", value, positive=True)
        if not is_auto(self.whitening):
            check_real("whitening, unless 'auto',", self.whitening)
            if float(self.whitening) > 1:
                raise ValueError(f"whitening must be at most 1, got {self.whitening}.")
        check_option("weighting", self.weighting, ("auto", "balanced", "count"))
        check_flag("subwords", self.subwords)
        check_option("loss", self.loss, LOSSES)
        check_option("rank_transform", self.rank_transform, TRANSFORMS)
        check_option("xi", self.xi, ("sampled", "exact"))
        if self.max_vocabulary is not None:
            check_integer("max_vocabulary", self.max_vocabulary)
        if not is_auto(self.n_nodes):
            check_integer("n_nodes", self.n_nodes)
        if self.tokenizer is not None and not callable(self.tokenizer):
            raise TypeError(f"tokenizer must be a function or None, got {self.tokenizer!r}.")

    def _balances(self, n_words: int) -> bool:
        return n_words >= MANY_WORDS if self.weighting == "auto" else self.weighting == "balanced"

    def _objective(self, n_words: int) -> Objective:
        transform = list(TRANSFORMS).index(self.rank_transform)
        offset = max(99, 0.012 * n_words) if is_auto(self.rank_offset) else self.rank_offset
        return Objective(LOSSES.index(self.loss), transform, float(self.rank_scale), float(offset))

    def _whitening_strength(self, n_words: int) -> float:
        usual = _USUAL_WHITENING * (n_words >= MANY_WORDS)
        return usual if is_auto(self.whitening) else float(self.whitening)

    def _place_nodes(self, context: FitContext, n_words: int) -> Nodes:
        n_nodes = context.saved["n_nodes"] if context.saved else self.n_nodes
        if isinstance(n_nodes, str):
            n_nodes = min(sum(context.of_all_ranks("n_threads")), n_words // _WORDS_FOR_A_THREAD)
        return Nodes.evenly(context.comm, max(1, min(int(n_nodes), n_words // 4)))
