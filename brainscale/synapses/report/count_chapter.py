"""The report's chapter for `synapses count`: its findings, charts, tables and methods."""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.design.comparison import pooled
from brainscale.design.study_design import PER_UNIT
from brainscale.report.chapter import Chapter, Subject, counted, joined
from brainscale.report.charts import Block, Chart, Lines, Plate, Series, View, table
from brainscale.synapses.counting.dataset import pooled_false_share
from brainscale.synapses.counting.dendrites import BODY_NM, SPINE_NM
from brainscale.synapses.counting.measures import (
    INTENSITIES,
    PER_LENGTH,
    SIZES,
    TYPE_RATIO,
    class_names,
    compared_measures,
    sheet_of,
    split_variables,
)
from brainscale.synapses.counting.optics import shift_text
from brainscale.synapses.counting.pairing import APART_NM
from brainscale.synapses.counting.synapse_types import ALL
from brainscale.synapses.counting.upgrade import counts_chance_pairs
from brainscale.synapses.counting.verdicts import ALPHA
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.images import is_flat
from brainscale.synapses.options.detection import DECOY_NM
from brainscale.synapses.report import count_wording as wording
from brainscale.synapses.report import galleries
from brainscale.synapses.report.methods import (
    REFERENCES,
    detector_sentences,
    images_sentence,
    model_sentences,
    unit_text,
)

_CITED = REFERENCES | {
    "Bell and McCaffrey, 2002": "Bell RM, McCaffrey DF (2002). Bias reduction in standard errors for linear "
    "regression with multi-stage samples. Survey Methodology 28:169–181.",
    "Fieller, 1954": "Fieller EC (1954). Some problems in interval estimation. Journal of the Royal "
    "Statistical Society B 16:175–185.",
    "Holm, 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. Scandinavian "
    "Journal of Statistics 6:65–70.",
}
# The most comparisons, and the most densities, that the findings name. The tables have them all.
_MOST_FINDINGS = 6
# The title and the axis of each chart of how the images were taken that may have no values.
_OPTIONAL_CHARTS = {
    "brightness": ("bright puncta", "Over the study's"),
    "punctum_width": ("width of puncta", "σ in nm, once smoothed"),
    "bleed_through": ("bleed-through", "Share of a bright punctum"),
    "offset": ("distance from its best match", "nm"),
    "noise": ("noise", "Height that it reaches, in grey levels"),
}


def counts_chapter(subject: Subject) -> Chapter:
    result, sheet = subject.result, sheet_of(subject.result)
    conditions = sheet["condition"] if "condition" in sheet else pd.Series([""] * len(sheet))
    titles = [
        f"{file} ({name})" if name else file for file, name in zip(sheet["file"], conditions, strict=True)
    ]
    scope = counted(len(sheet), "image")
    if "specimen" in sheet:
        scope += f" of {counted(sheet['specimen'].nunique(), 'animal')}"
    blocks = [
        *_conditions_figure(result, sheet, conditions),
        *_comparison_table(result),
        *galleries.tissue(subject, titles),
        _images_table(result, sheet),
        *_exposure_charts(result, conditions),
        _thresholds_table(result),
        *galleries.gallery(result, sheet["file"].tolist()),
    ]
    return Chapter(
        subject,
        "Synapse counts",
        f"{_capital(wording.total_text(result))} in {scope}",
        _findings(result, conditions),
        blocks,
        sentences=_methods(subject, sheet),
        cited=_CITED,
    )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _findings(result: xr.Dataset, conditions: pd.Series) -> list[str]:
    """Return the sentences at the head of the chapter. `conditions` has each image's, or ""."""
    rows = wording.leading_rows(result, _MOST_FINDINGS)
    findings = wording.doubts(result)
    findings += [wording.comparison_sentence(result, row) for _, row in rows.iterrows()]
    if (more := result["comparison_is_finding"].sum().item() - rows["is_finding"].sum()) > 0:
        findings.append(f"The table of comparisons has {counted(more, 'more finding')}.")
    findings += _density_sentences(result, conditions)
    pairs = result["synapses"].values
    if np.isfinite(share := pooled_false_share(result["false_share"].values, pairs)):
        findings.append(
            f"Of the {pairs.sum():,} pairs that are listed and ringed, chance made about {share:.0%}. "
            "Densities leave those out, and add the synapses that a brighter neighbour hides."
        )
    if "class" in result.dims:
        totals = zip(result["class"].values, result["class_count"].values.sum(axis=0), strict=True)
        findings.append(f"Model-labelled: {joined(f'{count:,} {name}' for name, count in totals)}.")
    return list(filter(None, findings))


