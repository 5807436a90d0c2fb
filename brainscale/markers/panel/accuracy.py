"""From a shared panel's cross-validation to its held-out accuracy and its calibrated classifier.

Accuracy is balanced: it is the mean over classes of the share of their places that are called right. The
classifier's probabilities are calibrated by temperature scaling (Guo et al. 2017), for the least Brier score.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from brainscale.markers.panel.cross_validation import TEMPERATURES, HeldOutCalls, PlaceSample, TrainedPanel
from brainscale.markers.panel.kernels.adaptation import ClassMixture
from brainscale.markers.panel.kernels.discriminant import DRIFTS, FAMILIAR_DRIFT, Discriminant
from brainscale.markers.panel.kernels.unknown_class import class_misfits
from brainscale.markers.scoring.kernels.thresholds import HELD_OUT_Z

CHOICES = ("panel", "most expressed", "random")
"""The ways to choose genes that are compared. The last two are baselines."""
CLOSE_ENOUGH = 0.01
"""The recommended panel is the smallest whose accuracy is within this of the best."""


class Classes(NamedTuple):
    """The values of all the columns that a panel tells apart. The first column is the region."""

    columns: list[str]
    names: list[str]
    column: np.ndarray
    """Each class's index among `columns`."""


class FoldResults(NamedTuple):
    """What the folds found, for the chosen panel first and then for the baselines."""

    hits: Sequence[Any]
    """`(panel, fold, size, drift, class)`: the held-out places that were called right."""
    tried: Sequence[Any]
    """`(panel, fold, class)`: all held-out places."""
    outcomes: Sequence[HeldOutCalls]
    """The calls of the whole chosen panel, in each fold."""
    genes: Sequence[np.ndarray]
    """The genes that each fold chose."""
    sizes: np.ndarray
    """The numbers of a panel's first genes that were scored."""
    choice: np.ndarray
    """Each panel's index among `CHOICES`."""


def shares(hits: np.ndarray | int, tried: np.ndarray) -> np.ndarray:
    """`hits / tried`, and NaN where nothing was tried."""
    return hits / np.where(tried > 0, tried, np.nan)


def balanced(recall: np.ndarray, column: np.ndarray) -> np.ndarray:
    """From `(..., class)` to `(..., column)`: the mean over the classes that have a value."""
    belongs = (column[:, None] == np.arange(column.max() + 1)).astype(float)
    return shares(np.nan_to_num(recall) @ belongs, np.isfinite(recall) @ belongs)


def conclude(
    classes: Classes, folds: FoldResults, genes: np.ndarray, forced: int
) -> tuple[dict[str, Any], int]:
    """The `shared_*` variables on the panel's accuracy, and the index of the drift that does best.

    The first `forced` of the panel's `genes` were forced.
    """
    hits, tried, column = np.array(folds.hits).swapaxes(1, 2), np.array(folds.tried[0]), classes.column
    places = tried.sum(axis=0)
    # What one place adds to balanced accuracy, by its class.
    weight = np.nan_to_num(shares(1 / np.bincount(column)[column], places))
    merit = np.round(hits @ weight, 12)
    # No fold is scored with a drift that its own places chose.
    drift = (merit.sum(axis=2, keepdims=True) - merit).argmax(axis=-1)
    hits = np.take_along_axis(hits, drift[..., None, None], axis=3)[..., 0, :]
    by_panel = balanced(shares(hits.sum(axis=2), places), column)
    accuracy = np.array([by_panel[folds.choice == index].mean(axis=0) for index in range(len(CHOICES))])
    kept = np.append(np.flatnonzero(folds.sizes < len(genes)), -1)
    sizes, accuracy = np.minimum(folds.sizes[kept], len(genes)), accuracy[:, kept]

    scored = np.bincount(column, places > 0)
    chance = shares(np.ones(len(scored)), scored)
    # The binomial standard error of the balanced accuracy of guessing.
    error = np.sqrt(chance * (1 - chance) * np.bincount(column, np.nan_to_num(shares(1, places)))) * chance
    curve = np.where(sizes[:, None] >= forced, np.nan_to_num(accuracy[0]), -1)
    # Sizes that are close enough in every column tie, and the smallest of them is recommended.
    shortfall = np.maximum((curve.max(axis=0) - curve).max(axis=1), CLOSE_ENOUGH)
    confusion = sum(
        outcome.confusion[chosen] for outcome, chosen in zip(folds.outcomes, drift[0, -1], strict=True)
    )
    # A place weighs the same in its fold as in the whole, which therefore lies within the folds' range.
    belongs = (column[:, None] == np.arange(column.max() + 1)) * weight[:, None]
    by_fold = shares(hits[0, -1] @ belongs, tried @ belongs)
    return {
        "shared_column": np.array(classes.columns),
        "shared_size": sizes,
        "class_name": np.array(classes.names),
        "class_column": column,
        "shared_accuracy": accuracy.transpose(2, 0, 1),
        "shared_fold_accuracy": by_fold.T,
        "shared_chance": chance,
        "shared_beats_chance": accuracy[0, -1] > chance + HELD_OUT_Z * error,
        "shared_recommended": sizes[shortfall.argmin()],
        "shared_confusion": confusion,
        "shared_frequency": np.mean([np.isin(genes, fold_genes) for fold_genes in folds.genes], axis=0),
    }, int(merit[0, -1].sum(axis=0).argmax())


