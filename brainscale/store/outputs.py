"""Produce a store or a result folder: stage it, resume it, and never harm what is there."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from upath import UPath

from brainscale import __version__
from brainscale.errors import BrainscaleError, redact
from brainscale.store import commit
from brainscale.store.checkpoints import Checkpoints
from brainscale.store.lease import Lease
from brainscale.store.locations import (
    Location,
    content_identity,
    digest,
    existing,
    files_under,
    is_local,
    locate,
    remove_tree,
)
from brainscale.store.records import WORK_FOLDER, find_record, new_record, write_record


@dataclass(frozen=True)
class Recipe:
    """What decides a result. Work is resumed or reused only for an equal recipe."""

    options: Mapping[str, Any]
    inputs: Mapping[str, Sequence[Location]] = field(default_factory=dict)


@dataclass(frozen=True)
class Workspace:
    staged: UPath
    """The folder to write into. Its content becomes the output once the run has succeeded."""
    checkpoints: Checkpoints
    provenance: Mapping[str, Any]
    """The kind, options, inputs and versions of this run."""


def produce(
    output: Location,
    kind: str,
    write: Callable[[Workspace], object],
    *,
    recipe: Recipe | None = None,
    overwrite: bool = False,
    is_store: bool = False,
) -> UPath:
    """Call `write`, then put what it staged at `output`, with a completion record.

    A result folder may share its place with other files; a Zarr store (`is_store`) starts in a place
    of its own. With no recipe nothing is resumed.
    """
    target = locate(output)
    provenance = describe_run(target, kind, recipe)
    _refuse_unsuitable(target, is_store)
    work = target / WORK_FOLDER
    own_folders = work if target.exists() else target
    try:
        with Lease(work / "leases", target) as lease:
            recovered = commit.finish_commit(target)
            earlier = find_record(target)
            if not (recovered and earlier and earlier.get("identity") == provenance["identity"]):
                old = _replaceable_files(target, earlier, kind, overwrite)
                run = work / "runs" / provenance["identity"]
                _discard_other_runs(run)
                staged = run / "staged"
                if is_local(staged):
                    staged.mkdir(parents=True, exist_ok=True)
                write(Workspace(staged, Checkpoints(run / "units"), provenance))
                lease.confirm()
                _discard_partial_files(staged)
                new = commit.entries_of(staged)
                commit.refuse_collisions(target, new, old)
                write_record(staged, provenance | {"files": new})
                commit.commit(target, staged, new, old)
            remove_tree(work / "runs")
    finally:
        _remove_empty_folders(own_folders)
    return target


def describe_run(target: UPath, kind: str, recipe: Recipe | None) -> dict[str, Any]:
    """The provenance of a run. Its `identity` changes with the options, the input and the version."""
    if recipe is None:
        return new_record(kind, identity=uuid.uuid4().hex, options={}, inputs={})
    inputs = {
        name: [_describe_input(existing(location), target) for location in locations]
        for name, locations in recipe.inputs.items()
    }
    # Names count too: a file's name can decide what its content is called in the result.
    contents = {
        name: [(file["path"].rsplit("/")[-1], file["identity"]) for file in files]
        for name, files in inputs.items()
    }
    options = {name: redact(v) if isinstance(v, str) else v for name, v in recipe.options.items()}
    return new_record(
        kind, identity=digest([kind, __version__, options, contents]), options=options, inputs=inputs
    )


def _describe_input(source: UPath, target: UPath) -> dict[str, str]:
    if source == target:
        raise BrainscaleError(f"The output {target} is also an input. Choose another output.")
    record = find_record(source) if source.is_dir() else None
    if source.is_dir() and (source / "zarr.json").exists() and target.is_relative_to(source):
        raise BrainscaleError(f"The output {target} lies inside the input store. Choose another output.")
    identity = record.get("identity") if record else None
    return {"path": redact(str(source)), "identity": identity or content_identity(source, ignoring=target)}


def _refuse_unsuitable(target: UPath, is_store: bool) -> None:
    if target.is_file():
        raise BrainscaleError(f"The output {target} is a file. Name a folder instead.")
    if not target.exists() or find_record(target) or (target / WORK_FOLDER / "commit.json").exists():
        return
    if is_store and any(not name.startswith(f"{WORK_FOLDER}/") for name in files_under(target)):
        raise BrainscaleError(
            f"{target} holds other files, and a store needs a folder of its own. Nothing was changed. "
            f"Choose a new name, such as {target / 'new.zarr'}."
        )


def _replaceable_files(
    target: UPath, earlier: dict[str, Any] | None, kind: str, overwrite: bool
) -> list[str]:
    if earlier is None:
        return []
    if earlier["kind"] != kind or "files" not in earlier:
        raise BrainscaleError(
            f"{target} holds '{earlier['kind']}', which this '{kind}' output does not replace. "
            "Choose another output."
        )
    if not overwrite:
        raise BrainscaleError(
            f"{target} already holds a complete '{kind}' result. "
            "Add --overwrite to replace it, or choose another output."
        )
    return earlier["files"]


def _discard_other_runs(run: UPath) -> None:
    if run.parent.exists():
        for other in list(run.parent.iterdir()):
            if other.name != run.name:
                remove_tree(other)


def _discard_partial_files(staged: UPath) -> None:
    """What a killed writer left half-written."""
    for name in files_under(staged):
        if name.endswith(".partial"):
            (staged / name).unlink(missing_ok=True)


def _remove_empty_folders(top: UPath) -> None:
    """Object stores have no empty folders. Only `rmdir` is used, in case another run has just begun."""
    if is_local(top):
        for folder, _, _ in os.walk(top.path, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
