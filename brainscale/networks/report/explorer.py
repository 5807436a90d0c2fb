"""The data of the page's explorer of networks, which `page.js` draws. Workers make its pictures."""

import math
from itertools import chain
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Ontology
from brainscale.cluster import compute, shared
from brainscale.networks.report.pictures import brain_wide_pictures, drawn_places, slice_pictures
from brainscale.networks.report.wording import gene_status_words, verdict_meanings, verdict_words
from brainscale.networks.variables import is_mixture, is_shared, section_of_networks, slice_names, slice_noun
from brainscale.networks.verdicts import LEAST_STABILITY
from brainscale.report.chapter import Subject
from brainscale.report.charts import View
from brainscale.report.payload import Packed
from brainscale.report.pictures import Pictures, describe_sheet
from brainscale.report.planes import large_regions
from brainscale.report.viewer.scene import drawable_places
from brainscale.schema import place_noun

# The pictures of all networks have about this many cells together, which bounds the size of the page.
_MOST_CELLS = 12 * 10**6
# The slices are drawn by this many tasks at most, each of which reads a run of them.
_MOST_TASKS = 24
# However short of room the page is, a picture keeps this many cells across.
_LEAST_SIDE = 16


def explorer(
    subject: Subject, slice_networks: pd.DataFrame, brain_networks: pd.DataFrame, members: pd.DataFrame
) -> View:
    """The view in which a reader steps through slices, opens a network, or looks for a gene.

    The first two tables have a row for each network, and `members` lists their genes in that order.
    """
    result, noun = subject.result, slice_noun(subject.result)
    names = pd.Index([*slice_networks["network"], *brain_networks["network"]])
    side = np.clip(math.sqrt(_MOST_CELLS / len(names)), 72, 160)
    side = max(_LEAST_SIDE, int(side * math.sqrt(subject.room)))
    ontology = Ontology.of(result)
    slices, wide = _pictures(subject, side)
    data = {
        "slices": slices,
        "networks": [
            row
            for frame in (slice_networks, brain_networks)
            for row in frame.astype(object).where(frame.notna(), None).to_dict("records")
        ],
        "genes": result["gene"].values,
        # Network i has the entries starts[i] to starts[i + 1] of `member`, `weight` and `cosine`.
        # Weights and cosines are sent in thousandths.
        "starts": np.searchsorted(names.get_indexer(members["network"]), np.arange(len(names) + 1)).astype(
            np.uint32
        ),
        "member": result.get_index("gene").get_indexer(members["gene"]).astype(np.uint32),
        **{
            name: (1000 * members[name].to_numpy(float)).round().astype(np.int16)
            for name in ("weight", "cosine")
        },
        "statuses": gene_status_words(result),
        "meanings": {
            verdict_words(verdict): meaning for verdict, meaning in verdict_meanings(result).items()
        },
        "leastStability": LEAST_STABILITY,
        "regionNames": [
            "",
            *(
                f"{acronym}: {name}" if name and name != acronym else acronym
                for acronym, name in zip(ontology.acronyms, ontology.names, strict=True)
            ),
        ],
        "noun": place_noun(result.attrs),
        "sliceNoun": noun,
        "isMixture": is_mixture(result),
        "isShared": is_shared(result),
        "followers": subject.followers,
        "wide": wide,
    }
    caption = "A network is a map and the genes that follow it."
    if is_mixture(result):
        caption += (
            f" The map is its share of each {data['noun']}, and a gene's weight is its correlation with the "
            "map."
        )
    else:
        caption += (
            " A gene's weight is how much of the map it takes, and its cosine how closely it follows it."
        )
    caption += " Stability, from 0 to 1, is how alike it comes back from other random starts."
    return View(
        f"{noun.capitalize()} by {noun}" if len(slices) > 1 else "Networks", caption, "networks", data
    )


def _pictures(subject: Subject, side: int) -> tuple[list[Packed], Packed | None]:
    """The data of each slice that has networks, and that of the brain-wide networks if there are any."""
    result, source = subject.result, subject.stored
    if source is None:  # Places' names are slow to send, and label only the bars of those with no position.
        source = shared(
            result.drop_vars(["place_name"] if drawable_places(result).any() else [], errors="ignore")
        )
    used = np.flatnonzero(result["networks"].values)
    # A section that is drawn alone would get no title.
    runs = np.array_split(used, np.clip(len(used) // 2, 1, _MOST_TASKS))
    tasks = [dask.delayed(_run_data)(source, slice(int(run[0]), int(run[-1]) + 1), side) for run in runs]
    wide = dask.delayed(_brain_wide_data)(source, side) if result.sizes["brain_network"] else None
    by_run, of_wide = compute(tasks, wide, title="Drawing networks")
    return list(chain(*by_run)), of_wide


def _run_data(result: xr.Dataset, run: slice, side: int) -> list[Packed]:
    """The data of the slices of a run that have networks. Of a stored result, only their part is read."""
    rows = np.flatnonzero(np.isin(result["slice"].values, result["section"].values[run]))
    # The slices of a volume share one frame, so its places are needed whole.
    sections = slice(None) if result.attrs["layout"] == "grid" else run
    part = result.isel(network=rows, section=sections)
    ontology, tissue = Ontology.of(part), drawn_places(part)
    return [
        Packed.of(_slice_data(part, rows, ontology, tissue, int(index), side))
        for index in np.unique(section_of_networks(part))
    ]


def _slice_data(
    result: xr.Dataset, rows: np.ndarray, ontology: Ontology, tissue: np.ndarray, index: int, side: int
) -> dict[str, Any]:
    """One slice's pictures, the region in each of their cells, and what was left out of it.

    `rows` has the place of each of the result's networks on the page.
    """
    number = result["section"].values[index]
    sheet, pictures, ids = slice_pictures(result, tissue, index, side)
    depth = result["position"].values[tissue[:, index], index, 0][0]
    return {
        "number": number,
        "name": slice_names(result)[number],
        "depth": depth if result.attrs["position_unit"] == "mm" else None,
        "networks": rows[result["slice"].values == number].tolist(),
        "sheet": describe_sheet(sheet),
        "pictures": Pictures.of(pictures),
        "region": pd.Index([0, *ontology.ids]).get_indexer(ids).astype(np.int32),
        "large": np.unique(large_regions(ontology, ids), return_inverse=True)[1].astype(np.int32),
        "status": result["gene_status"].values[index],
        **{name: result[name].values[index] for name in ("voxels", "genes", "anatomy_mi")},
    }


def _brain_wide_data(result: xr.Dataset, side: int) -> Packed:
    """The pictures of the brain-wide networks."""
    # Each of them has parts in many slices, so a stored result's maps are read once, for all.
    result = result.assign(atoms=result["atoms"].compute())
    names = result["brain_network"].values.tolist()
    sheet, pictures = brain_wide_pictures(result, drawn_places(result), names, side)
    return Packed.of({"sheet": describe_sheet(sheet), "pictures": Pictures.of(pictures)})
