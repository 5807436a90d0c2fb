"""A folder of volumes, one for each gene or experiment, as an atlas.

Workers first check the files' headers, which settles the genes and the grid. The values are read later, as
the atlas is written or used.
"""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter
from upath import UPath

from brainscale.atlas import Ontology
from brainscale.cluster import compute, cut
from brainscale.errors import BrainscaleError, listing, redact
from brainscale.readers.annotation import labelled, require_known_ids
from brainscale.readers.blocks import PendingAtlas
from brainscale.readers.files import BadFile, Source, named_path
from brainscale.readers.genes.identification import GeneTable, choose_genes, genes_from_names
from brainscale.readers.options import ImportOptions
from brainscale.readers.volumes.archives import ENERGY
from brainscale.readers.volumes.orientation import Geometry
from brainscale.readers.volumes.stack import READ_AT_ONCE, file_reader, stacked_atlas
from brainscale.readers.volumes.volume import SUFFIXES, read_brain_volume, split_suffix
from brainscale.schema import ALLEN_ENERGY, UNKNOWN_UNIT
from brainscale.store import Checkpoints, locate, side_by_side

SKIP_BAD_HINT = "Add --skip-bad to import the other files and list those left out."

# One check is quick, so a task makes many.
_FILES_PER_TASK = 256
# About so many files are opened to find the grid. The others are held against it when their values are read.
_FILES_SAMPLED = 7
_PROBLEMS_SHOWN = 10


class _FileCheck(NamedTuple):
    """What the check of one file showed. With no geometry, the file is bad or was not opened."""

    problem: str = ""
    geometry: Geometry | None = None
    experiment: int = 0
    is_allen_energy: bool = False
    is_oriented: bool = True


# Turns checks into JSON and back, for checkpoints.
_FILE_CHECKS = TypeAdapter(list[_FileCheck])


def read_folder(
    source: Source,
    options: ImportOptions,
    annotation: Source | None = None,
    ontology: Ontology | None = None,
    gene_table: GeneTable | None = None,
    wanted: Sequence[str] | None = None,
    checkpoints: Checkpoints | None = None,
) -> PendingAtlas:
    """List and check the volumes, leaving their values to be read when they are needed."""
    regions = None if annotation is None else read_brain_volume(annotation, axes=options.axes)
    region_id = None if regions is None else labelled(regions)
    require_known_ids(np.zeros(1, np.int64) if region_id is None else region_id, ontology, "given")
    files = volume_files(named_path(source), annotation)
    checks = _check_files(files, options, checkpoints or Checkpoints())

    seen = {file: check.geometry for file, check in zip(files, checks, strict=True) if check.geometry}
    fitting = {
        file: found for file, found in seen.items() if regions and found.shape == regions.geometry.shape
    }
    geometry, whose = _usual_geometry(fitting or seen)
    if regions is not None and geometry is not None:
        geometry.require(regions.geometry, f"The annotation {annotation}", whose)
        geometry = geometry if geometry.spacing_mm else regions.geometry
    problems = _problems(files, checks, geometry, whose)
    if geometry is None or (problems and not options.skip_bad):
        raise _refusal(list(problems.values()), len(files))

    kept = [(file, check) for file, check in zip(files, checks, strict=True) if file not in problems]
    stems = [_stem(file) for file, _ in kept]
    is_energy = [check.is_allen_energy for _, check in kept]
    genes = genes_from_names(stems, [check.experiment for _, check in kept], is_energy)
    notes: list[str] = []
    if gene_table is not None:
        genes, notes = gene_table.complete(stems, genes)
    elif unnamed := [gene.symbol for gene in genes if gene.symbol.isdigit()]:
        notes.append(f"These files have no gene symbol in their name: {listing(unnamed)}. Add --gene-table.")
    chosen, unmatched = choose_genes(genes, wanted, str(source))
    notes += unmatched
    if not all(check.is_oriented for _, check in kept):
        notes.append("The headers declare no orientation, so PIR was assumed. If that is wrong, use --axes.")
    if geometry.spacing_mm is None:
        notes.append("The headers declare no voxel size, so 1 mm was assumed.")
    return stacked_atlas(
        [genes[place] for place in chosen],
        file_reader([kept[place][0] for place in chosen], geometry, whose, options.axes),
        geometry,
        region_id,
        ontology,
        options.unit or (ALLEN_ENERGY if all(is_energy) else UNKNOWN_UNIT),
        notes=notes,
        **({"axes": options.axes} if options.axes else {}),
        left_out={redact(str(file)): problem for file, problem in problems.items()},
    )


