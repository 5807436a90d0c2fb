"""The generalized eigenvector of each region, fitted on all the tissue and on each training set."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from brainscale.kernels.markers import packed
from brainscale.kernels.markers.eigen import Region, RegionGram, RegionRows, top_weights, top_weights_of_wide
from brainscale.kernels.markers.rows import weighted_rows
from brainscale.kernels.markers.whitening import Whitening
from brainscale.markers.blocks import Matrix
from brainscale.markers.problem import Problem, gram_of, sum_of

AUTO_RIDGES = (0.0, 0.001, 0.01, 0.1, 1.0)
_RIDGE_WITHOUT_EVIDENCE = 0.1
# A score this near 1 comes from rank, whatever the genes.
_PERFECT = 1 - 1e-6


class Fit(NamedTuple):
    held_out: tuple[int, ...]
    ridge: float


class Solution(NamedTuple):
    """Scaled to an energy of 1 over the training places."""

    inside: np.ndarray
    """Energy in the region, by fold."""
    total: np.ndarray
    weights: np.ndarray | None
    """Kept only for a fit on all the folds."""


Solutions = dict[tuple[int, Fit], Solution]


def planned_fits(problem: Problem) -> list[Fit]:
    """Choosing the ridge inside a training set holds out a second fold."""
    is_auto = problem.options.ridge == "auto"
    depth = problem.options.cross_validate + is_auto
    held_out = [folds for size in range(depth + 1) for folds in combinations(problem.occupied_folds, size)]
    ridges = AUTO_RIDGES if is_auto else (float(problem.options.ridge),)
    return [Fit(*pair) for pair in product(held_out, ridges)]


def _counts(problem: Problem, region: int, fit: Fit) -> tuple[int, int]:
    """The training places inside the region and outside it."""
    training = problem.training_folds(*fit.held_out)
    inside = int(problem.count_by_fold(problem.regions[region])[training].sum())
    return inside, int(problem.count_by_fold(problem.places)[training].sum()) - inside


def can_fit(problem: Problem, region: int, fit: Fit) -> bool:
    inside, outside = _counts(problem, region, fit)
    return inside > 0 and outside >= (1 if fit.ridge else len(problem.genes))


def solve_fits(
    problem: Problem,
    regions: Sequence[int],
    fits: Sequence[Fit],
    matrix: Matrix,
    grams: Mapping[int, np.ndarray],
    as_gram: bool,
) -> Solutions:
    """One task. With `as_gram`, the regions are too large to hold as rows."""
    holder = _GramHolder(problem, regions, matrix) if as_gram else _RowHolder(problem, regions, matrix)
    is_unit = problem.options.scale == "unit"
    solutions: Solutions = {}
    for fit in fits:
        solvable = [region for region in regions if can_fit(problem, region, fit)]
        if not solvable:
            continue
        training = problem.training_folds(*fit.held_out)
        if isinstance(holder, _RowHolder) and problem.is_wide:
            rows = holder.rows(problem.places, training)
            inside = [np.searchsorted(rows, holder.rows(problem.regions[r], training)) for r in solvable]
            weights = top_weights_of_wide(holder.values[rows], inside, fit.ridge, is_unit)
            totals = np.stack([holder.moments(problem.places, w)[1] for w in weights])
        else:
            whitening = Whitening(sum_of([grams[fold] for fold in training]), fit.ridge, is_unit)
            if not whitening.rank:
                continue
            weights = top_weights(whitening, [holder.region(region, training) for region in solvable])
            del whitening
            totals = np.zeros((len(solvable), problem.folds))
            for fold, gram in grams.items():
                totals[:, fold] = packed.energies(gram, weights)
        for region, vector, total in zip(solvable, weights, totals, strict=True):
            sums, energies = holder.moments(problem.regions[region], vector)
            if (energy := total[training].sum()) > 0:
                oriented = None if fit.held_out else vector * np.copysign(energy**-0.5, sums.sum())
                solutions[region, fit] = Solution(energies / energy, total / energy, oriented)
    return solutions


def places_needed(problem: Problem, regions: Sequence[int]) -> np.ndarray:
    return (
        problem.places
        if problem.is_wide
        else np.unique(np.concatenate([problem.regions[r] for r in regions]))
    )


class _RowHolder:
    def __init__(self, problem: Problem, regions: Sequence[int], matrix: Matrix) -> None:
        self._problem, self._places = problem, places_needed(problem, regions)
        self.values = matrix.read(self._places)

    def rows(self, places: np.ndarray, folds: Sequence[int]) -> np.ndarray:
        return np.searchsorted(self._places, places[np.isin(self._problem.fold[places], folds)]).astype(
            np.int32
        )

    def region(self, region: int, folds: Sequence[int]) -> Region:
        return RegionRows(self.values, self.rows(self._problem.regions[region], folds))

    def moments(self, places: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sums and energies of the weighted set, by fold."""
        signal = weighted_rows(self.values, np.searchsorted(self._places, places).astype(np.int32), weights)
        fold, folds = self._problem.fold[places], self._problem.folds
        return np.bincount(fold, signal, folds), np.bincount(fold, signal**2, folds)


