"""`count_synapses`: count the synapses in every image of a study, and compare its conditions.

A pair is a postsynaptic punctum with presynaptic signal within reach, and the true synapses are the pairs
beyond those that chance makes, with those that a brighter neighbour hides. All the images share one threshold
for each channel, which is set without regard to their conditions.
"""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from brainscale.design.models import design_notes
from brainscale.design.options import DesignOptions
from brainscale.design.study_design import StudyDesign
from brainscale.errors import BrainscaleError, listing
from brainscale.readers.files import BadFile, Source
from brainscale.schema import declare
from brainscale.store import Checkpoints, Location
from brainscale.synapses.counting import exposure, verdicts
from brainscale.synapses.counting.dataset import ModelCalls, counts_dataset, split_sums
from brainscale.synapses.counting.dendrites import with_dendrites
from brainscale.synapses.counting.graph import SearchedStudy
from brainscale.synapses.counting.measures import (
    SIZES,
    TYPE_RATIO,
    MeasureKey,
    StudyMeasures,
    compared_measures,
    split_variables,
)
from brainscale.synapses.counting.optics import (
    measure_optics,
    offsets_left,
    refuse_coarse_pixels,
    refuse_misfits,
    shared_shifts,
    shift_notes,
    shifts_of,
    with_optics,
    with_own_shifts,
)
from brainscale.synapses.counting.reach import choose_reach
from brainscale.synapses.counting.regions import study_regions
from brainscale.synapses.counting.rivals import (
    alignment_rival,
    bleed_through_rival,
    crowding_rival,
    focus_rival,
    noise_rival,
    pixel_rival,
)
from brainscale.synapses.counting.synapse_types import ALL, SynapseType, for_model, roles_of, synapse_types
from brainscale.synapses.detection.blocks import detection_estimate
from brainscale.synapses.detection.candidates import no_density_notes
from brainscale.synapses.detection.channel_levels import ChannelLevels, estimate_levels
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.detection.detector import ChannelRoles
from brainscale.synapses.detection.pictures import PictureBox
from brainscale.synapses.detection.previews import plan_previews, preview_variables, sample_candidates
from brainscale.synapses.detection.threshold_tables import GivenThresholds, read_thresholds
from brainscale.synapses.detection.thresholds import Thresholds, match_smoothing
from brainscale.synapses.images import Optics, StudyImage, channel_indices, channels_of
from brainscale.synapses.options.detection import REACH_NM, SMOOTHING_NM, THRESHOLD_TENTHS, CountOptions
from brainscale.synapses.options.reading import ImageOptions
from brainscale.synapses.readers.damage import unreadable_images
from brainscale.synapses.readers.studies import ImageStudy, StudySource, read_study, with_channels_of
from brainscale.synapses.variables import COUNTS

# scikit-learn takes longer to import than a small study takes to count, so only a model brings it in.
if TYPE_CHECKING:
    from brainscale.synapses.classification.train import SynapseModel

KIND = "synapse counts"
# What the report's gallery says that a candidate was taken for.
SYNAPSE, UNPAIRED = "synapse", "no partner"
# Added to each saturated share of the tissue, so that shares which are all negligible do not differ.
_NEGLIGIBLE_SATURATION = 0.001
# The variables, by image and channel, that tell how the images were taken.
_IMAGING = ("brightness", "background", "saturated", "punctum_width", "bleed_through", "noise")
# The images are searched again once some were moved into register, up to so many times in all.
_MOST_SEARCHES = 3


