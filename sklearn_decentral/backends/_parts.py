"""A transport's two operations for arrays of any size: large ones go in parts."""

from itertools import count

import numpy as np

from ._transport import Transport


def allreduce_in_parts(transport: Transport, array: np.ndarray) -> np.ndarray:
    """Sum a flat array over the ranks."""
    step = transport.part_bytes // array.itemsize
    if len(array) <= step:
        return transport.allreduce(array)
    total = np.empty_like(array)
    for start in range(0, len(array), step):
        total[start : start + step] = transport.allreduce(array[start : start + step])
    return total


def exchange_in_parts(
    transport: Transport, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
) -> dict[int, np.ndarray]:
    """Exchange bytes in rounds, of which each carries the next part of every message."""
    step = transport.part_bytes
    longest = max([0, *map(len, outgoing.values()), *incoming.values()])
    whole = {peer: np.empty(n, np.uint8) for peer, n in incoming.items() if n > step}
    for start in count(0, step):
        part = slice(start, start + step)
        arrived, goes_on = transport.exchange_round(
            {peer: data[part] for peer, data in outgoing.items() if len(data) > start},
            {peer: min(step, n - start) for peer, n in incoming.items() if n > start},
            longest > part.stop,
        )
        for peer, data in arrived.items():
            if peer in whole:
                whole[peer][part] = data
            else:
                whole[peer] = data
        if not goes_on:
            break
    return whole
