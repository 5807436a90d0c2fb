"""From a region's solved eigenproblems to its fitted and held-out scores, or the reason that it has none.

The score is localization: the share of the weighted sum's energy that lies in the region.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from brainscale.markers.weighted.eigenvector_fits import (
    AUTO_RIDGES,
    EigenFit,
    Solution,
    Solutions,
    training_counts,
)
from brainscale.markers.weighted.problem import Problem

# What `--ridge auto` uses if no ridge could be scored on held-out places.
_FALLBACK_RIDGE = 0.1
# A score this near 1 only shows that the genes have a lower rank outside the region, and is not given.
_PERFECT = 1 - 1e-6


class _RegionSolutions:
    """One region's solutions, turned into scores."""

    def __init__(self, problem: Problem, region: int, solutions: Solutions) -> None:
        self._problem, self._region, self._solutions = problem, region, solutions

    def get(self, held_out: Sequence[int], ridge: float) -> Solution | None:
        """The solution without these folds; None if there is none, or if its score is trivially 1."""
        solution = self._solutions.get((self._region, EigenFit(tuple(sorted(held_out)), ridge)))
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
        """The ridge for the training set without these folds: as given, or the best by inner validation."""
        if self._problem.options.ridge != "auto":
            return float(self._problem.options.ridge)
        folds = self._problem.training_folds(*held_out)
        scores = {
            r: self.pooled(held_out, dict.fromkeys(folds, r)) for r in AUTO_RIDGES if self.get(held_out, r)
        }
        known = {ridge: round(score, 10) for ridge, score in scores.items() if np.isfinite(score)}
        return max(known, key=lambda ridge: known[ridge], default=_FALLBACK_RIDGE)

    def cause(self, fit: EigenFit) -> str:
        """Why this fit has no score, with the remedy."""
        genes, (_, outside) = len(self._problem.genes), training_counts(self._problem, self._region, fit)
        if not outside:
            return "no tissue lies outside the region, so every gene would score 1"
        if outside < genes and not fit.ridge:
            return (
                f"there are more {self._problem.column_noun} ({genes:,}) than places outside the region "
                f"({outside:,}), so some combination always scores 1, which means nothing; use --ridge auto, "
                "or fewer genes"
            )
        remedy = "a larger --ridge" if fit.ridge else "--ridge auto"
        return f"the genes have a lower rank outside the region, so some combination scores 1; use {remedy}"


def eigen_results(
    regions: Sequence[int], problem: Problem, parts: Sequence[Solutions]
) -> dict[int, dict[str, Any]]:
    """One task: the `eigen_*` variables of each region, from the `parts` that `solve_fits` gave."""
    solutions = {key: solution for part in parts for key, solution in part.items()}
    return {
        region: _result(problem, region, _RegionSolutions(problem, region, solutions)) for region in regions
    }


def _result(problem: Problem, region: int, solved: _RegionSolutions) -> dict[str, Any]:
    """One region's variables. `eigen_note` says why a score is absent."""
    ridge = solved.ridge()
    if (solution := solved.get((), ridge)) is None:
        return {"eigen_note": f"No eigenvector score: {solved.cause(EigenFit((), ridge))}."}
    result = {"eigen_score": solution.inside.sum(), "eigen_weights": solution.weights, "ridge": ridge}
    if problem.can_validate(region):
        ridges = {fold: solved.ridge(fold) for fold in problem.occupied_folds}
        failed = [EigenFit((fold,), ridge) for fold, ridge in ridges.items() if not solved.get([fold], ridge)]
        score = solved.pooled((), ridges)
        if failed:
            result["eigen_note"] = (
                f"No held-out eigenvector score: in a training fold, {solved.cause(failed[0])}."
            )
        elif not score < _PERFECT:
            result["eigen_note"] = (
                "No held-out eigenvector score: the set is zero outside the region when held out."
            )
        else:
            result["eigen_score_heldout"] = score
    return result