@CountOptions.keywords
@DesignOptions.keywords
@ImageOptions.keywords
def count_synapses(
    images: StudySource,
    model: "SynapseModel | None" = None,
    *,
    mask: Source | ArrayLike | None = None,
    thresholds: GivenThresholds | None = None,
    thresholds_from: StudySource | None = None,
    controls: StudySource | None = None,
    checkpoints: Checkpoints | Location | None = None,
    pre: str | Sequence[str] = (),
    post: str | Sequence[str] = (),
    pair: str | Sequence[str] = (),
    dendrite_channel: str | None = None,
    one_region: bool = False,
    independent_images: bool = False,
    unmix: bool = True,
    align: bool = True,
    max_shift_nm: float = 1500,
    coarse_pixels: bool = False,
    skip_bad: bool = False,
    channels: str | Sequence[str] = (),
    voxel_nm: Sequence[float] | None = None,
    axes: str | None = None,
    series: str | None = None,
    condition_column: str | Sequence[str] = (),
    reference: str | Sequence[str] = (),
    specimen_column: str | None = None,
    batch_column: str | None = None,
    covariate_column: str | Sequence[str] = (),
    threshold: float | None = None,
    pre_threshold: float | None = None,
    post_threshold: float | None = None,
    reach_nm: float | None = None,
    smoothing_nm: float | None = None,
    separation_nm: float = 200,
    block: Sequence[int] | None = None,
    failed_channels: str | Sequence[str] = (),
    brightness: Literal["check", "match", "keep"] = "check",
    pictures: int | None = None,
    gallery: int = 200,
    seed: int = 0,
) -> xr.Dataset:
    """Count the true synapses in each image, type and region, and give the ratios between conditions.

    `images` is a sheet (a file or a DataFrame), a folder, one image or a volume. `mask` has a label above
    zero for each region, or is a file of Fiji's ROIs.
    Thresholds are set from all the images, or from those of `thresholds_from`, and are raised to
    clear the negative `controls`. `thresholds` gives them outright instead: as a mapping, a table or an
    earlier result.

    >>> import brainscale as bs
    >>> volume, planted = bs.simulate_volume((12, 48, 48))
    >>> result = bs.count_synapses(volume, pre="Synapsin", post="PSD95")
    >>> 0 < result["synapses"].item() <= result["post"].item()
    True
    """
    settings = CountOptions.of(locals())
    reading = ImageOptions.of(locals())
    study = read_study(images, reading, DesignOptions.of(locals()), mask, settings.skip_bad)
    return count_study(study, model, settings, reading, thresholds, thresholds_from, controls, checkpoints)


def count_study(
    study: ImageStudy,
    model: "SynapseModel | None",
    settings: CountOptions,
    reading: ImageOptions,
    thresholds: GivenThresholds | None,
    thresholds_from: StudySource | None,
    controls: StudySource | None,
    checkpoints: Checkpoints | Location | None,
) -> xr.Dataset:
    """Do the work of `count_synapses` on an open study. The command calls this, having opened it already."""
    if thresholds is not None and (thresholds_from is not None or controls is not None or settings.threshold):
        raise BrainscaleError(
            "--thresholds are used as they are. Leave out --threshold, --thresholds-from and --controls."
        )
    types, roles = channel_roles(study.images[0].volume, model, settings)
    refuse_coarse_pixels(study.images, settings)
    given = None
    if thresholds is not None:
        given, smoothing_nm, reach_nm = read_thresholds(thresholds, settings.smoothing_nm)
        lengths = {"smoothing_nm": smoothing_nm, "reach_nm": settings.reach_nm or reach_nm}
        settings = settings.model_copy(update=lengths)
    elif settings.pre_threshold is not None or settings.post_threshold is not None:
        # Grey levels have a meaning only at a known smoothing.
        settings = settings.model_copy(update={"smoothing_nm": settings.smoothing_nm or float(SMOOTHING_NM)})
    others = [
        [] if source is None else with_channels_of(study, read_study(source, reading), option)
        for source, option in ((thresholds_from, "--thresholds-from"), (controls, "--controls"))
    ]
    arrays = [
        array for image in (*study.images, *others[0], *others[1]) for array in (image.volume, image.mask)
    ]
    checkpoints = Checkpoints.of(checkpoints, settings, model, given, *map(len, others), *arrays)
    detection_estimate([image.volume for image in study.images], settings, study.images[0].near).enforce()
    try:
        return _count(study, types, roles, model, settings, given, others, checkpoints)
    except BadFile:
        # Damage behind a sound header shows only now. Find all of it, so that one run names every such file.
        if len(study.images) == 1 or not (unreadable := unreadable_images(study.images)):
            raise
    study = study.without(unreadable, settings.skip_bad)
    # The saved blocks are of other thresholds, and are numbered by the images that were there before.
    return _count(study, types, roles, model, settings, given, others, Checkpoints())


