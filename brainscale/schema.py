"""The stored format: its version, how a variable is declared, and the variables of an atlas.

Each analysis declares its own variables in the same way. `docs/store-format.md` describes them all.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

FORMAT_VERSION = 3
RECORD_ATTRIBUTE = "brainscale"
"""The attribute of a Zarr store that holds its completion record."""

# Values of an atlas's `unit` attribute that analyses act on. Any other text is kept as given.
ALLEN_ENERGY = "allen_expression_energy"
COUNTS = "counts"
UNKNOWN_UNIT = "unknown"
# The values of an atlas's attribute `place_kind`. It has none if its source does not say what the places are.
CELL, SPOT, BIN, PARCEL, ANIMAL = "cell", "spot", "bin", "parcel", "animal"

REGIONS_FROM_COUNTS = "regions_from_counts"
"""An attribute of an atlas, and of its results: true if its regions are domains made from its own counts.

No place is then held out from the making of the regions, and no test of a gene between them is valid.
"""

ALLEN_CREDIT = (
    "Data: Allen Mouse Brain Atlas, © Allen Institute for Brain Science, mouse.brain-map.org, for research "
    "and other noncommercial use under the Institute's terms. Cite Lein et al. (2007), Genome-wide atlas of "
    "gene expression in the adult mouse brain, Nature 445:168-176, doi:10.1038/nature05453, and follow "
    "https://alleninstitute.org/legal/citation-policy/."
)

AXES = ("front_back", "top_bottom", "left_right")


class Variable(NamedTuple):
    """The dimensions of a stored array, and the text of its `description` attribute."""

    dims: tuple[str, ...]
    description: str


def declare(table: Mapping[str, Variable], /, **values: Any) -> dict[str, Any]:
    """Give each array its declared dimensions and description, ready for `xarray.Dataset`."""
    return {
        name: (table[name].dims, value, {"description": table[name].description})
        for name, value in values.items()
    }


ATLAS = {
    "expression": Variable(("voxel", "gene", "slice"), "Expression; NaN where not measured"),
    "symbol": Variable(("gene",), "Gene symbol; repeats where a gene has several experiments"),
    "entrez": Variable(("gene",), "Entrez gene id; 0 where unknown"),
    "experiment": Variable(("gene",), "Experiment id; 0 where unknown"),
    "region_id": Variable(("voxel", "slice"), "Id of the finest region; 0 where unlabelled"),
    "present": Variable(("voxel", "slice"), "False where a slice is padded to the longest one"),
    "position": Variable(("voxel", "slice", "axis"), "Centre of the place; NaN where unknown"),
    "place_name": Variable(("voxel", "slice"), "Name of the spot or row in its source"),
    "slice_name": Variable(("slice",), "Name of the section in its source"),
    "structure_id": Variable(("structure",), "Id of a region of the ontology"),
    "structure_acronym": Variable(("structure",), "Its acronym"),
    "structure_name": Variable(("structure",), "Its full name"),
    "structure_parent": Variable(("structure",), "Id of its parent; 0 for a root"),
}


def place_noun(attrs: Mapping[Any, Any]) -> str:
    """What one place is called in an atlas with these attributes."""
    by_layout = {"grid": "voxel", "spots": "spot", "table": "row"}.get(attrs.get("layout", ""), "place")
    return attrs.get("place_kind", by_layout)
