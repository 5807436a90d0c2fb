"""The differences between conditions as descriptions of pictures, for the page and `figures` alike."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Tissue
from brainscale.differences.report import tables, wording
from brainscale.differences.variables import ALL, SIGNIFICANT, Topic
from brainscale.report.charts import Lines, Series
from brainscale.report.viewer.layers import ValueLayer
from brainscale.schema import place_noun

# A volcano plot names up to this many findings, if their names are this share of its height apart.
_MOST_NAMED, _NAME_HEIGHT = 6, 0.07
# Of the tests that fall into one cell of a grid with this many a side, one is drawn: it covers the others.
_VOLCANO_GRID = 120
# The series' styles: grey, vermilion and blue.
_NO_FINDING, _RAISED, _LOWERED = -1, 5, 0
_LEAST_P = 1e-300
_AXIS_LABELS = {
    Topic.GENE: "Normalized value per {noun}",
    Topic.PARTICULAR: "Region over the rest, relative",
    Topic.SET: "Level of the set, relative",
    Topic.SIZE: "Share of the tissue",
    Topic.SHARE: "Share of the region",
    Topic.MEASURE: "Value",
    Topic.SIGNED_MEASURE: "Value",
}


def axis_label(result: xr.Dataset, topic: str) -> str:
    """What the animals' values are, in a test of this topic."""
    return _AXIS_LABELS[Topic(topic)].format(noun=place_noun(result.attrs))


def sample_categories(result: xr.Dataset) -> tuple[list[str], np.ndarray, int | None]:
    """The conditions in their order, each sample's index among them, and which factor is a number, if any."""
    labels, levels = result["sample_condition"].values, result.attrs["levels"]
    categorical = [index for index, names in enumerate(levels) if names]
    ranks = np.array([[levels[index].index(row[index]) for index in categorical] for row in labels], int)
    _, first, category = np.unique(
        ranks.reshape(len(labels), -1), axis=0, return_index=True, return_inverse=True
    )
    numeric = next((index for index, names in enumerate(levels) if not names), None)
    return [", ".join(labels[sample, categorical]) for sample in first], category.ravel(), numeric


def volcano_charts(result: xr.Dataset, tests: np.ndarray) -> list[Lines]:
    """For each comparison, the effects against the p values of these tests' main family, such as genes."""
    families = [family for family in tables.families(result) if family != "particular"]
    # Measures are the point of a table, and come after the shares only because atlases have none.
    for family in sorted(families, key=lambda family: family == "shares"):
        chosen = np.intersect1d(tests, tables.tests_of(result, family))
        if len(chosen):
            comparison = result["scope_comparison"].values[result["test_scope"].values[chosen]]
            return [_volcano(result, family, chosen[comparison == one], one) for one in np.unique(comparison)]
    return []


def _volcano(result: xr.Dataset, family: str, tests: np.ndarray, comparison: int) -> Lines:
    tests, is_signed = tables.best_first(result, tests), family == "signed_measures"
    x = result["effect"].values[tests] / (1 if is_signed else np.log(2))
    y = -np.log10(np.maximum(result["p"].values[tests], _LEAST_P))
    is_finding = result["q"].values[tests] < SIGNIFICANT
    column, row = (np.rint(_VOLCANO_GRID * values / (np.ptp(values) or 1)) for values in (x, y))
    is_drawn = ~pd.DataFrame({"column": column, "row": row, "is_finding": is_finding}).duplicated().to_numpy()
    kinds = {
        "no finding": (~is_finding, _NO_FINDING),
        "lower": (is_finding & (x < 0), _LOWERED),
        "higher": (is_finding & (x >= 0), _RAISED),
    }
    series = [
        Series(f"{name} ({is_of.sum():,})", y[is_of & is_drawn], x=x[is_of & is_drawn], style=style)
        for name, (is_of, style) in kinds.items()
        if is_of.any()
    ]
    named: list[tuple[float, float, str]] = []
    leaders = tables.family_table(result, family, tests[is_finding][: 10 * _MOST_NAMED])
    for at, (_, test) in enumerate(leaders.iterrows()):
        if len(named) < _MOST_NAMED and all(
            abs(y[at] - other) > _NAME_HEIGHT * y.max() for _, other, _ in named
        ):
            named.append((x[at], y[at], wording.describe_test(test)))
    title = f"{result['comparison_title'].values[comparison]}: {wording.SUBJECTS[family]}"
    return Lines(
        title, "Difference" if is_signed else "log2 fold", "−log10 p", series, lines=False, named=named
    )


def change_layers(result: xr.Dataset) -> list[ValueLayer]:
    """For each gene, its fold in each region, on the section that the result keeps.

    The folds are those of the first comparison and the first group, which is usually all the places.
    """
    is_regional = (result["scope_topic"].values == Topic.GENE) & (result["scope_region"].values != ALL)
    if "drawn_region" not in result or not is_regional.any():
        return []
    comparison, group = (result[f"scope_{name}"].values for name in ("comparison", "group"))
    first = is_regional.argmax()
    is_regional &= (comparison == comparison[first]) & (group == group[first])
    tests = np.flatnonzero(is_regional[result["test_scope"].values])
    within = "" if group[first] == ALL else f" in {group[first]}"
    meaning = f"log2 fold by region{within}\n{result['comparison_title'].values[comparison[first]]}"

    def read(feature: int, tissue: Tissue) -> np.ndarray:
        chosen = tests[result["test_feature"].values[tests] == feature]
        regions = result["scope_region"].values[result["test_scope"].values[chosen]]
        folds = pd.Series(result["effect"].values[chosen] / np.log(2), regions).reindex(
            result["region"].values
        )
        return np.append(folds, np.nan)[tissue.pick(result["drawn_region"].values)]

    names = result["feature_name"].values
    return [
        ValueLayer(names[feature], partial(read, feature), meaning, is_signed=True)
        for feature in np.unique(result["test_feature"].values[tests])
    ]