def _count(
    study: ImageStudy,
    types: Sequence[SynapseType],
    roles: ChannelRoles,
    model: "SynapseModel | None",
    settings: CountOptions,
    given: dict[str, float] | None,
    others: Sequence[Sequence[StudyImage]],
    checkpoints: Checkpoints,
) -> xr.Dataset:
    """Count and compare. `others` are the images to set thresholds from, and the negative controls."""
    images, first = study.images, study.images[0].volume
    names, design, has_dendrites = channels_of(first), study.design, bool(settings.dendrite_channel)
    if settings.dendrite_channel:
        (channel,) = channel_indices([settings.dendrite_channel], names, "--dendrite-channel")
        images = with_dendrites(images, channel, checkpoints)
    standard, controls = others[0] or images, others[1]
    matched, levels = match_smoothing(standard, roles, settings, checkpoints)
    measured = measure_optics(levels, roles, matched, checkpoints)
    images, standard, controls = (with_optics(each, measured.optics) for each in (images, standard, controls))
    if measured.optics.leaks:  # Leaked puncta were among those that set the levels.
        matched, levels = match_smoothing(standard, roles, settings, checkpoints, "unmixed")
    used = _choose_thresholds(first, levels, controls, given, roles, matched, checkpoints)
    conditions = list(study.sheet.get("condition", ()))
    previews = plan_previews(images, (roles.post, roles.pre), used.levels, matched, conditions)
    images, settings, searched, matches = _search_in_register(
        images, measured.optics, types, roles, used, matched, checkpoints, previews.boxes, conditions
    )
    by_image = searched.by_image
    exposure.refuse_mixed_depths(
        images, *(by_image[name][:, roles.used] for name in ("brightest", "background"))
    )
    refuse_misfits(images, by_image["misfits_nm"], roles, settings)
    regions = study_regions(images, searched.labels, settings.one_region)

    calls, is_synapse, model_notes = None, None, list[str]()
    if model:
        calls, is_synapse, model_notes = _model_calls(images, searched, model, settings, checkpoints)
    sample = sample_candidates(images, by_image["candidates"], previews, settings)
    own_levels = exposure.own_levels(by_image["brightness"]) if design.comparisons else None
    counts = searched.count(regions, own_levels, is_synapse, sample.rows)
    is_noisy = used.is_hidden | exposure.are_too_noisy(by_image["noise"], used.values, used.levels.floor)
    is_blank = np.column_stack([is_noisy[:, [*kind.pre, *kind.post]].any(axis=1) for kind in types])
    for sums, name in product((counts.shared, counts.own), ("true_synapses", "density", "false_share")):
        sums[name][is_blank] = np.nan
    names_taken: tuple[ArrayLike, str] = SYNAPSE, UNPAIRED
    if model and calls:
        names_taken = calls.labels[sample.rows], model.non_synapse or UNPAIRED
    sampled = counts.sampled["at"], counts.sampled["found_in"]
    taken_as = np.where(counts.sampled["is_paired"], *names_taken).astype(object)

    offsets = offsets_left(by_image["matches"], by_image["misfits_nm"], roles)
    result = counts_dataset(study, counts, types, regions.names, calls, has_dendrites).assign(
        used.variables()
        | declare(COUNTS, **{name: by_image[name] for name in _IMAGING})
        | declare(COUNTS, offset=offsets, moved=shifts_of(images))
        | preview_variables(images, previews, counts.pictures, sample, *sampled, taken_as)
    )
    own_split = split_sums(counts.own, has_dendrites)
    if model:  # The model saw only the shared candidates, so its classes change as their pairs do.
        change = per_tissue(own_split["density"], counts.unaided["density"][..., :-1])[:, 0, :, None]
        own_split["class_density"] = result["split_class_density"].values * np.nan_to_num(change, nan=1)
    uncovered, saturated = counts.own["uncovered"][..., :-1], by_image[verdicts.SATURATED_PUNCTA]
    pooled = offsets_left(matches, by_image["misfits_nm"], roles)
    table = _comparison(result, own_split, uncovered, saturated, pooled, design, types, bool(model), settings)
    notes = [
        *used.notes(),
        *measured.notes(names),
        *shift_notes(images, names),
        *_sheet_notes(study, table, settings),
        *design_notes(design),
        *counts.notes,
        *no_density_notes(images, result["inner_tissue"].values),
        *study.notes,
        *model_notes,
    ]
    return result.assign(
        declare(COUNTS, **{f"comparison_{name}": table[name].to_numpy() for name in table})
    ).assign_attrs(
        {name: value for name, value in first.attrs.items() if name in ("voxel_nm", "file_channels")},
        kind=KIND,
        options=settings.model_dump(mode="json"),
        pre=[names[channel] for channel in roles.pre],
        post=[names[channel] for channel in roles.post],
        threshold_tenths=used.tenths,
        unmixed=[
            [names[source], names[target], share] for (source, target), share in measured.optics.leaks.items()
        ],
        aligned=[[names[channel], *nm] for channel, nm in shared_shifts(images).items()],
        greatest_intensities=[float(column.max(initial=0)) for column in result["intensity"].values.T],
        reference=", ".join(factor.levels[0] for factor in design.factors if factor.levels),
        comparison_titles=[comparison.title for comparison in design.comparisons],
        covariates=[covariate.name for covariate in design.covariates],
        simulated=any(image.volume.attrs.get("simulated") for image in images),
        notes=list(dict.fromkeys(notes)),
        **({"model": model.name, "non_synapse": model.non_synapse} if model else {}),
    )


