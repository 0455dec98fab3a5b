"""A PyTorch module's gradients. Its weights are views of a node's row."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from ...algorithms._device import Array
from .._problem import STABLE_SHARE, Batch, Evaluation, NetworkProblem
from ._device import as_tensor

random_lock = threading.RLock()  # Layers draw from one generator for the whole process.
_ALIGNMENT = 16  # Bytes. cuDNN finds no kernel for weights that start in between.
_USUAL_MOMENTUM = 0.1  # Of batch normalization.


class TorchProblem(NetworkProblem):
    """Each thread has a replica of the module, which it points at one node after the other."""

    def lay_out(self) -> ndarray:
        model, n_nodes = self.network.model.cpu(), self.batches.nodes.count
        self._place = getattr(self.device, "place", torch.device("cpu"))
        kept = {}
        for layer in model.modules():
            if getattr(layer, "track_running_stats", False):
                memory = (
                    1 - (_USUAL_MOMENTUM if layer.momentum is None else layer.momentum)
                ) ** n_nodes
                kept[id(layer.running_mean)] = kept[id(layer.running_var)] = memory
                layer.momentum = 1 - memory
        changed = self._rehearse(model)
        self._updated = [id(b) in kept or c for b, c in zip(model.buffers(), changed, strict=True)]
        self._put_channels_last(model)
        weights, statistics = self._variables(model)
        self._layout, length = [], 0
        for tensor in weights + statistics:
            self._layout.append((tensor.shape, torch.empty_like(tensor).stride(), length))
            length += tensor.numel()
        self.n_trainable = sum(tensor.numel() for tensor in weights)
        self.start = np.empty(length, self.network.dtype)
        for view, tensor in zip(self._views(self.start), weights + statistics, strict=True):
            view.copy_(tensor.detach())
        replicas = [deepcopy(model).to(self._place).train() for _ in self.parts]
        self._replicas = [(replica, *self._variables(replica)) for replica in replicas]
        shares = np.array([kept.get(id(b), STABLE_SHARE) for b in statistics], self.network.dtype)
        return shares.repeat([b.numel() for b in statistics])

    def export(self, row: ndarray, network: Any) -> None:
        network.set_weights(self.network.get_weights())
        weights, statistics = self._variables(network.model)
        for tensor, view in zip(weights + statistics, self._views(row.copy()), strict=True):
            tensor.data.copy_(view)
        network.model.to(self._place)
        network.output_kind = self.network.output_kind

    @contextmanager
    def epoch(self, number: int) -> Iterator[None]:
        before = torch.get_num_threads()
        try:
            with super().epoch(number):
                yield
        finally:
            torch.set_num_threads(before)

    def evaluate(
        self, part: int, row: Array, batch: Batch, stream: np.random.Generator, out: Array
    ) -> Evaluation:
        if torch.get_num_threads() != (share := max(self.n_threads // len(self.parts), 1)):
            torch.set_num_threads(share)
        replica, weights, statistics = self._replicas[part]
        views, network = self._views(row), self.network
        for tensor, view in zip(weights, views, strict=False):
            is_usable = self.device.is_host or view.data_ptr() % _ALIGNMENT == 0
            tensor.data = view if is_usable else view.clone()
        for tensor, view in zip(statistics, views[len(weights) :], strict=True):
            tensor.copy_(view)
        with torch.enable_grad():
            with self._seeded(stream) if self._draws else nullcontext():
                outputs = network.outputs(replica, batch.inputs)
            outputs = (
                outputs if len(outputs) == len(batch.targets) else outputs[: len(batch.targets)]
            )
            losses = network.losses(self.loss, outputs, as_tensor(batch.targets))
            shares = as_tensor(batch.weights / self.batches.mean_size)
            slopes = torch.autograd.grad(losses, weights, shares, materialize_grads=True)
        results = [slope.to_dense() if slope.is_sparse else slope for slope in slopes]
        if statistics:
            statistics[:] = self._variables(replica)[1]  # A layer may have replaced its buffer.
            results += [tensor.detach() for tensor in statistics]
        for view, result in zip(self._views(out), results, strict=True):
            view.copy_(result)
        updated = self.device.copy(out[self.n_trainable :])
        out[self.n_trainable :] = 0
        if self.device.is_host:
            return Evaluation(losses.numpy(force=True) @ batch.weights, None, updated)
        return Evaluation((losses.detach() * batch.weights).sum(), out, updated)

    def _variables(self, model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
        buffers = zip(model.buffers(), self._updated, strict=True)
        return [p for p in model.parameters() if p.requires_grad], [b for b, u in buffers if u]

    def _views(self, row: Array) -> list[Tensor]:
        """Where it can, NumPy cuts the row: every call of PyTorch's hands over the GIL."""
        if isinstance(row, Tensor):
            offset = row.storage_offset()
            return [row.as_strided(shape, steps, offset + at) for shape, steps, at in self._layout]
        size = row.itemsize
        return [
            torch.from_numpy(ndarray(shape, row.dtype, row, at * size, [n * size for n in steps]))
            for shape, steps, at in self._layout
        ]

    def _rehearse(self, model: nn.Module) -> list[bool]:
        """Find whether training draws random numbers, and return which buffers it changes."""
        trial, state = deepcopy(model).train(), torch.get_rng_state()
        with torch.no_grad():
            self.network.outputs(trial, self.network.blank_rows())
        self._draws = not torch.equal(state, torch.get_rng_state())
        pairs = zip(model.buffers(), trial.buffers(), strict=True)
        return [old.is_floating_point() and not torch.equal(old, new) for old, new in pairs]

    def _put_channels_last(self, model: nn.Module) -> None:
        """Convolutions and pooling are much faster so, but a ``view`` in ``forward`` may object."""

        def convert(module: nn.Module) -> nn.Module:
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            return module

        if any(isinstance(layer, nn.Conv2d) for layer in model.modules()):
            try:
                trial = convert(deepcopy(model)).train()
                self.network.outputs(trial, self.network.blank_rows()).sum().backward()
            except RuntimeError:
                return
            convert(model)

    @contextmanager
    def _seeded(self, stream: np.random.Generator) -> Iterator[None]:
        """Let the layers draw from a node's own stream, and leave the user's as it was."""
        generators = [torch.default_generator]
        if self._place.type == "cuda":
            generators.append(torch.cuda.default_generators[self._place.index])
        with random_lock:
            states, seed = [g.get_state() for g in generators], int(stream.integers(2**62))
            for generator in generators:
                generator.manual_seed(seed)
            try:
                yield
            finally:
                for generator, state in zip(generators, states, strict=True):
                    generator.set_state(state)