class _GramHolder:
    """One region, as a Gram matrix per fold."""

    def __init__(self, problem: Problem, regions: Sequence[int], matrix: Matrix) -> None:
        (region,) = regions
        places, self._folds, self._sums = problem.regions[region], problem.folds, np.zeros(matrix.width)
        occupied = np.unique(problem.fold[places]).tolist()
        self._grams = {fold: gram_of(matrix, problem.in_fold(places, fold), self._sums) for fold in occupied}

    def region(self, region: int, folds: Sequence[int]) -> Region:
        return RegionGram(sum_of([self._grams[fold] for fold in folds if fold in self._grams]))

    def moments(self, places: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        energies = np.zeros(self._folds)
        for fold, gram in self._grams.items():
            energies[fold] = weights @ packed.times(gram, weights)
        return np.atleast_1d(self._sums @ weights), energies


class _Reading:
    """One region's solutions, turned into scores."""

    def __init__(self, problem: Problem, region: int, solutions: Solutions) -> None:
        self._problem, self._region, self._solutions = problem, region, solutions

    def get(self, held_out: Sequence[int], ridge: float) -> Solution | None:
        solution = self._solutions.get((self._region, Fit(tuple(sorted(held_out)), ridge)))
        training = self._problem.training_folds(*held_out)
        return solution if solution and solution.inside[training].sum() < _PERFECT else None

    def pooled(self, held_out: Sequence[int], ridges: Mapping[int, float]) -> float:
        """The score when each fold of `ridges` is also held out in turn; NaN if one has no solution."""
        inside = total = 0.0
        for fold, ridge in ridges.items():
            if (solution := self.get([*held_out, fold], ridge)) is None:
                return np.nan
            inside, total = inside + solution.inside[fold], total + solution.total[fold]
        return inside / total if total > 0 else np.nan

    def ridge(self, *held_out: int) -> float:
        if self._problem.options.ridge != "auto":
            return float(self._problem.options.ridge)
        folds = self._problem.training_folds(*held_out)
        scores = {
            r: self.pooled(held_out, dict.fromkeys(folds, r)) for r in AUTO_RIDGES if self.get(held_out, r)
        }
        known = {ridge: round(score, 10) for ridge, score in scores.items() if np.isfinite(score)}
        return max(known, key=lambda ridge: known[ridge], default=_RIDGE_WITHOUT_EVIDENCE)

    def cause(self, fit: Fit) -> str:
        genes, (_, outside) = len(self._problem.genes), _counts(self._problem, self._region, fit)
        if not outside:
            return "no tissue lies outside the region, so every gene would score 1"
        if outside < genes and not fit.ridge:
            return (
                f"there are more genes ({genes:,}) than voxels outside the region ({outside:,}), so some "
                "combination always scores 1, which means nothing; use --ridge auto, or fewer genes"
            )
        remedy = "a larger --ridge" if fit.ridge else "--ridge auto"
        return f"the genes have a lower rank outside the region, so some combination scores 1; use {remedy}"


def eigen_results(
    problem: Problem, regions: Sequence[int], parts: Sequence[Solutions]
) -> dict[int, dict[str, Any]]:
    solutions = {key: solution for part in parts for key, solution in part.items()}
    return {region: _result(problem, region, _Reading(problem, region, solutions)) for region in regions}


def _result(problem: Problem, region: int, reading: _Reading) -> dict[str, Any]:
    ridge = reading.ridge()
    if (solution := reading.get((), ridge)) is None:
        return {"eigen_note": f"No eigenvector score: {reading.cause(Fit((), ridge))}."}
    result = {"eigen_score": solution.inside.sum(), "eigen_weights": solution.weights, "ridge": ridge}
    if problem.can_validate(region):
        ridges = {fold: reading.ridge(fold) for fold in problem.occupied_folds}
        failed = [Fit((fold,), ridge) for fold, ridge in ridges.items() if not reading.get([fold], ridge)]
        score = reading.pooled((), ridges)
        if failed:
            result["eigen_note"] = (
                f"No held-out eigenvector score: in a training fold, {reading.cause(failed[0])}."
            )
        elif not score < _PERFECT:
            result["eigen_note"] = (
                "No held-out eigenvector score: the set is zero outside the region when held out."
            )
        else:
            result["eigen_score_heldout"] = score
    return result