def _search_in_register(
    images: Sequence[StudyImage],
    optics: Optics,
    types: Sequence[SynapseType],
    roles: ChannelRoles,
    used: Thresholds,
    options: CountOptions,
    checkpoints: Checkpoints,
    boxes: Sequence[PictureBox],
    conditions: Sequence[str],
) -> tuple[Sequence[StudyImage], CountOptions, SearchedStudy, np.ndarray]:
    """Choose the reach and search the images, and do both again if some prove to have shifts of their own.

    `optics` are the study's. Returns the images with their own, the options with the reach, the search,
    and its `pooled_matches`.
    """
    for turn in range(_MOST_SEARCHES):
        settings, again = options, f"-moved{turn}" if turn else ""
        if options.reach_nm is None:
            own = {image.name: image.optics for image in images}
            tiles = [tile.with_optics(own.get(tile.image.name, optics)) for tile in used.levels.tiles]
            reach_nm = choose_reach(tiles, types, roles, used.values, options, checkpoints, f"reach{again}")
            settings = options.model_copy(update={"reach_nm": reach_nm})
        searched = SearchedStudy(images, types, roles, used, settings, checkpoints, boxes, f"puncta{again}")
        matches = searched.pooled_matches(conditions)
        moved = with_own_shifts(images, matches, roles, settings)
        if moved is None or turn == _MOST_SEARCHES - 1:
            break
        images = moved
    return images, settings, searched, matches


def _model_calls(
    images: Sequence[StudyImage],
    searched: SearchedStudy,
    model: "SynapseModel",
    settings: CountOptions,
    checkpoints: Checkpoints,
) -> tuple[ModelCalls, np.ndarray | None, list[str]]:
    """Classify the candidates. Returns the calls, which are synapses if the model can tell, and its notes."""
    from brainscale.synapses.detection.trained_model import overrule_pairing

    candidates = searched.candidates()
    positions = np.split(candidates["at"], np.cumsum(searched.by_image["candidates"])[:-1])
    is_synapse, labels, confidence, probability, notes = overrule_pairing(
        images, positions, candidates["is_paired"], model, settings, checkpoints
    )
    classes = [name for name in model.classes if name != model.non_synapse]
    calls = ModelCalls(classes, labels, confidence, probability if model.non_synapse else None)
    return calls, is_synapse if model.non_synapse else None, notes


def channel_roles(
    volume: xr.DataArray, model: "SynapseModel | None", settings: CountOptions
) -> tuple[list[SynapseType], ChannelRoles]:
    """Return the types of synapse to count, and the channels to search and to pair for them.

    A model that knows non-synapses can overrule the pairing, so unpaired candidates are then measured too.
    """
    channels = channels_of(volume)
    if settings.dendrite_channel:
        channel_indices([settings.dendrite_channel], channels, "--dendrite-channel")
    types = synapse_types(channels, settings, has_model=bool(model))
    if not model:
        return types, roles_of(types)
    from brainscale.synapses.detection import trained_model

    anchors = trained_model.anchor_channels(model, volume, settings)
    trained_model.refuse_failed(model, anchors, "Count without the model, or train one without it.")
    return for_model(types, anchors, channels, only_pairs=not model.non_synapse)


