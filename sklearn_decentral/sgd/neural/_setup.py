"""From a network estimator's parameters and rows to a solver."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from ...base import Attributes, FitContext
from ...distributed import Communicator, describe_settings, fingerprint
from ...utils._checks import is_auto
from .._base import TrainingRows
from .._solver import Validation
from .._targets import hold_out
from .._trainer import Trainer
from ..algorithms._optimizer import Rule
from ._descent import NetworkDescent
from ._network import Network
from ._problem import Examples

_STEP_WITHOUT_MOMENTUM, _LARGEST_SGD_STEP = 0.5, 0.1
_ADAM_REACH, _LARGEST_SHARE = 12.0, 0.5  # Of the size of a layer's weights.
_SMALLEST_SCALE, _LARGEST_SCALE = 0.01, 0.5
_LAYERS_AT_LARGEST_SHARE = 6
_WARM_UP, _SECOND_MOMENTUM = 0.2, 0.95  # Long steps need a short memory of the gradients' size.
_ADAMW_DECAY = 0.01
_SMALLEST_BATCH, _FEWEST_STEPS = 8, 16
_LARGEST_BATCH = {"sgd": 32, "adam": 128, "adamw": 128}


@dataclass(kw_only=True)
class NetworkRows(TrainingRows):
    validation: Examples | None = None
    validation_container: Any = None


class NetworkSetup:
    def __init__(self, estimator: Any, data: NetworkRows, context: FitContext) -> None:
        self._estimator, self._data, self._context = estimator, data, context
        self._optimizer = estimator._choose_optimizer()
        self._must_copy = False

    def solver(self) -> NetworkDescent:
        estimator, data, context = self._estimator, self._data, self._context
        working = self._build_the_same_on_all_ranks()
        # Trained weights are larger, so their steps would grow with every warm start.
        self._scales, self._n_layers = _measure_layers(working.trainable_weights())
        if data.continues:
            self._continue(working)
        examples = self._split()
        with context.comm.together(), working.seeded(context.seed):
            device = working.find_device(estimator.device)
            working.probe_loss(estimator.loss, examples.targets)
            n_bytes = sum(weights.nbytes for weights in working.get_weights())
            trainer = estimator._build_trainer(data, context, n_bytes, self._batch_size, device)
            self._problem = problem = working.make_problem(
                examples, estimator.loss, trainer.batches, device, context.n_threads
            )
        mean_weight = trainer.batches.mean_weight(examples.weights)
        trainer.rule, step_size = self._choose_rule(trainer, mean_weight)
        solver = NetworkDescent(trainer, problem, problem.start, step_size, estimator.max_iter)
        solver.describe_model, solver.converged = self._describe, True
        solver.make_model = lambda row: self._export(row).model
        solver.keeps_nodes = estimator.keep_nodes
        guess = estimator._loss_of_guessing(data, context.holders)
        solver.loss_of_guessing = math.inf if callable(estimator.loss) else mean_weight * guess
        if data.validation:
            patience = estimator.n_iter_no_change if estimator.early_stopping else None
            judge = partial(self._validation_loss, self._build(), data.validation)
            solver.validation = Validation(judge, patience, estimator.tol)
        return solver

    def _build(self) -> Network:
        network = self._estimator._build_network(self._data, self._context.seed)
        return network.copy() if self._must_copy else network

    def _build_the_same_on_all_ranks(self) -> Network:
        with self._context.comm.together():
            network, second = self._build(), self._build()
            if network.model is second.model:
                raise ValueError("build_model must return a new model each time it is called.")
            # A part made outside build_model, such as a pretrained base, stays the user's.
            self._must_copy = network.shares_state(second)
            network = network.copy() if self._must_copy else network
        self._agree_on_weights(network)
        return network

    def _continue(self, network: Network) -> None:
        with self._context.comm.together():
            network.set_weights(self._estimator._network.get_weights())
        self._agree_on_weights(network)

    def _agree_on_weights(self, network: Network) -> None:
        """Give all ranks the first one's, unless they have them."""
        comm, weights = self._context.comm, network.get_weights()
        shapes = {"the list of the weights' shapes": [array.shape for array in weights]}
        own = describe_settings(shapes), comm.size > 1 and fingerprint(weights)
        described, prints = zip(*comm.share(own), strict=True)
        comm.require_same("models", dict(enumerate(described)))
        if len(set(prints)) > 1:
            network.set_weights(_broadcast(comm, weights))

    def _split(self) -> Examples:
        """Return the rows to train on, after setting some aside if early stopping needs them."""
        estimator, data, context = self._estimator, self._data, self._context
        examples = Examples(data.X, data.targets, data.weights).with_stand_ins()
        if not context.holders.any(len(examples.targets) > 0):
            context.comm.refuse(ValueError("All sample weights are zero. Raise some of them."))
        if estimator.early_stopping and not data.validation:
            strata = examples.targets if data.targets.ndim == 1 else examples.targets[:, 0]
            held = hold_out(strata, estimator.validation_fraction, context.seed)
            data.validation = examples.select(held)
            examples = examples.select(np.setdiff1d(np.arange(len(strata)), held))
        data.X = examples.samples
        if data.rows_by_rank:
            data.rows_by_rank = context.holders.share(len(data.X))
        return examples

    def _batch_size(self, rows_a_node: int) -> int:
        size = max(rows_a_node // _FEWEST_STEPS, _SMALLEST_BATCH)
        return min(size, _LARGEST_BATCH[self._optimizer])

    def _choose_rule(self, trainer: Trainer, mean_weight: float) -> tuple[Rule, float]:
        """Return the optimizer's settings, and the step size."""
        estimator, problem, name = self._estimator, self._problem, self._optimizer
        decay = estimator.weight_decay
        decay = _ADAMW_DECAY * (name == "adamw") if is_auto(decay) else float(decay)
        rule = Rule(name, decay, problem.n_trainable)
        if not is_auto(estimator.step_size):
            return rule, float(estimator.step_size)
        if name == "sgd":
            usual = _STEP_WITHOUT_MOMENTUM * (1 - estimator.momentum)
            return rule, min(_LARGEST_SGD_STEP, usual) / mean_weight
        # Adam moves each weight by about its step. So a random walk over the whole fit, with these
        # steps, takes each layer's weights a few times as far as they are large.
        scales = np.pad(self._scales, (0, len(problem.start) - problem.n_trainable), "edge")
        n_steps = estimator.max_iter * problem.batches.n_steps
        # The nodes must also stay close enough to be averaged, over the steps that they take alone.
        n_alone = trainer.local_steps * (2 if trainer.algorithm == "dpsgd-delayed" else 1)
        # The layers' disturbances add up as well, and a deep network does not recover from them.
        depth = max(self._n_layers / _LAYERS_AT_LARGEST_SHARE, 1)
        share = min(_ADAM_REACH / math.sqrt(n_steps), _LARGEST_SHARE / math.sqrt(n_alone * depth))
        rule = rule._replace(warm_up=_WARM_UP, second_momentum=_SECOND_MOMENTUM)
        return rule._replace(gains=scales / scales.min()), share * float(scales.min())

    def _export(self, row: ndarray) -> Network:
        self._problem.export(row, network := self._build())
        return network

    def _describe(self, row: ndarray) -> Attributes:
        network = self._export(row)
        model = {"model_": network.model, "_network": network, "_output_kind": network.output_kind}
        return self._data.attributes | model | {"optimizer_": self._optimizer}

    def _validation_loss(self, network: Network, examples: Examples, row: ndarray) -> float:
        samples, targets, weights = examples.with_stand_ins()
        weights, holders = weights if len(weights) else np.ones(len(targets)), self._context.holders
        with holders.together():
            self._problem.export(row, network)
            losses = np.zeros(0)
            if len(samples):
                losses = network.measure(self._estimator.loss, network.predict(samples), targets)
        total, weight = holders.sum(np.array([losses @ weights, weights.sum()], float))
        if not weight:
            self._context.comm.refuse(ValueError("No validation row has a weight. Add some rows."))
        return float(total / weight)


def _measure_layers(arrays: list[ndarray]) -> tuple[ndarray, int]:
    """Return the size of its layer's weights for each trainable number, and count the layers.

    A bias, or a matrix that starts as a constant, goes with the last random matrix before it.
    """
    scales, scale = np.empty(len(arrays)), 0.0
    for i, weights in enumerate(arrays):
        if weights.ndim > 1 and weights.size and weights.std():
            scale = np.sqrt(np.mean(np.square(weights, dtype=float)))
        scales[i] = scale
    scales[scales == 0] = scales[scales > 0].min(initial=_LARGEST_SCALE)
    scales = scales.clip(_SMALLEST_SCALE, _LARGEST_SCALE).astype(np.float32)
    return scales.repeat([a.size for a in arrays]), sum(a.ndim > 1 for a in arrays)


def _broadcast(comm: Communicator, arrays: list[ndarray]) -> list[ndarray]:
    """Send arrays of any types in one message."""
    pieces = [np.ravel(array).view(np.uint8) for array in arrays]
    whole = comm.backend.broadcast(np.concatenate(pieces))
    pieces = np.split(whole, np.cumsum([len(piece) for piece in pieces])[:-1])
    return [p.copy().view(a.dtype).reshape(a.shape) for p, a in zip(pieces, arrays, strict=True)]
