"""Read a store's chunks one after another, at the speed of their decompression."""

import json
import socket
from collections.abc import Iterator, Sequence

import numpy as np
from numcodecs import blosc
from upath import UPath

from brainscale.errors import BrainscaleError
from brainscale.store.records import ZARR_METADATA

_FETCHED_AT_ONCE = 16


class ChunkReader:
    """For an array that brainscale wrote. Zarr itself allocates and copies each chunk several times."""

    def __init__(self, array: UPath) -> None:
        self._array = array
        metadata = json.loads(self._fetch([ZARR_METADATA])[0])
        self.chunks: tuple[int, ...] = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        self._dtype = np.dtype(metadata["data_type"]).newbyteorder("<")

    def _fetch(self, keys: Sequence[str]) -> list[bytes]:
        paths = [f"{self._array.path}/{key}" for key in keys]
        ends = [None] * len(paths)
        found = self._array.fs.cat_ranges(paths, ends, ends, on_error="return")
        for path, content in zip(paths, found, strict=True):
            if isinstance(content, FileNotFoundError):
                raise BrainscaleError(
                    f"The store lacks its file {path}, as seen from {socket.gethostname()}. Copy or write "
                    "the store again, and on a cluster keep it where every worker can read it."
                )
            if isinstance(content, BaseException):
                raise content
        return found

    def read(self, indices: Sequence[tuple[int, ...]]) -> Iterator[np.ndarray]:
        """Each chunk in turn, at its full shape. One buffer serves them all, so copy what you keep."""
        buffer = np.empty(self.chunks, self._dtype)
        keys = ["/".join(["c", *map(str, index)]) for index in indices]
        for first in range(0, len(keys), _FETCHED_AT_ONCE):
            batch = keys[first : first + _FETCHED_AT_ONCE]
            for key, content in zip(batch, self._fetch(batch), strict=True):
                # Blosc's header holds the raw and the packed size. Its decoder trusts both.
                sizes = [int.from_bytes(content[at : at + 4], "little") for at in (4, 12)]
                try:
                    if sizes != [buffer.nbytes, len(content)]:
                        raise RuntimeError
                    blosc.decompress(content, buffer)
                except RuntimeError:
                    raise BrainscaleError(
                        f"The store's file {self._array / key} is damaged. Copy or write the store again."
                    ) from None
                yield buffer