def _choose_thresholds(
    volume: xr.DataArray,
    levels: ChannelLevels,
    control_images: Sequence[StudyImage],
    given: dict[str, float] | None,
    roles: ChannelRoles,
    settings: CountOptions,
    checkpoints: Checkpoints,
) -> Thresholds:
    """Set the thresholds from the images' levels. Controls, a table and the options then override."""
    used = Thresholds.of(volume, levels, roles, settings.threshold or THRESHOLD_TENTHS)
    if control_images:
        used.raise_over_controls(estimate_levels(control_images, settings, checkpoints, "controls"))
    if given is not None:
        used.use_given(given)
    for side, value in ((roles.pre, settings.pre_threshold), (roles.post, settings.post_threshold)):
        if value is not None:
            for channel in side:
                used.set_given(channel, value)
    return used


def _comparison(
    result: xr.Dataset,
    own_split: dict[str, np.ndarray],
    uncovered: np.ndarray,
    saturated_puncta: np.ndarray,
    offsets: np.ndarray,
    design: StudyDesign,
    types: Sequence[SynapseType],
    has_model: bool,
    options: CountOptions,
) -> pd.DataFrame:
    """Return the table of the comparison.

    `own_split` is as counted with each image's own thresholds. So is `uncovered`, the (image, type, region)
    share of the decoys that have no partner. `saturated_puncta` is a share by (image, channel), and
    `offsets` are as `alignment_rival` takes them.
    """
    shared = compared_measures(split_variables(result), result, design.sample_of_row)
    channels = {kind.name: [*kind.pre, *kind.post] for kind in types}
    channels.setdefault(ALL, [channel for used in channels.values() for channel in used])

    by_channel = {name: result[name].values for name in ("saturated", "brightness", verdicts.BACKGROUND)}
    by_channel[verdicts.SATURATED_PUNCTA] = saturated_puncta
    tissue = result["inner_tissue"].values

    def exposures(variable: str, kind: str, offset: float) -> StudyMeasures:
        values = by_channel[variable].clip(0) + offset
        return {
            MeasureKey(variable, str(channel), ALL): (values[:, channel], tissue)
            for channel in channels[kind]
        }

    # No threshold undoes saturation, which widens puncta, nor what brightness does to a model's classes.
    saturation = {kind: exposures("saturated", kind, _NEGLIGIBLE_SATURATION) for kind in channels}
    confounders = {key: saturation[key.type] for key in shared if key.measure in SIZES}
    if has_model:
        brightness = exposures("brightness", ALL, 0)
        confounders |= {
            key: brightness
            for key in shared
            if key.measure.startswith("density_") or key.measure == TYPE_RATIO
        }
    # Where many puncta are saturated, an image's own thresholds do not undo its gain.
    for key in shared:
        confounders[key] = confounders.get(key, {}) | exposures(verdicts.SATURATED_PUNCTA, key.type, 0)
    # Where a group has hardly any puncta, only its background tells a loss from a dark image.
    is_dim = exposure.are_too_dim(result["brightness"].values)
    for key in shared:
        if is_dim[channels[key.type]].any():
            confounders[key] = confounders[key] | exposures(verdicts.BACKGROUND, key.type, 0)
    hidden = {kind for kind, used in channels.items() if result["is_hidden"].values[used].any()}
    own = compared_measures(own_split, result, design.sample_of_row)
    rivals = {
        verdicts.FOCUS: focus_rival(list(shared), types, result),
        verdicts.CROWDING: crowding_rival(uncovered, own_split, result, design.sample_of_row),
        # A shift also lessens the detail that partners share, so it is named before bleed-through.
        verdicts.ALIGNMENT: alignment_rival(
            list(shared), types, result, offsets, options.reach_nm or REACH_NM
        ),
        verdicts.BLEED_THROUGH: bleed_through_rival(own_split, types, result, design.sample_of_row),
        verdicts.UNEVEN_NOISE: noise_rival(list(shared), types, result),
        verdicts.PIXEL_SIZE: pixel_rival(list(shared), result),
    }
    return verdicts.judge(design, shared, own, rivals, confounders, hidden, options.independent_images)


def _sheet_notes(study: ImageStudy, table: pd.DataFrame, settings: CountOptions) -> list[str]:
    """Say what the sheet lacks."""
    spare = study.sheet.columns.difference(["file", "specimen", "batch", "mask"])
    if not study.design.factors and len(spare):
        return [
            f"Nothing was compared. If one of {listing(spare)} holds the conditions, give --condition-column."
        ]
    if (table["unit"] == "image").any() and not settings.independent_images:
        return [
            "The ratios have no interval or p, since the sheet does not say which images come from one "
            "animal or culture. Add a column 'animal'. If no two do, give --independent-images."
        ]
    return []
