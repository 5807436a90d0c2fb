"""Tree reduction: combine the results of many tasks, a few at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import dask


def _delayed_call(function: Callable[..., Any], parts: Sequence[Any]) -> Any:
    return dask.delayed(function)(parts)


def tree_reduce(
    function: Callable[..., Any],
    parts: Sequence[Any],
    width: int = 8,
    task: Callable[..., Any] = _delayed_call,
) -> Any:
    """Combine the parts in a tree, `width` at a time, so that no task holds them all.

    `function` takes a list of parts and gives one. `task(function, parts)` makes each call, by default as a
    Dask task.

    >>> tree_reduce(sum, range(10), 3).compute()
    45
    """
    level = list(parts)
    while len(level) > 1:
        level = [task(function, level[first : first + width]) for first in range(0, len(level), width)]
    return level[0]
