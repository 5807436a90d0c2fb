"""Batches: many small, independent items in one task.

A task costs the client and the scheduler about a millisecond, which is a twentieth of the work on a small
image. And in a bucket, a task that holds many files can wait for all of them at once.
"""

import pickle
import uuid
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import cloudpickle
import dask
import numpy as np
from dask.delayed import Delayed


def cut(length: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` items that cover `length` items.

    >>> cut(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]


def compact_indices(indices: np.ndarray) -> np.ndarray | range:
    """The indices as a range if they are consecutive, since that takes no room in a graph.

    >>> compact_indices(np.array([2, 3, 4])), compact_indices(np.array([2, 4, 3]))
    (range(2, 5), array([2, 4, 3]))
    """
    is_consecutive = len(indices) and (np.diff(indices) == 1).all()
    return range(indices[0], indices[-1] + 1) if is_consecutive else indices


def even_batches(sizes: Sequence[int], count: int) -> list[slice]:
    """Split items of these sizes into at most `count` consecutive batches of about equal work.

    >>> even_batches([4, 1, 1, 2], 2)
    [slice(0, 1, None), slice(1, 4, None)]
    """
    ends = np.cumsum(sizes, dtype=float)
    if not len(ends):
        return []
    batch_of_item = (ends - np.divide(sizes, 2)) * count // ends[-1]
    cuts = [0, *(np.flatnonzero(np.diff(batch_of_item)) + 1).tolist(), len(ends)]
    return [slice(first, stop) for first, stop in pairwise(cuts)]


def batch_task(name: str, function: Callable[..., Any], *inputs: Any) -> Delayed:
    """A task that calls `function` with the results of other tasks, its `inputs`."""
    return dask.delayed(_Sealed(function))(*inputs, dask_key_name=f"{name}-{uuid.uuid4().hex}")


class _Sealed:
    """A function that travels as plain bytes.

    The scheduler would otherwise unpack and pack again every item that is bound to it.
    """

    def __init__(self, function: Callable[..., Any] | bytes) -> None:
        self.function = function

    def __call__(self, *inputs: Any) -> Any:
        return (pickle.loads(self.function) if isinstance(self.function, bytes) else self.function)(*inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sealed, (
            self.function if isinstance(self.function, bytes) else cloudpickle.dumps(self.function),
        )
