"""The figures that any atlas or result gives: its sections in colour, and a dot plot of genes by groups."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from brainscale import store
from brainscale.atlas import AtlasLike, Tissue, as_atlas, find_genes, match_genes, tissue_places
from brainscale.cluster import compute
from brainscale.errors import BrainscaleError, listing, suggest
from brainscale.report.drawing import draw_gene_dots
from brainscale.report.style import Figure, figure_and_axes, literal, origin_of
from brainscale.report.viewer import genes as gene_values
from brainscale.report.viewer.block import has_same_places
from brainscale.report.viewer.drawing import draw_scene
from brainscale.report.viewer.layers import GroupLayer, Layer, ValueLayer, anatomy_layers
from brainscale.report.viewer.scene import Scene, drawable_places, section_names
from brainscale.results.kinds import with_kind
from brainscale.schema import place_noun

# In inches: the most that the sections of a new figure take, the room for its key, and a dot plot's pitch.
_WIDTH, _HEIGHT, _KEY_WIDTH, _DOT_PITCH = 7.0, 6.0, 1.5, 0.2
# The space around a legend, in inches.
_KEY_MARGIN = 0.2


def section_figure(
    atlas_or_result: xr.Dataset | store.Location,
    colour: str,
    ax: Axes | None = None,
    *,
    sections: str | int | Sequence[str | int] | None = None,
    groups: str | Sequence[str] = (),
    atlas: AtlasLike | None = None,
) -> Figure:
    """Spots, cells or voxels at their positions, in the colours that the report's viewer gives them.

    `colour` is a gene, a column, "region", or what a result adds, such as "domain" or a network's name. A
    result needs its `atlas` for a gene. `sections` are names or numbers: by default all of them side by side,
    or a volume's fullest slice. If some `groups` are named, the others are grey.

    >>> import brainscale as bs
    >>> cells = bs.simulate_sections(animals=1, sections=2, genes=20)
    >>> bs.section_figure(cells, "region", groups=["L4", "L5"]).savefig("layers.pdf")
    """
    if not isinstance(colour, str):
        raise BrainscaleError("This needs an atlas or a result, and then one name to colour it by.")
    dataset, layers = _with_layers(atlas_or_result)
    where = drawable_places(dataset)
    if not where.any():
        raise BrainscaleError(
            "This has no spots, cells or voxels with positions, so there is nothing to draw."
        )
    scene = Scene.of(dataset, where & _chosen_sections(dataset, where, sections))
    source = dataset if "expression" in dataset else atlas
    layer = _named(layers, colour) or _gene_layer(source, scene, colour, layers)
    picked = [groups] if isinstance(groups, str) else list(map(str, groups))
    known = layer.groups if isinstance(layer, GroupLayer) else ()
    if unknown := [name for name in picked if name not in known]:
        raise BrainscaleError(f"'{layer.name}' has no group {listing(unknown)}.{suggest(unknown[0], known)}")
    aspect = scene.geometry.aspect
    width = min(_WIDTH, _HEIGHT * aspect)
    figure, axes = figure_and_axes(ax, (width + _KEY_WIDTH, max(3, width / aspect + 0.9)))
    draw_scene(axes, scene, layer, picked)
    if ax is None:
        _make_room_for_legend(figure, axes)
    title = layer.name
    if len(scene.sections) == 1 < where.shape[1]:
        title += f", {'slice' if scene.is_volume else 'section'} {scene.names[0]}"
    axes.set_title(literal(title + origin_of(dataset)), fontsize=10)
    return figure


def dot_figure(
    atlas: AtlasLike,
    genes: str | Sequence[str] | None = None,
    ax: Axes | None = None,
    *,
    by: str = "region",
    result: xr.Dataset | store.Location | None = None,
) -> Figure:
    """A dot plot of genes by regions: a dot's area is the share of places with the gene, its shade the mean.

    `by` may instead name a column, or groups of a `result` of this atlas, such as "domain". Without `genes`,
    it shows those that stand out most in each of the 40 largest groups. Counts are log-normalized.

    >>> import brainscale as bs
    >>> cells = bs.simulate_sections(places="cells", animals=1, sections=1, genes=20)
    >>> bs.dot_figure(cells, by="cell_type").savefig("types.svg")
    """
    atlas = as_atlas(atlas)
    dataset, layers = _with_layers(atlas if result is None else result)
    _require_same_places(atlas, dataset)
    offered = [layer for layer in layers if isinstance(layer, GroupLayer)]
    layer = _named(offered, by)
    if not isinstance(layer, GroupLayer):
        others = f"Give `by` one of: {listing([one.name for one in offered], 20)}." if offered else ""
        raise BrainscaleError(f"There are no groups called '{by}'. {others} Domains need their `result`.")
    where = tissue_places(dataset)
    expression, names = gene_values.shown_expression(atlas, where), atlas["gene"].values
    if genes is not None:
        found = find_genes(atlas, [genes] if isinstance(genes, str) else genes)
        columns = list(dict.fromkeys(column for columns in found.values() for column in columns))
        if not columns:
            raise BrainscaleError("Name at least one gene, or leave `genes` out to have them chosen.")
        expression, names = expression.select(genes=columns), names[columns]
    totals = gene_values.totals_on_workers(expression, layer.read(Tissue(dataset, where)), len(layer.groups))
    chart = gene_values.gene_dots(
        totals, layer.groups, names.tolist(), place_noun(atlas.attrs), choose=genes is None
    )
    if not chart.columns:
        raise BrainscaleError(f"No gene stands out by {layer.name}. Name the `genes` to draw.")
    size = _DOT_PITCH * len(chart.columns) + 2.6, max(3, _DOT_PITCH * len(chart.rows) + 1.4)
    figure, axes = figure_and_axes(ax, size)
    draw_gene_dots(axes, chart)
    axes.set_title(literal(f"Genes by {layer.name}{origin_of(atlas)}"), fontsize=10)
    return figure


def _make_room_for_legend(figure: Figure, axes: Axes) -> None:
    """Size a new figure for its legend, however many groups that has and however long their names are.

    The constrained layout would cut off a legend that stands beside axes of a fixed aspect.
    """
    if legend := axes.get_legend():
        key_width, key_height = np.array(legend.get_window_extent().size) / figure.dpi + _KEY_MARGIN
        width, height = figure.get_size_inches() - (_KEY_WIDTH, 0)
        figure.set_size_inches(width + key_width, max(height, key_height + 2 * _KEY_MARGIN))
        figure.set_layout_engine("compressed")


def _with_layers(given: xr.Dataset | store.Location) -> tuple[xr.Dataset, list[Layer]]:
    """An atlas or a result that carries its places, with every layer that needs no expression."""
    dataset, kind = with_kind(given)
    if "region_id" not in dataset:
        raise BrainscaleError(f"This result of '{kind.name}' has no places to draw. Give an atlas instead.")
    dataset = kind.loaded(dataset) if kind.stem else as_atlas(dataset)
    return dataset, [*kind.layers(dataset), *anatomy_layers(dataset)]


def _named(layers: Sequence[Layer], name: str) -> Layer | None:
    """The first layer with this name, or else with this name in another case."""
    alike = [layer for layer in layers if layer.name.casefold() == str(name).casefold()]
    return min(alike, key=lambda layer: layer.name != name, default=None)


def _gene_layer(source: AtlasLike | None, scene: Scene, name: str, layers: Sequence[Layer]) -> Layer:
    """The layer of a gene. If there is no such gene, the message names the `layers` that there are."""
    names = [layer.name for layer in layers]
    others = f" There is: {listing(names, 12)}." if names else ""
    if source is None:
        raise BrainscaleError(f"This result has no '{name}'.{others} For a gene, also give its `atlas`.")
    atlas = as_atlas(source)
    _require_same_places(atlas, scene.anatomy)
    columns = match_genes(atlas, [name])[name]
    if not columns:
        hint = suggest(name, [*names, *atlas["gene"].values]) or others
        raise BrainscaleError(f"There is no gene, column or group called '{name}'.{hint}")
    labels = atlas["gene"].values[columns].tolist()
    if len(columns) > 1:
        raise BrainscaleError(f"'{name}' was measured more than once. Choose one of {listing(labels)}.")
    expression = gene_values.shown_expression(atlas, scene.tissue.mask)
    (values,) = compute(gene_values.read_genes(expression, labels, 1), title="Reading the gene")
    return ValueLayer(labels[0], lambda _: values.column(0), gene_values.meaning_of(expression))


def _require_same_places(atlas: xr.Dataset, result: xr.Dataset) -> None:
    if not has_same_places(atlas, result):
        raise BrainscaleError(
            "The result does not have this atlas's places. Give the atlas that it came from."
        )


def _chosen_sections(
    dataset: xr.Dataset, where: np.ndarray, sections: str | int | Sequence[str | int] | None
) -> np.ndarray:
    """Which slices to draw, as a mask. A section is found by its name, or else by its number."""
    sizes = where.sum(axis=0)
    if sections is None:
        return np.arange(len(sizes)) == sizes.argmax() if dataset.attrs["layout"] == "grid" else sizes > 0
    names, numbers = section_names(dataset), dataset[dataset["present"].dims[1]].values
    filled = np.flatnonzero(sizes)
    index_of = {str(numbers[index]): index for index in filled} | {names[index]: index for index in filled}
    wanted = list(map(str, np.atleast_1d(np.asarray(sections, object))))
    if not wanted or not set(wanted) <= set(index_of):
        raise BrainscaleError(
            f"Give `sections` some of these: {listing([names[index] for index in filled], 70)}."
        )
    return np.isin(np.arange(len(sizes)), [index_of[name] for name in wanted])
