"""Cross-validation folds of labelled cubes: stratified by class, and keeping specimens whole.

Outer folds measure a classifier's accuracy. Inner splits divide one training set again, for a choice that
must not see the outer test cubes (nested cross-validation). Throughout, `codes` has each cube's index among
`classes`, and `groups` has its specimen, or is None to ignore specimens.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from sklearn.model_selection import (
    LeaveOneGroupOut,
    LeaveOneOut,
    StratifiedGroupKFold,
    StratifiedKFold,
)

from brainscale.errors import BrainscaleError

Split = tuple[np.ndarray, np.ndarray]
"""The indices of the training cubes and of the test cubes, as scikit-learn's splitters give them."""
SMALLEST_CLASS = 3
"""With fewer cubes, holding one out leaves a single cube of the class to train on."""
# The usual number. Every candidate of a search is fitted this many times in each outer fold.
_INNER_FOLDS = 5


def outer_folds(
    codes: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray | None,
    cv: int | Literal["loo"],
    repeats: int,
    seed: int,
) -> np.ndarray:
    """Return `(shuffle, cube)`: the fold that holds out each cube, in each of `repeats` shuffles.

    `cv` is the number of folds, or "loo" to leave out one cube or specimen at a time. That has only one
    shuffle, and is also what happens when there are no more specimens than folds.
    """
    check_class_sizes(codes, classes, groups, cv)
    if cv == "loo" and groups is None:
        splitters = [LeaveOneOut()]
    elif cv == "loo" or (groups is not None and len(np.unique(groups)) <= cv):
        splitters = [LeaveOneGroupOut()]
    else:
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        states = np.random.SeedSequence(seed).generate_state(repeats)
        splitters = [kind(cv, shuffle=True, random_state=int(state)) for state in states]

    folds = np.empty((len(splitters), len(codes)), np.int32)
    for shuffle, splitter in enumerate(splitters):
        for fold, (train, test) in enumerate(splitter.split(codes, codes, groups)):
            folds[shuffle, test] = fold
            counts = np.bincount(codes[train], minlength=len(classes))
            if counts.min() < 2:
                raise BrainscaleError(
                    f"Holding out animals leaves {counts.min()} cubes of the class "
                    f"{classes[int(counts.argmin())]!r} to train on. Label that class in more "
                    "animals, or pass --no-group-by-specimen."
                )
    return folds


def inner_splits(codes: np.ndarray, groups: np.ndarray | None, seed: int) -> list[Split]:
    """Split a training set for a choice made inside it. Every training part has every class.

    Specimens stay whole where that is possible. If a class has only one cube, there are no splits.
    """
    classes, counts = np.unique(codes, return_counts=True)
    if counts.min() < 2:
        return []
    folds = min(_INNER_FOLDS, counts.min())
    if groups is not None and (specimens := len(np.unique(groups))) > 1:
        splitter = StratifiedGroupKFold(min(folds, specimens), shuffle=True, random_state=seed)
        splits = [split for split in splitter.split(codes, codes, groups) if len(split[1])]
        if all(len(np.unique(codes[train])) == len(classes) for train, _ in splits):
            return splits
    return list(StratifiedKFold(folds, shuffle=True, random_state=seed).split(codes, codes))


def check_class_sizes(
    codes: np.ndarray, classes: Sequence[str], groups: np.ndarray | None, cv: int | Literal["loo"]
) -> None:
    """Refuse labels unless there are two classes, and every fold leaves two cubes of each to train on."""
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no class"
        raise BrainscaleError(
            f"The labels hold {found}. "
            "Label cubes of at least two classes, or cut them from a volume with --negatives draw."
        )
    counts = np.bincount(codes, minlength=len(classes))
    name, count = classes[int(counts.argmin())], counts.min()
    if count < SMALLEST_CLASS:
        raise BrainscaleError(
            f"The class {name!r} has {count} of the cubes, too few for any folds: a class needs "
            f"{SMALLEST_CLASS}. Check its spelling, label more of it, or leave its labels blank."
        )
    if cv == "loo":
        return
    folds = cv if groups is None else min(cv, len(np.unique(groups)))
    if count < folds:
        raise BrainscaleError(
            f"The class {name!r} has {count} cubes, too few for {folds} folds. "
            f"Pass --cv {count} or --cv loo, or label more of it."
        )
    if count - math.ceil(count / folds) < 2:
        raise BrainscaleError(
            f"The class {name!r} has {count} cubes, so {folds} folds leave one to train on. "
            "Pass --cv loo, or label more of it."
        )
