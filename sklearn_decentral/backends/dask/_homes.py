"""Where partitions can be had without moving any data."""

from typing import Any

from dask.core import get_dependencies
from distributed import Client, Future, wait

_SHARED = -1


def find_homes(partitions: list[Any], client: Client) -> list[Any]:
    """Return the worker that holds each partition or what it is made from, or None if none does."""
    graphs = {id(partition.dask): partition.dask for partition in partitions}.values()
    graph = {key: task for own in graphs for key, task in own.items()}
    users = _find_users(graph, [partition.key for partition in partitions])
    held: list[Future] = [
        Future(key, client)
        for key, user in users.items()
        if user != _SHARED and (key not in graph or isinstance(graph[key], Future))
    ]
    homes = [None] * len(partitions)
    if held:
        wait(held)
        for key, holders in client.who_has(held).items():
            homes[users[key]] = next(iter(holders), None)
    return homes


def _find_users(graph: dict[Any, Any], results: list[Any]) -> dict[Any, int]:
    """For each key, return the number of the only result that needs it, or else ``_SHARED``."""
    users: dict[Any, int] = {}
    to_visit = list(enumerate(results))
    while to_visit:
        user, key = to_visit.pop()
        if users.get(key) not in (user, _SHARED):
            users[key] = user = _SHARED if key in users else user
            if key in graph:
                # Only a task itself names the futures that are not in the graph.
                needs = getattr(graph[key], "dependencies", None) or get_dependencies(graph, key)
                to_visit.extend((user, needed) for needed in needs)
    return users
