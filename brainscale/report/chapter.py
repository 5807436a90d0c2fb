"""A chapter of a report, and the wording that all chapters share.

Each analysis's `report/` turns a `Subject` into a `Chapter`, which `page` renders.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from brainscale import __version__
from brainscale.errors import listing
from brainscale.report.charts import Block
from brainscale.report.payload import pack
from brainscale.schema import ALLEN_CREDIT, ALLEN_ENERGY, place_noun

_REFERENCES = {
    "Lein et al., 2007": "Lein ES, et al. (2007). Genome-wide atlas of gene expression in the adult mouse "
    "brain. Nature 445:168–176.",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a "
    "practical and powerful approach to multiple testing. Journal of the Royal Statistical Society B "
    "57:289–300.",
}
# The shape of the Allen Mouse Brain Atlas's grid of 0.2 mm voxels.
_ALLEN_GRID = [67, 41, 58]


@dataclass(frozen=True)
class Subject:
    """The result that a chapter is about, and its place among the report's chapters."""

    name: str
    """The step's name in a study."""
    result: xr.Dataset
    record: Mapping[str, Any] = field(default_factory=dict)
    """Its provenance; empty for a Dataset that no command wrote."""
    origin: int | None = None
    """The chapter of the result that this one was computed from."""
    followers: Sequence[int] = ()
    """The chapters of results that were computed from this one."""
    atlas: xr.Dataset | None = None
    """The atlas that it was computed from, if that is at hand. The viewer draws its genes."""
    room: float = 1.0
    """The share of their usual limits that its large parts may fill. It is less if the page is too large."""
    stored: Delayed | None = None
    """The result for tasks, if they can read it from its store. The graph then need not carry it."""

    @property
    def options(self) -> dict[str, Any]:
        return {**self.record.get("options", {}), **self.result.attrs.get("options", {})}


@dataclass(frozen=True)
class Chapter:
    """What a report says of one result: findings, then blocks (charts and tables), then methods."""

    subject: Subject
    title: str
    scope: str
    """What was analysed, in a line."""
    findings: Sequence[str] = ()
    blocks: Sequence[Block] = ()
    notes: Sequence[str] = ()
    """What this page alone leaves out. The kind's own notes are put before these."""
    left_out: Sequence[Block] = ()
    sentences: Sequence[str] = ()
    """The sentences of the methods. An empty one is skipped."""
    cited: Mapping[str, str] = field(default_factory=dict)
    """The full reference for each citation that the sentences may hold."""
    items: Sequence[str] = ()
    """What a link can open in this chapter; by default, the labels of its kind's `items`."""

    @property
    def is_simulated(self) -> bool:
        return bool(self.subject.result.attrs.get("simulated"))

    @property
    def credit(self) -> str:
        """The acknowledgement that the data's source asks for; empty if there is none."""
        attrs = self.subject.result.attrs
        return attrs.get("credit") or (ALLEN_CREDIT if is_allen_energy(attrs) else "")

    @property
    def experiments(self) -> list[tuple[str, int]]:
        """Genes with their Allen experiments. In other data, an experiment's number means something else."""
        result = self.subject.result
        is_allen = is_allen_energy(result.attrs) or result.attrs.get("grid_shape") == _ALLEN_GRID
        if not self.blocks or self.is_simulated or not is_allen or "experiment" not in result:
            return []
        pairs = zip(result["gene"].values.tolist(), result["experiment"].values.tolist(), strict=True)
        query = result.attrs.get("query", ""), result.attrs.get("query_experiment", 0)
        return [(gene, experiment) for gene, experiment in (*pairs, query) if experiment > 0]

    @property
    def names(self) -> list[tuple[str, str]]:
        """Regions' acronyms with their full names, by which tables and addresses also find them."""
        result = self.subject.result
        if not self.blocks or "structure_name" not in result:
            return []
        pairs = zip(result["structure_acronym"].values, result["structure_name"].values, strict=True)
        return [(str(acronym), str(name)) for acronym, name in pairs if name and name != acronym]

    @property
    def parents(self) -> list[tuple[str, str]]:
        """Regions' acronyms with their parents', so that a search for a region also finds its parts."""
        result = self.subject.result
        if not self.blocks or "structure_parent" not in result:
            return []
        acronyms = dict(
            zip(result["structure_id"].values, map(str, result["structure_acronym"].values), strict=True)
        )
        pairs = zip(acronyms.values(), result["structure_parent"].values, strict=True)
        return [(acronym, acronyms[parent]) for acronym, parent in pairs if parent in acronyms]

    @cached_property
    def payload(self) -> str:
        """The packed data from which the browser draws its blocks."""
        parts = {name: getattr(self, name) for name in ("blocks", "experiments", "items", "names", "parents")}
        return pack(parts | {"leftOut": self.left_out})

    @property
    def methods(self) -> str:
        """The paragraph of methods, ready for a paper."""
        version = self.subject.record.get("versions", {}).get("brainscale", __version__)
        closing = f"The analysis used brainscale {version}."
        return " ".join([*filter(None, self.sentences), closing]) if self.sentences else ""

    @property
    def references(self) -> list[str]:
        """The full reference of each work that the methods cite."""
        return sorted(
            text for citation, text in {**_REFERENCES, **self.cited}.items() if citation in self.methods
        )

    @property
    def date(self) -> str:
        return self.subject.record.get("created", "")[:10]

    @property
    def settings(self) -> dict[str, str]:
        """The inputs, options and versions of the run, as text.

        Inputs are given by file name alone, since a report is passed on to people who need not see the
        folders.
        """
        record = self.subject.record
        inputs = {
            name: ", ".join(file["path"].split("?")[0].rstrip("/").rsplit("/")[-1] for file in files)
            for name, files in record.get("inputs", {}).items()
        }
        versions = ", ".join(f"{name} {version}" for name, version in record.get("versions", {}).items())
        options = {name: _setting_text(value) for name, value in self.subject.options.items()}
        return {name: text for name, text in (inputs | options | {"versions": versions}).items() if text}