def _density_sentences(result: xr.Dataset, conditions: pd.Series) -> list[str]:
    """Give each density with the count and the tissue that it comes from, unless there are too many."""
    (codes, names), unit, sentences = pd.factorize(conditions), unit_text(result), []
    measures = compared_measures(split_variables(result), result, None)
    densities = {key: each for key, each in measures.items() if key.measure in ("density", PER_LENGTH)}
    if len(densities) * len(names) > 2 * _MOST_FINDINGS or len(densities) > _MOST_FINDINGS:
        return []
    for key, (values, amounts) in densities.items():
        per = "µm" if key.measure == PER_LENGTH else unit
        totals = np.bincount(codes, amounts * np.isfinite(values))
        texts = []
        for name, density, total in zip(names, pooled(values, amounts, codes), totals, strict=True):
            where = f" in “{name}”" if name else ""
            if np.isfinite(density):
                texts.append(f"{density:.3g} per {per}{where} ({density * total:,.0f} in {total:,.1f} {per})")
        if texts:
            inner = "" if key.measure == PER_LENGTH else ", in the tissue clear of the images' edges,"
            sentences.append(f"The {wording.measure_name(result, *key)}{inner} is {joined(texts)}.")
    return sentences


def _chart_by_image(title: str, y_label: str, values: np.ndarray, conditions: pd.Series) -> Lines:
    """Chart a value of each image, with a colour for each condition."""
    numbers = np.arange(1, len(values) + 1)
    series = []
    for name in conditions.unique():
        rows = (conditions == name).to_numpy()
        series.append(Series(name, values[rows], x=numbers[rows]))
    top = np.fmax.reduce(values, initial=0)
    y_range = (0, 1.06 * top or 1) if not (values < 0).any() else None
    return Lines(
        title, "Image, in the sheet's order", y_label, series, lines=False, x_scale="count", y_range=y_range
    )


def _conditions_figure(result: xr.Dataset, sheet: pd.DataFrame, conditions: pd.Series) -> list[Block]:
    """The conditions side by side, for one measure at a time, which `assets/conditions.js` draws."""
    if len(sheet) < 2:
        return []
    compared, unit = wording.comparison_table(result), unit_text(result)
    names = conditions.unique().tolist()
    if len(compared) and (compared["reference"] == PER_UNIT).all():
        names.sort(key=float)
    else:
        names.sort(key=lambda name: name != result.attrs["reference"])
    group = pd.Index(names).get_indexer(conditions)
    animals = sheet["specimen"] if "specimen" in sheet else sheet["file"]
    animal, animal_keys = pd.factorize(pd.MultiIndex.from_arrays([group, animals]))
    animal_group = np.array([key[0] for key in animal_keys])
    axes = {PER_LENGTH: "Per µm of dendrite", TYPE_RATIO: "Ratio"}
    axes |= dict.fromkeys(SIZES, unit) | dict.fromkeys(INTENSITIES, "Grey levels")

    split = split_variables(result)
    by_image, by_animal = (compared_measures(split, result, groups) for groups in (None, animal))
    rows_of = dict(iter(compared.groupby(["measure", "type", "region"], sort=False)))
    panels = []
    for key, (values, _) in by_image.items():
        means, rows = pooled(*by_animal[key], animal), rows_of.get(key, compared[:0])
        ratios = rows[["condition", "reference", "fold", "low", "high", "is_finding"]]
        panels.append(
            {
                "name": _capital(wording.measure_name(result, *key)),
                "axis": axes.get(key.measure, f"Per {unit}"),
                "images": values,
                "animals": means,
                "means": pooled(means, np.ones(len(means)), animal_group),
                "verdicts": rows["verdict"].map(wording.VERDICTS).tolist(),
                **{name: ratios[name].tolist() for name in ("condition", "reference")},
                **{name: ratios[name].to_numpy(float) for name in ("fold", "low", "high", "is_finding")},
            }
        )
    data = {
        "panels": panels,
        "conditions": names,
        "files": sheet["file"].tolist(),
        "animalOfImage": animal.tolist(),
        "conditionOfAnimal": animal_group.tolist(),
        "animals": [key[1] for key in animal_keys] if "specimen" in sheet else None,
    }
    marks = "A small dot is an image, a large one an animal," if "specimen" in sheet else "A dot is an image,"
    caption = f"{marks} and a bar the mean. Choose an image's dot to see its picture."
    if len(compared):
        caption += " Ratios have their 95% intervals, and are filled where they are findings."
    return [View("Conditions side by side" if len(compared) else "Each image", caption, "conditions", data)]


