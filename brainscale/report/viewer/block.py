"""The viewer as blocks of a chapter: a scene and its layers, packed for `assets/viewer.js`.

A place takes four bytes for its position, and one for each layer. Layers are added in order for as long as
the page has room, and the caption says what was left out. Workers read, shade and compress them, so the
client only picks the drawn places from what it holds.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from brainscale.atlas import Counts, Tissue
from brainscale.cluster import compute
from brainscale.errors import listing
from brainscale.report import colours
from brainscale.report.chapter import Subject, counted
from brainscale.report.charts import Block, Plate, View
from brainscale.report.payload import Packed
from brainscale.report.pictures import SHADES
from brainscale.report.viewer import genes
from brainscale.report.viewer.layers import REGION, ColourScale, GroupLayer, Layer, anatomy_layers
from brainscale.report.viewer.scene import Scene, SceneGeometry, drawable_places
from brainscale.schema import place_noun

# With more places than this, panning would no longer be smooth.
MOST_PLACES = 600_000
# The bytes of the page that a chapter's own layers may take, and its genes. With the positions, that makes
# 20 MB at most.
_LAYER_BYTES, _GENE_BYTES = 9_300_000, 7_300_000
# The most genes that are read for a viewer, and the most places × genes. Counts are mostly zeros, and so
# cost a fraction of the time and room that other values do.
_MOST_GENES, _MOST_COUNTS, _MOST_VALUES = 300, 16_000_000, 4_000_000
# Positions are sent as whole numbers up to this one: steps of 0.3 µm across a slide of 20 mm.
_POSITION_STEPS = 2**16 - 1
# A task packs about this many places × layers, in a tenth of a second. A chapter's own layers are packed in
# rounds of several tasks, until the room is used up.
_VALUES_PER_TASK, _TASKS_PER_ROUND = 2**21, 8

_Described = dict[str, Any]
"""What the browser gets of a layer or a scene."""


def viewer_blocks(
    subject: Subject,
    layers: Sequence[Layer] = (),
    featured: Sequence[str] = (),
    *,
    where: np.ndarray | None = None,
    anatomy: xr.Dataset | None = None,
    dot_plot: bool = True,
    opening: str = "",
) -> list[Block]:
    """The viewer of a chapter and, if it holds genes, their dot plot. There is none without positions.

    It offers the chapter's own `layers`, then the regions and columns, and then genes, of which the
    `featured` ones come first. It opens on the first layer, or on the one named `opening`. `where` is a
    `(voxel, slice)` mask that narrows the tissue. `anatomy` has the places, if those are not the result's.
    """
    anatomy = subject.result if anatomy is None else anatomy
    drawable = drawable_places(anatomy)
    if where is not None and drawable.any():
        drawable = drawable & where
    if not drawable.any():
        return []
    scene = Scene.of(anatomy, drawable, max(1, int(MOST_PLACES * subject.room)))
    # A chapter may bring the regions as it used them.
    has_regions = any(layer.name == REGION for layer in layers)
    offered = [*layers, *(one for one in anatomy_layers(anatomy) if not (has_regions and one.name == REGION))]
    packed = _pack_layers(offered, scene.tissue, _LAYER_BYTES * subject.room)
    noun, plates = place_noun(anatomy.attrs), []
    sentences = [_places_sentence(scene, noun)]
    if left_out := [layer.name for layer in offered[len(packed) :]]:
        sentences.append(f"The page has no room for {listing(left_out, 4)}.")

    geometry = dask.delayed(partial(_describe_geometry, scene.geometry))()
    atlas = subject.atlas
    if atlas is not None and has_same_places(atlas, anatomy):
        groups = offered[0] if dot_plot and offered and isinstance(offered[0], GroupLayer) else None
        tasks = _gene_tasks(atlas, scene.tissue, featured, groups, subject.room)
        placed, (chosen, batches, totals) = compute(geometry, tasks, title="Drawing genes")
        names = atlas["gene"].values[chosen].tolist()
        of_genes = [{"name": name} | shaded for name, shaded in zip(names, chain(*batches), strict=True)]
        held = _within(of_genes, _GENE_BYTES * subject.room)
        packed += held
        sentences.append(_genes_sentence(len(held), atlas.sizes["gene"], is_featured=len(featured) > 0))
        if groups:
            plates = _dot_plate(groups, totals, names, noun)
    else:
        (placed,) = compute(geometry, title="Drawing")
        sentences.append("It holds no genes, since it was made without the atlas.")
    if not packed:
        return []
    first = next((at for at, layer in enumerate(packed) if layer["name"] == opening), 0)
    data = _describe_scene(scene, placed)
    data |= {"noun": noun, "opening": first, "layers": _with_distinct_names(packed)}
    return [View("The tissue", " ".join(sentences), "viewer", data), *plates]


def has_same_places(atlas: xr.Dataset, result: xr.Dataset) -> bool:
    """Whether a result's places are the atlas's, so that its genes can be drawn on them."""
    if "position" not in result:
        return False
    ours, theirs = atlas["position"].values, result["position"].values
    return ours is theirs or np.array_equal(ours, theirs, equal_nan=True)


def _places_sentence(scene: Scene, noun: str) -> str:
    if len(scene.tissue) == scene.total:
        return f"All {counted(scene.total, noun)} are drawn at their positions."
    how = "evenly spaced in each slice" if scene.is_volume else "chosen at random"
    return (
        f"To keep the page small and quick, {len(scene.tissue):,} of the {counted(scene.total, noun)} are "
        f"drawn, {how}. The key counts those."
    )


def _genes_sentence(held: int, total: int, is_featured: bool) -> str:
    if held == total:
        return f"The page holds all {counted(total, 'gene')}."
    first = ", with this chapter's leading genes first" if is_featured else ""
    return f"The page holds {held:,} of the {total:,} genes{first}. They are listed under the picture."


def _dot_plate(layer: GroupLayer, totals: np.ndarray, names: Sequence[str], noun: str) -> list[Block]:
    """The dot plot of the genes that were read, by the groups of a layer. One group alone has none."""
    filled = np.count_nonzero(totals[2].max(axis=1))
    if filled < 2:
        return []
    chart = genes.gene_dots(totals, layer.groups, names, noun, choose=True)
    some = f" These are the {len(chart.rows)} largest of {filled:,}." if len(chart.rows) < filled else ""
    caption = (
        f"For each {layer.name}, the leading genes that are highest there, out of {len(names):,}. "
        f"This describes the {noun}s that are drawn above, and is no test.{some}"
    )
    return [Plate(f"Genes by {layer.name}", caption, [chart])] if len(chart.columns) else []


def _describe_geometry(geometry: SceneGeometry) -> _Described:
    """The positions and the sections' frames, as the browser needs them."""
    # Voxels lie on whole steps, so that their rectangles meet exactly.
    step = np.array(geometry.voxel or np.full(2, geometry.sizes.max() / _POSITION_STEPS or 1))
    across, down = np.rint(geometry.points / step).astype(np.uint16).T
    frames = {
        "from": geometry.starts[:-1],
        "to": geometry.starts[1:],
        "corner": geometry.corners.tolist(),
        "size": geometry.sizes.tolist(),
        "offset": geometry.offsets.tolist(),
    }
    return {
        "across": Packed.of(across),
        "down": Packed.of(down),
        "step": step,
        "reach": geometry.reach,
        "gap": geometry.gap,
        "sections": [dict(zip(frames, frame, strict=True)) for frame in zip(*frames.values(), strict=True)],
    }


