"""Compare a study's conditions, and give each difference one verdict.

A difference is a finding only if it holds both with the shared thresholds and with each image's own, which
undo its exposure. The larger of the two p values tests that (an intersection-union test). Holm's method then
adjusts it for the number of rows: those on numbers of synapses among themselves, as they are the study's
question, and the others among all rows.

Nor is it a finding if a rival could explain it: crowding, in which presynaptic signal covers more of the
tissue and hides some true partners; bleed-through between the channels; or a difference in focus, in the
channels' alignment, in noise or in the size of the pixels.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from brainscale.design.comparison import compare
from brainscale.design.study_design import StudyDesign
from brainscale.stats.family_wise import holm
from brainscale.synapses.counting.measures import INTENSITIES, SIZES, MeasureKey, StudyMeasures

ALPHA = 0.05
FINDING, EXPOSURE, CHANCE, NOISE, UNTESTED = "finding", "exposure", "chance", "noise", "untested"
CROWDING, FOCUS, BLEED_THROUGH = "crowding", "focus", "bleed-through"
ALIGNMENT, UNEVEN_NOISE, PIXEL_SIZE = "alignment", "uneven noise", "pixel size"
UNCHECKED = "unchecked"
"""The verdict of every row of a result of 0.2, which allowed for neither local chance nor exposure."""
BACKGROUND, SATURATED_PUNCTA = "background", "saturated_puncta"
"""The confounders that are judged by the size of their change, and not by its p."""
# Both also follow the puncta themselves a little, so only a change beyond this ratio tells of exposure.
_EXPOSURE_FOLD = 1.5
# Missing a rival is worse than naming one needlessly, so its change is held to a lenient level.
_RIVAL_ALPHA = 0.2
COLUMNS = (
    *("measure", "condition", "reference", "fold", "low", "high", "p", "unit"),
    *("type", "region", "own_fold", "own_p", "adjusted_p", "verdict", "is_finding"),
)


class Rival(NamedTuple):
    """Another cause of a difference. Its `stand_ins` change as far as it could change each measure."""

    stand_ins: StudyMeasures
    either_way: tuple[str, ...] = ()
    """The measures that it could change as far in the other direction."""
    must_differ: bool = False
    """Whether it counts only where its stand-in differs between the conditions by more than chance."""
    least_part: float = 0
    """It counts only where it could give this part of a difference, in logarithms."""
    cases: Sequence[StudyMeasures] = ()
    """The measures themselves as it may have hidden them. A difference must hold in every case."""


def judge(
    design: StudyDesign,
    shared: StudyMeasures,
    own: StudyMeasures,
    rivals: Mapping[str, Rival],
    confounders: Mapping[MeasureKey, StudyMeasures],
    hidden_types: set[str],
    are_images_independent: bool,
) -> pd.DataFrame:
    """Return the table of the comparison, with `COLUMNS`.

    `shared` and `own` are the same measures under the two kinds of threshold. Those thresholds cannot free
    some measures of exposure, which are then no findings if any of their `confounders` differs too. Noise
    hides the puncta of the `hidden_types`. `rivals` are by their verdicts, of which the first that fits is
    given.
    """
    table, check = (_compared(design, measures) for measures in (shared, own))
    if not are_images_independent:
        table.loc[table["unit"] == "image", ["low", "high", "p"]] = np.nan
    table["own_fold"], table["own_p"] = check["fold"], check["p"].where(table["p"].notna())

    # A fold is NaN where neither side has synapses, and there is then no direction to agree on.
    agrees = (np.sign(table["fold"] - 1) == np.sign(table["own_fold"] - 1)) & table["own_p"].notna()
    agrees &= ~table["measure"].isin(INTENSITIES)  # A brighter punctum and a brighter image look alike.
    exposures = {key: values for measures in confounders.values() for key, values in measures.items()}
    if exposures and len(table):
        changes = _compared(design, exposures)
        # A background of zero gives no ratio, and so cannot show that the light was the same.
        is_large = ~changes["fold"].between(1 / _EXPOSURE_FOLD, _EXPOSURE_FOLD)
        goes_by_size = changes["measure"].isin((BACKGROUND, SATURATED_PUNCTA))
        differing = changes[np.where(goes_by_size, is_large, changes["p"] < ALPHA)]
        found = set(zip(_keys(differing), differing["condition"], differing["reference"], strict=True))
        is_clear = [
            not any((other, *sides) in found for other in confounders.get(key, ()))
            for key, *sides in zip(_keys(table), table["condition"], table["reference"], strict=True)
        ]
        agrees &= np.array(is_clear)
    both = np.where(agrees, np.maximum(table["p"], table["own_p"]), 1.0)
    to_explain = set(_keys(table[both < ALPHA]))
    explained = {
        verdict: (both < ALPHA) & _could_explain(design, rival, to_explain, table, check)
        for verdict, rival in rivals.items()
        if to_explain
    }
    for rows in explained.values():
        both[rows] = 1
    table["adjusted_p"] = _adjusted(table, np.where(table["p"].notna(), both, np.nan))

    differs = (_adjusted(table, table["p"].to_numpy()) < ALPHA) & table["fold"].notna()
    cases = {
        NOISE: table["type"].isin(hidden_types),
        UNTESTED: table["p"].isna(),
        FINDING: table["adjusted_p"] < ALPHA,
        **{verdict: differs & rows for verdict, rows in explained.items()},
        EXPOSURE: differs,
    }
    table["verdict"] = np.select(
        [case.to_numpy(bool) for case in cases.values()], list(cases), CHANCE
    ).astype(object)
    table["is_finding"] = table["verdict"] == FINDING
    return table[list(COLUMNS)]


def _could_explain(
    design: StudyDesign, rival: Rival, wanted: set[MeasureKey], *tables: pd.DataFrame
) -> np.ndarray:
    """Return whether each row's interval, in any of the `tables`, reaches a fold that the rival could give.

    Those folds lie between 1 and that of the row's stand-in. Only the `wanted` measures are judged.
    """

    def fold_and_p(measures: StudyMeasures) -> np.ndarray:
        keys = [*MeasureKey._fields, "condition", "reference"]
        if not (measures := {key: values for key, values in measures.items() if key in wanted}):
            return np.full((2, len(tables[0])), np.nan)
        changes = _compared(design, measures).drop_duplicates(keys)
        return tables[0][keys].merge(changes, "left", keys)[["fold", "p"]].to_numpy(float).T

    worst, p = fold_and_p(rival.stand_ins)
    if rival.must_differ:
        worst = np.where(p < _RIVAL_ALPHA, worst, 1)
    opposite = np.where(tables[0]["measure"].isin(rival.either_way), 1 / worst.clip(1e-30), worst)
    least, most = np.minimum(worst, opposite), np.maximum(worst, opposite)
    reaches = []
    for fold, low, high in (table[["fold", "low", "high"]].to_numpy(float).T for table in tables):
        part = fold**rival.least_part
        explains_loss = (high < 1) & (least <= np.minimum(high, part))
        reaches.append(explains_loss | ((low > 1) & (most >= np.maximum(low, part))))
    is_gain = tables[0]["fold"].to_numpy() > 1
    fails = [~(p < ALPHA) | ((fold > 1) != is_gain) for fold, p in map(fold_and_p, rival.cases)]
    return np.any([*reaches, *fails], axis=0)


def _compared(design: StudyDesign, measures: StudyMeasures) -> pd.DataFrame:
    """Run `compare`, and give each row the measure, type and region of its key."""
    table = compare(design, {str(number): values for number, values in enumerate(measures.values())})
    keys = np.array(list(measures), object)[table["measure"].to_numpy(int)]
    return table.assign(**dict(zip(MeasureKey._fields, keys.T, strict=True)))


def _keys(table: pd.DataFrame) -> list[MeasureKey]:
    return [MeasureKey(*row) for row in table[list(MeasureKey._fields)].to_numpy()]


def _adjusted(table: pd.DataFrame, p: np.ndarray) -> np.ndarray:
    """Adjust p for the number of rows. Intensities are never findings, so they count against no others."""
    is_intensity, is_size = (table["measure"].isin(names).to_numpy() for names in (INTENSITIES, SIZES))
    among_counts = holm(np.where(is_size | is_intensity, np.nan, p))
    return np.select(
        [is_intensity, is_size], [holm(p), holm(np.where(is_intensity, np.nan, p))], among_counts
    )