def _comparison_table(result: xr.Dataset) -> list[Block]:
    if not len(compared := wording.comparison_table(result)):
        return []
    keys = compared[["measure", "type", "region"]].to_numpy()
    figures = {"fold": "Ratio", "low": "95% from", "high": "95% to", "p": "p"}
    figures |= {"own_fold": "Own thresholds", "adjusted_p": "Adjusted p"}
    frame = pd.DataFrame(
        {
            "Measure": [_capital(wording.measure_name(result, *key)) for key in keys],
            "Condition": compared["condition"],
            "Against": compared["reference"],
            **{column: compared[name] for name, column in figures.items()},
            "Verdict": compared["verdict"].map(wording.VERDICTS),
        }
    )
    caption = "Ratios of means, which are 1 at chance."
    if not counts_chance_pairs(result):
        caption += (
            " 'Own thresholds' is the ratio once each image's brightness is undone. A finding holds both "
            f"ways: the larger p, adjusted for the number of rows, is under {ALPHA}. An intensity is never a "
            "finding, since a brighter image gives the same."
        )
    forms = dict.fromkeys(figures.values(), "number") | {"p": "p", "Adjusted p": "p"}
    return [table("Conditions compared", caption, frame, forms, failing=~compared["is_finding"].to_numpy())]


def _images_table(result: xr.Dataset, sheet: pd.DataFrame) -> Block:
    unit, split = unit_text(result), split_variables(result)
    image, kind, region = np.indices(split["synapses"].shape).reshape(3, -1)
    shown = [name for name in ("file", "condition", "specimen", "batch") if name in sheet]
    frame = (
        sheet[shown]
        .iloc[image]
        .rename(columns={"specimen": "animal"})
        .rename(columns=str.capitalize)
        .reset_index(drop=True)
    )
    for name, codes in (("type", kind), ("region", region)):
        if result.sizes[name] > 1:
            frame[name.capitalize()] = result[name].values[codes]
    counts = {"Pre puncta": "pre", "Post puncta": "post", "Pairs": "synapses", "True": "true_synapses"}
    columns = {column: split[name].ravel() for column, name in counts.items()}
    if result["false_share"].notnull().any():
        columns["% by chance"] = 100 * split["false_share"].ravel()
    for index, name in enumerate(class_names(result)):
        columns[f"Class {name}"] = split["class_count"][image, region, index]
    forms = dict.fromkeys(columns, "count")
    columns |= {
        f"Per {unit}": split["density"].ravel(),
        f"Inner {unit}": split["inner_tissue"][image, region],
    }
    if "dendrite_um" in split:
        columns["Dendrite, µm"] = split["dendrite_um"][image, region]
        columns["Per µm"] = per_tissue(columns["True"], columns["Dendrite, µm"])
    columns |= {f"Size, {unit}": split["size"].ravel(), "Intensity": split["intensity"].ravel()}
    if has_far_match := wording.far_matches(result).any():
        columns["Channels apart, nm"] = np.fmax.reduce(result["offset"].values, axis=1)[image]
        forms["Channels apart, nm"] = "count"
    forms = dict.fromkeys(columns, "number") | forms
    if result.sizes.get("picture"):
        forms["File"] = "key"
    caption = (
        "Puncta are bright spots of either stain, and a pair is a postsynaptic one with presynaptic signal "
        "beside it. The density is over the inner tissue, which is clear of the image's edges. Size and "
        "intensity are those of the postsynaptic side."
    )
    if not counts_chance_pairs(result):
        caption += (
            " 'True' is the pairs beyond chance, plus the synapses that a brighter neighbour hides. It can "
            "fall below zero where there are none."
        )
    if has_far_match:
        caption += " 'Channels apart' is how far the presynaptic stain lies from where it matches best."
    return table("Images", caption, frame.assign(**columns), forms)


def _exposure_charts(result: xr.Dataset, conditions: pd.Series) -> list[Block]:
    if len(conditions) < 2:
        return []
    charts: list[Chart] = []
    for name in (*result.attrs["post"], *result.attrs["pre"]):
        channel = result[[*_OPTIONAL_CHARTS, "background", "saturated"]].sel(channel=name)
        for variable, (title, unit) in _OPTIONAL_CHARTS.items():
            if channel[variable].notnull().any():
                charts.append(_chart_by_image(f"{name}: {title}", unit, channel[variable].values, conditions))
        charts.append(
            _chart_by_image(f"{name}: background", "Grey level", channel["background"].values, conditions)
        )
        charts.append(
            _chart_by_image(
                f"{name}: saturation", "% of the tissue", 100 * channel["saturated"].values, conditions
            )
        )
    caption = (
        "All images share their thresholds, so a brighter one has more pairs. So has a sharper one, and one "
        "with more bleed-through. The verdicts allow for differences between conditions. True partners "
        "look a little like bleed-through, so only its differences have a meaning."
    )
    return [Plate("Exposure and optics", caption, charts)]