def _describe_scene(scene: Scene, placed: _Described) -> _Described:
    """Add names and colours to what `_describe_geometry` gave."""
    ramps = {"amount": colours.AMOUNT, "change": colours.CHANGE}
    return placed | {
        "unit": scene.unit,
        "isVolume": scene.is_volume,
        "sections": [
            {"name": name, "condition": condition} | frame
            for name, condition, frame in zip(scene.names, scene.conditions, placed["sections"], strict=True)
        ],
        "ramps": {name: colours.ramp(stops, SHADES) for name, stops in ramps.items()},
        "noGroup": colours.NO_GROUP,
    }


def _batches(layers: int, tissue: Tissue) -> list[range]:
    """The indices of the layers that each task packs."""
    size = max(1, _VALUES_PER_TASK // len(tissue))
    return [range(layers)[first : first + size] for first in range(0, layers, size)]


def _within(layers: list[_Described], room: float) -> list[_Described]:
    """The first layers, up to the one that fills `room` bytes of the page."""
    return layers[: np.searchsorted(np.cumsum([len(layer["codes"].text) for layer in layers]), room) + 1]


def _pack_layers(layers: Sequence[Layer], tissue: Tissue, room: float) -> list[_Described]:
    """The first layers, as far as they fit into `room` bytes of the page."""
    batches, packed = _batches(len(layers), tissue), list[_Described]()
    while batches and sum(len(layer["codes"].text) for layer in packed) < room:
        this_round, batches = batches[:_TASKS_PER_ROUND], batches[_TASKS_PER_ROUND:]
        tasks = [
            dask.delayed(partial(_describe_layers, [_with_values(layers[at], tissue) for at in batch]))()
            for batch in this_round
        ]
        packed += chain(*compute(*tasks, title="Drawing"))
    return _within(packed, room)


def _with_values(layer: Layer, tissue: Tissue) -> tuple[_Described, np.ndarray, ColourScale | None]:
    """A layer as plain data for a task: its words, its values or groups, and the scale of values."""
    words: _Described = {"name": layer.name, "family": layer.family}
    if isinstance(layer, GroupLayer):
        words |= {"groups": layer.groups, "colours": layer.colours, "notes": layer.notes}
        return words, _group_codes(layer, tissue), None
    return words | {"meaning": layer.meaning}, layer.read(tissue), layer.scale


def _group_codes(layer: GroupLayer, tissue: Tissue) -> np.ndarray:
    """Each place's group, from 1; 0 for none."""
    return (layer.read(tissue).astype(np.int32) + 1).astype(np.min_scalar_type(len(layer.groups)))


def _describe_layers(layers: Sequence[tuple[_Described, np.ndarray, ColourScale | None]]) -> list[_Described]:
    return [
        words | (_shaded(values, scale) if scale else {"codes": Packed.of(values)})
        for words, values, scale in layers
    ]


def _shaded(values: np.ndarray, scale: ColourScale) -> _Described:
    """A code for each place, which is its shade from 1, or 0 for no value; and the ends of the scale."""
    low, high = scale.limits_for(values)
    shades = np.rint((values.clip(low, high) - low) * ((SHADES - 1) / (high - low))) + 1
    if low == 0:
        shades[(shades == 1) & (values > 0)] = 2  # The first shade is kept for none at all.
    return {
        "codes": Packed.of(np.fmax(shades, 0).astype(np.uint8)),
        "low": low,
        "high": high,
        "isClipped": bool((np.abs(values) > high).any()),
    }


def _gene_tasks(
    atlas: xr.Dataset, tissue: Tissue, featured: Sequence[str], groups: GroupLayer | None, room: float
) -> tuple[Delayed, list[Delayed], Delayed | None]:
    """Tasks for the indices of the genes that are drawn, their layers in batches, and their dot plot."""
    expression = genes.shown_expression(atlas, tissue.mask)
    most = _MOST_COUNTS if isinstance(expression, Counts) else _MOST_VALUES
    count = min(max(1, int(room * min(most / len(tissue), _MOST_GENES))), atlas.sizes["gene"])
    values, meaning = genes.read_genes(expression, featured, count), genes.meaning_of(expression)
    layers = [dask.delayed(_describe_genes)(values, batch, meaning) for batch in _batches(count, tissue)]
    if groups is None:
        return values.genes, layers, None
    totals = dask.delayed(_gene_totals)(values, _group_codes(groups, tissue), len(groups.groups))
    return values.genes, layers, totals


def _describe_genes(values: genes.GeneValues, columns: range, meaning: str) -> list[_Described]:
    words = {"family": genes.GENES, "meaning": meaning}
    return [words | _shaded(values.column(index), ColourScale()) for index in columns]


def _gene_totals(values: genes.GeneValues, codes: np.ndarray, groups: int) -> np.ndarray:
    return genes.group_totals(values.matrix, codes.astype(np.int32) - 1, groups)


def _with_distinct_names(layers: list[_Described]) -> list[_Described]:
    """The address tells layers by their names, and a user's column may be called "domain" or like a gene."""
    taken = set()
    for layer in layers:
        while layer["name"] in taken:
            layer["name"] += f" ({layer['family'].lower()})"
        taken.add(layer["name"])
    return layers
