"""What is said of a result of `differences`: its findings, its notes and its methods."""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.design.study_design import PER_UNIT
from brainscale.differences.pseudobulk.gene_model import FEWEST_TO_NORMALIZE
from brainscale.differences.report import tables
from brainscale.differences.variables import ALL, FAMILIES, SIGNIFICANT, Topic
from brainscale.errors import listing
from brainscale.report.chapter import counted, joined
from brainscale.schema import place_noun

REFERENCES = {
    "Lund et al., 2012": "Lund SP, Nettleton D, McCarthy DJ, Smyth GK (2012). Detecting differential "
    "expression in RNA-sequence data using quasi-likelihood with shrunken dispersion estimates. Statistical "
    "Applications in Genetics and Molecular Biology 11(5).",
    "Smyth, 2004": "Smyth GK (2004). Linear models and empirical Bayes methods for assessing differential "
    "expression in microarray experiments. Statistical Applications in Genetics and Molecular Biology 3(1).",
}
SUBJECTS = {
    "genes": "genes",
    "particular": "changes particular to a region",
    "sets": "gene sets and networks",
    "shares": "shares relative to the others",
    "measures": "measures",
    "signed_measures": "measures with negative values",
}
"""What each family's tests are of."""

# The most findings in the terminal's table, and the most that one sentence names.
_PRINTED = 12
_NAMED = 3
# A smaller panel may well have been chosen for the genes that change.
_SMALL_PANEL = 50


def study_sentence(result: xr.Dataset) -> str:
    """Such as "8 animals: 4 WT and 4 KO"."""
    animals = pd.Series(result["sample_animal"].values)
    total = counted(animals.nunique(), "animal")
    if not result.attrs["animals_are_named"]:
        total = f"{counted(len(animals), 'row')}, each taken as one animal"
    if not all(result.attrs["levels"]):
        return f"{total}, by {joined(result['factor'].values)}"
    conditions = [" × ".join(row) for row in result["sample_condition"].values]
    sizes = animals.groupby(conditions, sort=False).nunique()
    return f"{total}: {joined(f'{size} {name}' for name, size in sizes.items())}"


def describe_test(row: pd.Series | dict) -> str:
    """Such as "Gad1 in CA1 (Astrocyte)", for a row of a family's table."""
    feature = next((row[name] for name in ("gene", "gene_set", "measure") if name in row), None)
    if feature is None:
        if row["group"] == ALL:
            return f"the size of {row['region']}"
        return str(row["group"]) if row["region"] == ALL else f"{row['group']} in {row['region']}"
    region = "" if row["region"] == ALL else f" in {row['region']}"
    group = "" if row["group"] == ALL else f" ({row['group']})"
    return f"{feature}{region}{group}"


def findings(result: xr.Dataset) -> list[str]:
    """A sentence for each comparison and family that has tests."""
    sentences = []
    comparison_of_test = result["scope_comparison"].values[result["test_scope"].values]
    for comparison, title in enumerate(result["comparison_title"].values):
        for family in tables.families(result):
            tests = tables.tests_of(result, family)
            tests = tests[comparison_of_test[tests] == comparison]
            found = tables.best_first(result, tests[result["q"].values[tests] < SIGNIFICANT])
            among = f"among {counted(len(tests), 'test')} of {SUBJECTS[family]}"
            if len(found):
                leaders = tables.family_table(result, family, found[:_NAMED])
                named = joined(f"{describe_test(row)} {effect_text(row)}" for _, row in leaders.iterrows())
                verb = ", led by" if len(found) > _NAMED else ":"
                sentences.append(f"{title}: {counted(len(found), 'finding')} {among}{verb} {named}.")
            elif len(tests) and family != "particular":
                sentences.append(f"{title}: no finding {among}. {_sensitivity(result, family, comparison)}")
    return sentences or ["Nothing could be tested."]


def effect_text(row: pd.Series) -> str:
    """A test's fold, as "×1.5", or its difference."""
    size = f"×{row['fold']:.3g}" if "fold" in row else f"{row['difference']:+.3g}"
    return f"{size} {PER_UNIT}" if PER_UNIT in row["reference"] else size


