"""One writer at a time for an output, on any file system."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import Self

import psutil
from upath import UPath

from brainscale.errors import BrainscaleError
from brainscale.store.locations import files_under, is_local, write_whole

RENEW_SECONDS = 10
EXPIRY_SECONDS = 120


class Lease:
    """Numbered lease files: only one contender can create the next number, and the highest holds.

    A lease lapses when its process has ended or, seen from another host, when it is not renewed.
    """

    def __init__(self, folder: UPath, output: UPath) -> None:
        self._folder = folder
        self._output = output
        self._number = 0
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        latest = self._latest()
        if latest and _is_live(self._folder / str(latest)):
            raise self._busy()
        self._number = latest + 1
        if is_local(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with self._file.open("xb") as file:
                file.write(_holder())
        except FileExistsError:
            raise self._busy() from None
        self._renewer.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._released.set()
        self._renewer.join()
        # A failure here must not hide the run's own error; the lease lapses by itself.
        with suppress(Exception):
            for number in range(1, self._number + 1):
                (self._folder / str(number)).unlink(missing_ok=True)

    def confirm(self) -> None:
        """Stop if another run took over while this one was suspended."""
        if self._latest() != self._number:
            raise self._busy()

    @property
    def _file(self) -> UPath:
        return self._folder / str(self._number)

    def _latest(self) -> int:
        return max((int(name) for name in files_under(self._folder) if name.isdigit()), default=0)

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # The run's own writes report an outage.
                write_whole(self._file, _holder())

    def _busy(self) -> BrainscaleError:
        return BrainscaleError(
            f"Another run is writing to {self._output}. Wait for it, or choose another output. "
            f"If it was killed on another machine, its hold lapses within {EXPIRY_SECONDS} seconds."
        )


def _holder() -> bytes:
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "renewed": time.time()}
    return json.dumps(holder).encode()


def _is_live(file: UPath) -> bool:
    try:
        holder = json.loads(file.read_bytes())
    except FileNotFoundError:
        return False
    except ValueError:  # Created, and not yet written.
        return time.time() - file.stat().st_mtime < RENEW_SECONDS
    if holder["host"] == socket.gethostname():
        try:
            if psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE:
                return False
        except psutil.NoSuchProcess:
            return False
    return time.time() - holder["renewed"] < EXPIRY_SECONDS