def _setting_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_setting_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else str(value)


def is_allen_energy(attrs: Mapping[Any, Any]) -> bool:
    """Whether these are the attributes of real expression energies from the Allen atlas."""
    return attrs.get("unit") == ALLEN_ENERGY and not attrs.get("simulated")


def counted(count: Any, noun: str, plural: str = "") -> str:
    """A number with its noun: "1 gene", "1,200 genes"."""
    return f"{int(count):,} {noun if count == 1 else plural or noun + 's'}"


def counted_genes(symbols: Iterable[str]) -> str:
    """How many genes the columns with these symbols hold: "5 genes", or "4 genes in 5 experiments"."""
    columns = list(symbols)
    genes = len(set(columns))
    return counted(genes, "gene") + (f" in {len(columns):,} experiments" if genes < len(columns) else "")


def counted_places(places: Any, sections: int, attrs: Mapping[Any, Any]) -> str:
    """How many places an atlas has, and in how many sections: "1,200 spots in 3 sections"."""
    text = counted(places, place_noun(attrs))
    if attrs["layout"] == "table":
        # What is stored as a section may be a library of dissociated cells.
        return text + (f" from {sections:,} sections or libraries" if sections > 1 else "")
    return f"{text} in {counted(sections, 'slice' if attrs['layout'] == 'grid' else 'section')}"


def span(counts: Any) -> str:
    """The range of some counts: "3 to 8", or "8" if all are equal."""
    least, most = min(counts), max(counts)
    return f"{least:,} to {most:,}" if least < most else f"{most:,}"


def joined(parts: Iterable[str]) -> str:
    """The parts as "a, b and c"."""
    *others, last = list(parts) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def normalization_clause(attrs: Mapping[Any, Any]) -> str:
    """How the values were normalized at import, as a clause that starts with a comma; empty if unknown."""
    scaled = f", scaled to 10,000 in each {place_noun(attrs)}"
    clauses = {"none": ", not normalized", "depth": scaled, "log": f"{scaled} and transformed by log(1 + x)"}
    return clauses.get(attrs.get("normalization", ""), "")


def data_sentence(attrs: Mapping[Any, Any]) -> str:
    """The sentence of the methods that says what was measured, and where."""
    unit = attrs.get("unit", "unknown").replace("_", " ")
    if is_allen_energy(attrs):
        what = "expression energies of the Allen Mouse Brain Atlas (Lein et al., 2007)"
    elif attrs.get("simulated"):
        what = "simulated expression values"
    elif unit == "counts":
        what = "counts"
    elif unit == "unknown":
        what = "expression values"
    else:
        what = f"expression values ({unit})"
    where = {"row": " in the rows of a table", "place": ""}.get(
        place_noun(attrs), f" in {place_noun(attrs)}s"
    )
    if "voxel_mm" in attrs:
        where = f" in voxels of {' × '.join(f'{size:.3g}' for size in attrs['voxel_mm'])} mm"
    # Most analyses normalize counts themselves, and their next sentence says how.
    how = "" if (unit, attrs.get("normalization")) == ("counts", "none") else normalization_clause(attrs)
    return f"The data were {what}{where}{how}."


def reason_notes(names: Iterable[Any], reasons: Iterable[str], noun: str) -> list[str]:
    """A note for each reason why things were left out, with the first few of their names."""
    groups = pd.Series(list(map(str, names)), dtype=object).groupby(pd.Series(list(reasons), dtype=object))
    return [
        f"Left out {counted(len(group), noun)}, {reason}: {listing(group, 5)}." for reason, group in groups
    ]