def _sensitivity(result: xr.Dataset, family: str, comparison: int) -> str:
    """A sentence on how large a change the median test would have needed to be the only finding."""
    is_chosen = np.isin(result["scope_topic"].values, FAMILIES[family]) & (result["scope_tested"].values > 0)
    is_chosen &= result["scope_comparison"].values == comparison
    effect = np.median(
        np.repeat(result["scope_detectable"].values[is_chosen], result["scope_tested"].values[is_chosen])
    )
    needed = "To show reliably as the only change among them, a typical one would have needed"
    if family == "signed_measures":
        return f"{needed} a difference of about {effect:.2g}."
    fold = "over 100" if effect > np.log(100) else f"about {np.exp(effect):.3g}"
    return f"{needed} a fold of {fold}."


def summary(result: xr.Dataset) -> tuple[str, pd.DataFrame | None]:
    """For the terminal: the findings in words, and the best of them as a table."""
    headline = " ".join([f"Compared {study_sentence(result)}.", *findings(result)])
    families = [family for family in tables.families(result) if family != "particular"]
    rows = []
    for family in families:
        tests = tables.tests_of(result, family)
        found = tables.best_first(result, tests[result["q"].values[tests] < SIGNIFICANT])
        for _, row in tables.family_table(result, family, found[: _PRINTED // len(families)]).iterrows():
            interval = f"{row['low']:.3g} to {row['high']:.3g}"
            rows.append((describe_test(row), row["condition"], effect_text(row), interval, f"{row['q']:.2g}"))
    return headline, pd.DataFrame(
        rows, columns=["finding", "condition", "change", "95% interval", "q"]
    ) if rows else None


def notes(result: xr.Dataset) -> list[str]:
    """The stored notes, then what could not be tested at all, and where animals were left out."""
    scopes = tables.scope_table(result)
    scopes = scopes[
        scopes["topic"].isin([Topic.GENE, Topic.SIZE, Topic.SHARE, Topic.MEASURE, Topic.SIGNED_MEASURE])
    ]
    scopes = scopes.assign(name=list(map(_scope_name, scopes["topic"], scopes["region"], scopes["group"])))
    said = [*result.attrs.get("notes", ()), *_joined_notes(result), *_scale_notes(result)]
    untested = scopes[(scopes["tested"] == 0) & (scopes["not_tested"] > 0)]
    if len(untested):
        names = listing(dict.fromkeys(untested["name"]), 4)
        said.append(
            f"Not tested: {names}. For the first, {untested['why_not'].iloc[0]}. The table of what was "
            "tested has every reason."
        )
    thinned = scopes[(scopes["tested"] > 0) & (scopes["animals_left_out"] != "")]
    if len(thinned):
        lack = "no value" if result.attrs["values"] == "table" else f"too few {place_noun(result.attrs)}s"
        said.append(
            f"Some animals have {lack} or no partner, and were left out, for "
            f"{listing(dict.fromkeys(thinned['name']), 4)}. The table of what was tested names them."
        )
    return said


def _joined_notes(result: xr.Dataset) -> list[str]:
    if not (names := result.attrs.get("joined_domains")):
        return []
    return [
        "A domain that is nearly confined to one condition cannot be compared, so it was joined with what "
        f"takes its place in the other, and genes were tested in {listing(names)}."
    ]


def _scale_notes(result: xr.Dataset) -> list[str]:
    """What a gene's fold is a fold of, where a reader could take it for something else."""
    genes, said = result.attrs.get("genes"), []
    if result.attrs["values"] == "amounts":
        said.append(
            "The values are not counts, so the folds are of the values as they are. If they are logarithms, "
            "those are not folds of expression: import the counts instead."
        )
    if genes is not None and genes < FEWEST_TO_NORMALIZE:
        said.append(
            f"A panel of {counted(genes, 'gene')} cannot be normalized, so it was compared per "
            f"{place_noun(result.attrs)}. A difference in staining or depth between the conditions "
            "would pass for a change."
        )
    elif genes is not None and genes < _SMALL_PANEL:
        said.append(
            f"Folds are relative to the typical one of these {genes} genes. If most of them were chosen "
            "because they change, the others will seem to change the opposite way."
        )
    return said


def _scope_name(topic: str, region: str, group: str) -> str:
    if topic == Topic.SIZE:
        return "the regions' sizes"
    what = {Topic.GENE: "genes", Topic.SHARE: "shares"}.get(Topic(topic), "measures")
    if what == "measures" and region == group == ALL:
        return "some measures"
    return what + ("" if region == ALL else f" in {region}") + ("" if group == ALL else f" ({group})")


def methods(result: xr.Dataset) -> list[str]:
    """The sentences of the report's methods, for the families of tests that the result has."""
    families, attrs = tables.families(result), result.attrs
    adjusted = [*attrs["covariates"], *filter(None, [attrs["batch"]])]
    sentences = [
        f"The study had {study_sentence(result)}. The {attrs['unit_of_test']} was the unit of every test.",
        f"The linear model allowed for {joined(adjusted)}." if adjusted else "",
    ]
    if result.sizes["factor"] == 2:
        sentences.append(
            "Each factor's effect was averaged over the other's values, beside their interaction."
        )
    if "genes" in families:
        sentences += _gene_methods(result)
    if "particular" in families:
        sentences.append(
            "A change was particular to a region if the gene changed there, and its ratio to the same "
            "animal's other tissue changed in the same direction; p was the larger of those two tests'."
        )
    if "sets" in families:
        sentences.append(
            "A set's level in an animal was the weighted mean of its genes, each relative to its own mean. "
            "Its error was the larger of that between animals and that between its genes."
        )
    if "shares" in families:
        sentences.append(
            "Shares were tested as logarithms of ratios to the typical other part, found by Tukey's "
            "biweight, in a weighted linear model with moderated variances (Smyth, 2004)."
        )
    if "measures" in families:
        sentences.append(
            "Measures were averaged within each animal, and their logarithms compared by t tests, with a "
            "zero taken as half the least value. Folds are ratios of geometric means."
        )
    if "signed_measures" in families:
        sentences.append(
            "Measures with negative values were averaged within each animal, and compared by t tests."
        )
    sentences.append(
        f"The false discovery rate was held at {SIGNIFICANT} (Benjamini and Hochberg, 1995) for each "
        "comparison, over all regions and groups together, and separately for "
        f"{joined(SUBJECTS[family] for family in families)}."
    )
    return sentences


def _gene_methods(result: xr.Dataset) -> list[str]:
    attrs = result.attrs
    within = f", within each value of {attrs['by']}" if attrs["by"] else ""
    sentences = [
        f"Expression was summed by animal and region{within}, leaving out an animal where it had fewer than "
        f"{counted(attrs['min_places'], place_noun(attrs))}. The whole tissue was standardized for its "
        "regions' sizes."
    ]
    if attrs.get("joined_domains"):
        sentences.append(
            "A learned domain whose share differed over fivefold between the conditions (q < 0.05) was "
            "joined with the most similar domain or pair that made up for over half of that difference, "
            f"which gave {joined(attrs['joined_domains'])}."
        )
    if attrs["values"] == "amounts":
        sentences.append(
            "The values were not counts. Genes above zero in every animal were normalized by their median "
            "ratio, and compared by moderated t tests (Smyth, 2004) of the logarithms of the animals' means."
        )
    else:
        sentences.append(
            f"Genes with a mean of at least {attrs['options']['min_count']:g} counts were normalized by "
            "robust size factors, and tested by quasi-likelihood negative binomial regression (Lund et al., "
            "2012) with Wald tests and moderated variances (Smyth, 2004)."
        )
        sentences.append(
            "Folds beyond ten were also tested by the likelihood ratio. Where a condition had seven animals "
            "or more, extreme counts were winsorized."
        )
    return sentences