def volume_files(source: UPath, annotation: Source | None) -> list[UPath]:
    """The volumes in a folder, and the Allen grids that were unzipped into folders there."""
    if source.is_file():
        return [source]
    files = []
    beside = named_path(annotation) if annotation is not None else None
    for entry in source.fs.ls(source.path, detail=True):
        name = entry["name"].rstrip("/").rsplit("/")[-1]
        if name.startswith(".") or (
            beside and name == beside.name and locate(beside.parent) == locate(source)
        ):
            continue
        if entry["type"] != "directory" and split_suffix(name)[1]:
            files.append(source / name)
        elif (entry["type"] != "file") and (source / name / ENERGY).exists():
            files.append(source / name / ENERGY)
    if not files:
        raise BrainscaleError(
            f"{source} holds no volumes: no file there ends in {', '.join(SUFFIXES)}. Nor is it one "
            "instrument's output. For several samples, give a sheet with a column 'path'."
        )
    # A zip beside its own unzipped copy is one experiment.
    zipped = {_stem(file) for file in files if file.name.lower().endswith(".zip")}
    files = [file for file in files if not (file.name == ENERGY and _stem(file) in zipped)]
    return sorted(files, key=lambda file: (_stem(file), file.name))


def _stem(file: UPath) -> str:
    """The part of a volume's path that names its gene. For an unzipped Allen grid, that is its folder."""
    name = file.parent.name if file.name.lower() == ENERGY else split_suffix(file.name)[0]
    return unicodedata.normalize("NFC", name)


def _check_files(files: list[UPath], options: ImportOptions, checkpoints: Checkpoints) -> list[_FileCheck]:
    """A check for each file. Only Allen's files and a sample of the others are opened.

    With `--skip-bad` all are read in full, since bad files must be known before the store is laid out.
    """
    step = max(1, len(files) // _FILES_SAMPLED)
    opened = [
        file
        for place, file in enumerate(files)
        if options.skip_bad or place % step == 0 or file.name.lower().endswith((".zip", ENERGY))
    ]
    tasks = [
        checkpoints.task(
            f"check-{run.start}", partial(_check_batch, opened[run], options.axes, not options.skip_bad)
        )
        for run in cut(len(opened), _FILES_PER_TASK)
    ]
    found = (
        check
        for result in compute(*tasks, title="Checking files")
        for check in _FILE_CHECKS.validate_json(str(result["checks"]))
    )
    checks = dict(zip(opened, found, strict=True))
    return [checks.get(file, _FileCheck()) for file in files]


def _check_batch(files: Sequence[UPath], axes: str | None, peek: bool) -> dict[str, str]:
    """Check some files on a worker. With `peek`, the values in zips are not unpacked."""

    def check(file: UPath) -> _FileCheck:
        try:
            volume = read_brain_volume(file, axes=axes, expression=True, peek=peek)
            if not peek:
                volume.expression()
        except BadFile as error:
            return _FileCheck(str(error))
        return _FileCheck(
            "", volume.geometry, volume.experiment or 0, volume.is_allen_energy, volume.is_oriented
        )

    checks = list(side_by_side(check, files, files[0], READ_AT_ONCE))
    return {"checks": _FILE_CHECKS.dump_json(checks).decode()}


def _usual_geometry(seen: dict[UPath, Geometry]) -> tuple[Geometry | None, str]:
    """The grid that most files have, and the name of one of them."""
    counts = Counter(seen.values())
    file = max(seen, key=lambda file: counts[seen[file]], default=None)
    return (None, "") if file is None else (seen[file], file.name)


def _problems(
    files: list[UPath], checks: list[_FileCheck], geometry: Geometry | None, whose: str
) -> dict[UPath, str]:
    """Why each bad file cannot be used: it is broken, is on another grid, or repeats an experiment."""
    problems: dict[UPath, str] = {}
    first_with: dict[int, UPath] = {}
    for file, check in zip(files, checks, strict=True):
        try:
            if check.problem:
                raise BadFile(check.problem)
            if geometry and check.geometry:
                geometry.require(check.geometry, file, whose)
            if check.experiment and (first := first_with.setdefault(check.experiment, file)) != file:
                raise BadFile(
                    f"{file} is experiment {check.experiment}, as {first.name} is. Remove one copy."
                )
        except BadFile as error:
            problems[file] = str(error)
    return problems


def _refusal(problems: list[str], files: int) -> BrainscaleError:
    """The error that lists the first problems, and advises `--skip-bad` if some files are sound."""
    lines = problems[:_PROBLEMS_SHOWN]
    if len(problems) > len(lines):
        lines.append(f"... and {len(problems) - len(lines):,} more files.")
    if len(problems) < files:
        lines.append(SKIP_BAD_HINT)
    return BrainscaleError("\n".join(lines))
