"""Paths and URLs, handled alike."""

import hashlib
import json
import os
import uuid
from typing import TypeAlias

from upath import UPath

from brainscale.errors import BrainscaleError, redact

Location: TypeAlias = str | os.PathLike[str] | UPath

_LARGEST_HASHED_BYTES = 64 * 2**20


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def locate(location: Location) -> UPath:
    """An absolute path that means the same on every worker."""
    try:
        path = location if isinstance(location, UPath) else UPath(location)
        if is_local(path):
            return UPath(os.path.realpath(os.path.expanduser(path.path)))
        if path.protocol in ("s3", "s3a", "gs", "gcs"):
            # Other processes write to the same bucket, so a cached listing would be wrong.
            path = UPath(str(path), **{**path.storage_options, "use_listings_cache": False})
        path.fs  # noqa: B018  Fails here, once, if the protocol's library is missing.
    except (ImportError, ValueError) as error:
        raise BrainscaleError(f"Cannot open {location}: {error}") from None
    return path


def existing(location: Location) -> UPath:
    """Like `locate`, for something that must be there."""
    path = locate(location)
    if not path.exists():
        raise BrainscaleError(f"{location} does not exist. Check the path.")
    return path


def write_whole(path: UPath, content: bytes) -> None:
    """Write a file that is never seen half-written. Object stores promise this themselves."""
    if not is_local(path):
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    partial.write_bytes(content)
    os.replace(partial.path, path.path)


def files_under(folder: UPath) -> dict[str, dict]:
    """What the file system knows of every file under `folder`, by its relative path."""
    found = folder.fs.find(folder.path, detail=True)
    prefix = folder.path.rstrip("/") + "/"
    return {name.removeprefix(prefix): info for name, info in found.items() if not name.endswith("/")}


def remove_tree(path: UPath) -> None:
    if path.exists():
        path.fs.rm(path.path, recursive=True)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def content_identity(path: UPath, ignoring: UPath | None = None) -> str:
    """Text that changes when the file or folder does: a hash of a small file, else of sizes and times."""
    if path.is_dir():
        files = {
            name: info
            for name, info in files_under(path).items()
            if ignoring is None or not (path / name).is_relative_to(ignoring)
        }
        if is_local(path):  # A link's own time says nothing about the file that it points to.
            files = {name: _stat(path / name) if info.get("islink") else info for name, info in files.items()}
        return "listing:" + digest({name: _stamp(info) for name, info in files.items()})
    info = path.fs.info(path.path)
    if info.get("size") is not None and info["size"] <= _LARGEST_HASHED_BYTES:
        return "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()
    return "listing:" + digest([redact(str(path)), _stamp(info)])


def _stat(link: UPath) -> dict:
    return link.fs.info(os.path.realpath(link.path)) if link.exists() else {}


def _stamp(info: dict) -> list[object]:
    version = next((info[key] for key in ("ETag", "etag", "mtime", "created") if key in info), None)
    return [info.get("size"), version]