def train_classifier(
    sample: PlaceSample,
    genes: np.ndarray,
    final: TrainedPanel,
    outcomes: Sequence[HeldOutCalls],
    drift: int,
    are_counts: bool,
) -> dict[str, np.ndarray]:
    """The `classifier_*` variables. `final` was trained on these `genes` at all the places of the sample."""
    # The sample has the classes about equally. These weights give them their shares of the tissue again.
    tried = np.sum([outcome.confusion[drift].sum(axis=1) for outcome in outcomes], axis=0)
    weight = np.nan_to_num(shares(final.shares, tried))
    loss = np.sum([outcome.loss[drift] for outcome in outcomes], axis=0) * weight
    spread = np.sum([outcome.spread[drift] for outcome in outcomes], axis=0) * weight
    by_class: dict[str, list[np.ndarray]] = {}
    by_column: dict[str, list[Any]] = {}
    for scatter, label in zip(final.scatters, sample.labels.T, strict=True):
        model, widest, classes = (
            Discriminant.of(scatter, DRIFTS[drift]),
            scatter.widest_pool(),
            scatter.classes,
        )
        seen = scatter.means.shape[2]
        amounts = np.expm1(sample.features[:, genes, seen - 1][label >= 0].astype(np.float32))
        mixture = ClassMixture(
            np.array([amounts[label[label >= 0] == each].mean(axis=0, dtype=float) for each in classes]),
            widest.means[..., 0],
            widest.covariance(FAMILIAR_DRIFT),
            final.shares[classes],
            are_counts,
        )
        unseen = (0, 0), (0, 0), (0, sample.features.shape[2] - seen)
        within = scatter.within.reshape(scatter.means.shape[1:] * 2).astype(np.float32)
        for name, values in {
            "weights": np.pad(model.weights, unseen),
            "intercept": model.intercept,
            "means": np.pad(scatter.means, unseen),
            "centres": mixture.centres,
            "amounts": mixture.amounts,
            "shares": mixture.shares,
            "misfits": class_misfits(mixture, amounts),
        }.items():
            by_class.setdefault(name, []).append(values)
        for name, value in {
            "within": np.pad(within, unseen[1:] * 2),
            "misfit_limit": mixture.misfit_limit(amounts),
            # The features of one gene are far from independent, so the plain probabilities are too sure.
            "temperature": TEMPERATURES[loss[:, classes].sum(axis=1).argmin()],
            "spread": shares(spread[classes].sum(), (weight * tried)[classes].sum()),
        }.items():
            by_column.setdefault(name, []).append(value)
    variables = {name: np.concatenate(parts) for name, parts in by_class.items()}
    variables |= {name: np.array(parts) for name, parts in by_column.items()}
    variables["drift"] = np.array(DRIFTS[drift])
    return {f"classifier_{name}": values for name, values in variables.items()}
