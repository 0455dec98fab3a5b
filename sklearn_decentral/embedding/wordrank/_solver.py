"""Stratified SGD: Algorithm 2 of Ji et al., "WordRank" (EMNLP 2016), for threads and processes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import float32, ndarray

from ...base import Attributes, FitContext, Solver
from ...compute._simd_layout import empty_panel
from ...compute._threads import run_all
from ...distributed import Nodes, Snapshot
from ..text._pairs import Pairs, join_rows
from ._draws import BLOCK, START, STOP, WORD, Draws, draw_pairs, draw_rivals
from ._kernels import Rivals, Step, train_block
from ._objective import Objective, exact_ranks, slope
from ._plan import Plan
from ._ring import ContextRing
from ._rows import ENERGY, WIDTH_STEP, approach
from ._start import Vectors, floored


@dataclass(frozen=True)
class Problem:
    """What to minimize, and how: the pairs of this rank's nodes, and all contexts' sums of r."""

    pairs: dict[int, Pairs]
    masses: ndarray
    objective: Objective
    n_components: int
    exact_xi: bool
    nodes: Nodes
    step_size: float
    n_epochs: int
    plan: Plan


class StratifiedSolver(Solver):
    """Words stay with their node. Contexts are split afresh each epoch, and visit every node."""

    step_name, converged = "epoch", True

    def __init__(
        self,
        problem: Problem,
        start: Vectors,
        context: FitContext,
        describe: Callable[[Vectors], Attributes],
    ) -> None:
        self._problem, self._n_threads, self._seed = problem, context.n_threads, context.seed
        self._nodes = nodes = problem.nodes
        self._describe, self._n_epochs, self.most_steps = describe, 0, problem.n_epochs
        self._sizes = np.linspace(problem.step_size, 0, problem.n_epochs + 1).tolist()
        n_words, total, plan = len(problem.masses), problem.masses.sum(), problem.plan
        self._masses = floored(problem.masses) ** plan.rivals_power
        self._by_mass = np.argsort(-self._masses, kind="stable")
        self._place(start)
        self._rate = max(plan.draws_a_weight, plan.fewest_draws * n_words / total) if total else 0.0
        # With more nodes a word has fewer contexts in a block, and they need fewer rivals.
        n_rivals = min(plan.n_rivals / nodes.count**0.5, n_words / nodes.count)
        self._n_rivals = int(-(-n_rivals // WIDTH_STEP) * WIDTH_STEP)
        self._group_size = max(1, min(plan.group_size, n_words // (4 * nodes.count)))
        # Scaled so, every rho and vocabulary size suits the same step size and ridge.
        typical_rank = n_words / 8
        self._gain = 1 / (typical_rank * slope.py_func(problem.objective, typical_rank))

    def step(self) -> bool:
        if (epoch := self._n_epochs) >= self.most_steps:
            return False
        if epoch and self._problem.plan.mirroring:
            self._mirror()
        self._run_epoch(epoch, self._sizes[epoch], self._sizes[epoch + 1])
        self._n_epochs += 1
        # Beyond this energy, a vector's products are no longer finite.
        rows, comm = [*self._words.values(), *self._ring.rows.values()], self._nodes.comm
        if comm.any(not all(own[:, ENERGY].max() < 1e30 for own in rows)):
            comm.refuse(ValueError(f"Training diverged. Lower step_size={self._sizes[0]:.3g}."))
        return True

    def state(self) -> Snapshot:
        return {
            "n_nodes": self._nodes.count,
            "n_iter": self._n_epochs,
            "plan": list(self._problem.plan),
            "vectors": list(self._gather()),
        }

    def restore(self, state: Snapshot) -> None:
        self._n_epochs = state["n_iter"]
        self._place(Vectors(*(saved.fetch() for saved in state["vectors"])))

    def status(self) -> str:
        return f"{self._n_epochs} of {self.most_steps}"

    def describe(self) -> Attributes:
        used: Attributes = {"n_nodes_": self._nodes.count, "n_iter_": self._n_epochs}
        used |= {"step_size_": self._sizes[0], "rank_offset_": self._problem.objective.offset}
        return used | self._describe(self._gather())

    def finish(self) -> Attributes:
        self._problem.pairs.clear()  # Most of a fit's memory, which subwords can now use.
        return self.describe()

    def _place(self, vectors: Vectors) -> None:
        nodes = self._nodes
        self._words = {node: _aligned(vectors.words[node :: nodes.count]) for node in nodes.own}
        self._ring = ContextRing(nodes, vectors.contexts)
        if nodes.count == 1:  # Its one block is the same in every epoch.
            self._ring.deal([self._by_mass])

    def _mirror(self) -> None:
        """With symmetric counts, u and v learn much the same from different draws. Share it."""
        (words, contexts), ring = self._gather(), self._ring
        move = self._problem.plan.mirroring / 2, self._problem.n_components
        for node, own in self._words.items():
            approach(own, contexts, np.arange(node, len(words), self._nodes.count), *move)
            approach(ring.rows[node], words, ring.members[ring.held_by(node)], *move)

    def _run_epoch(self, epoch: int, first_size: float, last_size: float) -> None:
        """Let every node step on every block, as the step size goes from one size to the other."""
        nodes, ring = self._nodes, self._ring
        if nodes.count > 1:
            ring.deal(self._split_contexts(np.random.default_rng([self._seed, epoch, 0])))
        generators = {n: np.random.default_rng([self._seed, epoch, 1, n]) for n in nodes.own}
        blocks, rows = ring.places
        contexts = ring.gather() if self._problem.exact_xi else None

        def prepare(node: int) -> tuple[Draws, ndarray]:
            offsets = generators[node].random(len(self._words[node]))
            pairs = self._problem.pairs[node]
            draws = draw_pairs(
                pairs, self._rate, blocks, rows, nodes.count, self._group_size, offsets
            )
            ranks = np.empty(0) if contexts is None else self._rank(node, draws, contexts)
            return draws, ranks

        def train(size: float, node: int) -> None:
            draws, ranks = work[node]
            self._train(node, draws, ranks, size, generators[node])

        work = dict(zip(nodes.own, run_all(prepare, nodes.own, self._n_threads), strict=True))
        for turn in range(nodes.count):
            if turn:
                ring.turn()
            size = first_size + (last_size - first_size) * (turn + 0.5) / nodes.count
            run_all(partial(train, size), nodes.own, self._n_threads)

    def _gather(self) -> Vectors:
        """Return all vectors, on every rank."""
        contexts = self._ring.gather()
        return Vectors(join_rows(list(self._words.values()), self._nodes, contexts), contexts)

    def _split_contexts(self, generator: np.random.Generator) -> list[ndarray]:
        """Deal contexts of like mass to the blocks at random, so that blocks are alike."""
        n_blocks, n_contexts = self._nodes.count, len(self._by_mass)
        hands = np.arange(n_contexts + -n_contexts % n_blocks).reshape(-1, n_blocks)
        return [self._by_mass[own[own < n_contexts]] for own in generator.permuted(hands, axis=1).T]

    def _rank(self, node: int, draws: Draws, contexts: ndarray) -> ndarray:
        """Step 2 of the algorithm, for the pairs that this epoch draws."""
        members, groups, used = self._ring.members, draws.groups, self._problem.n_components + 1
        firsts = np.cumsum([0, *map(len, members)])[groups[:, BLOCK]]
        sizes = groups[:, STOP] - groups[:, START]
        drawn = np.concatenate(members)[np.repeat(firsts, sizes) + draws.rows]
        words = self._words[node]
        first_groups = np.searchsorted(groups[:, WORD], np.arange(len(words) + 1))
        bounds = np.append(groups[:, START], len(drawn))[first_groups]
        return exact_ranks(
            self._problem.objective, words[:, :used], contexts[:, :used], bounds, drawn
        )

    def _train(
        self, node: int, draws: Draws, ranks: ndarray, size: float, generator: np.random.Generator
    ) -> None:
        """Step 1 of the algorithm, on the block that the node holds."""
        problem, block, n_blocks = self._problem, self._ring.held_by(node), self._nodes.count
        groups = draws.groups[
            generator.permutation(np.flatnonzero(draws.groups[:, BLOCK] == block))
        ]
        shares = self._masses[self._ring.members[block]]
        shares /= shares.sum()
        rivals = Rivals(
            draw_rivals(
                shares, -(-len(groups) // problem.plan.batch_size), self._n_rivals, generator
            ),
            (n_blocks / (self._n_rivals * shares)).astype(float32),
            generator.permutation(problem.objective.margins(8 * self._n_rivals)),
        )
        unit = problem.objective.unit
        step = Step(
            size * unit**0.5,
            self._gain,
            problem.plan.ridge / unit,
            problem.n_components,
            n_blocks,
            problem.plan.n_bins,
            problem.plan.batch_size,
        )
        words, contexts = self._words[node], self._ring.rows[node]
        train_block(words, contexts, groups, draws.rows, ranks, rivals, problem.objective, step)


def _aligned(rows: ndarray) -> ndarray:
    panel = empty_panel(len(rows), rows.shape[1], float32)
    panel[:] = rows
    return panel