def _thresholds_table(result: xr.Dataset) -> Block:
    names = {"channel": "Channel", "threshold": "Threshold", "threshold_origin": "Set by"}
    names |= {"noise_floor": "Noise floor", "bright_punctum": "A bright punctum"}
    frame = pd.DataFrame({column: result[name].values for name, column in names.items()}).dropna(
        subset="Threshold"
    )
    forms = dict.fromkeys(("Threshold", "Noise floor", "A bright punctum"), "number")
    return table("Thresholds", "Heights above the local background, in grey levels.", frame, forms)


def _methods(subject: Subject, sheet: pd.DataFrame) -> list[str]:
    result, options = subject.result, subject.options
    sentences = [images_sentence(result)]
    for source, target, share in result.attrs.get("unmixed", ()):
        sentences.append(
            f"Bleed-through was estimated from puncta without a partner, and {share:g} times {source} was "
            f"subtracted from {target}."
        )
    for channel, *shift_nm in result.attrs.get("aligned", ()):
        sentences.append(
            f"{channel} was moved by {shift_text(shift_nm)}, to the peak of its cross-correlation with the "
            "puncta of its partners."
        )
    if differs := np.count_nonzero(wording.have_own_shifts(result)):
        sentences.append(
            f"In {counted(differs, 'image')}, the presynaptic stain was moved by whole voxels to the peak of "
            "its cross-correlation with the postsynaptic puncta: in that image, or, if it showed none, in "
            "all such images of its condition."
        )
    sentences += detector_sentences(subject)
    if len(sheet) > 1:
        sentences.append(
            "The same thresholds served all the images, and were set without regard to their conditions."
        )
    if channel := options.get("dendrite_channel"):
        sentences.append(
            f"Puncta were counted within {SPINE_NM} nm of dendrites, which were traced in each image's "
            f"projection of {channel} by Otsu's threshold and measured along their skeleton. Cell bodies, "
            f"over {2 * BODY_NM / 1000:g} µm wide, were left out."
        )
    for kind in result["type"].values:
        pre, post = (wording.side_name(result, kind, side) for side in ("pre", "post"))
        of_type = "" if kind == ALL else f" of the type {kind}"
        sentences.append(
            f"A pair{of_type} was a punctum of {post} with {pre} above its threshold within "
            f"{options['reach_nm']:g} nm of its peak."
        )
    if result["false_share"].notnull().any():
        sentences.append(
            "Of N puncta, P were paired, and so was a share s of decoy points around them, at least "
            f"{DECOY_NM[0]} nm away. With s' as that share around the pairs, the number of true synapses was "
            "(P − sN) / (1 − s')."
        )
    if not counts_chance_pairs(result):
        apart = "" if is_flat(result) else f", allowing that no two synapses lie within {APART_NM} nm"
        sentences.append(
            "To include the puncta that the optics merge, each was weighted by one over the share of its "
            f"decoy points at which no brighter one would have hidden it{apart}."
        )
    sentences += model_sentences(subject)
    if result.attrs.get("non_synapse"):
        sentences.append(
            "Where the model was at least 75% sure that a punctum was a synapse, or was none, it overruled "
            "the pairing."
        )
    return sentences + _comparison_methods(result, sheet)


def _comparison_methods(result: xr.Dataset, sheet: pd.DataFrame) -> list[str]:
    compared = wording.comparison_table(result)
    if not len(compared):
        return []
    model = "Conditions were compared by the ratio of their means"
    if compared["reference"].str.contains(PER_UNIT).any():
        model += ", a trend as the ratio for each unit"
    if any(title.startswith("The interaction") for title in result.attrs.get("comparison_titles", ())):
        model += ", each factor averaged over the other and their interaction as a ratio of ratios"
    if "batch" in sheet and (compared["unit"] != "batch").any():
        model += ", within batches"
    if covariates := result.attrs.get("covariates"):
        model += f", adjusted for {joined(covariates)}"
    if compared["p"].isna().all():
        return [f"{model}, without a test."]
    sentences = [
        f"{model}, with the {joined(compared['unit'].unique())} as the unit and a cluster-robust variance "
        "(Bell and McCaffrey, 2002)."
    ]
    if not counts_chance_pairs(result):
        sentences.append(
            "Intervals hold the ratios that a t test does not reject (Fieller, 1954). Each test was repeated "
            "with thresholds in proportion to each image's own bright puncta. A difference was a finding if "
            f"the larger p, adjusted for the number of comparisons (Holm, 1979), was under {ALPHA}, and if "
            "its interval lay beyond the most that a change in crowding, focus, bleed-through, alignment, "
            "noise or pixel size could give."
        )
    return sentences
