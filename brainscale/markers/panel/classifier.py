"""A shared panel's classifier: read from a markers result, and applied to one section.

Each column, such as region or cell type, is judged apart. The section's gains and mix of classes are fitted
(`kernels.adaptation`), and a linear discriminant then calls each place. Genes whose probes seem to have
failed are left out of both. A place gets no label if it is empty, or if it or its section fits the training
tissue no better than other tissue would, or if it lies in a region that the training tissue lacked
(`kernels.unknown_class`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import sparse, special

from brainscale.atlas import group_matrix, nearest_places
from brainscale.markers.panel.kernels.adaptation import Adaptation, ClassMixture, log_shares, settled_shares
from brainscale.markers.panel.kernels.discriminant import FAMILIAR_DRIFT, Discriminant, Scatter
from brainscale.markers.panel.kernels.failed_probes import genes_with_patterns, is_absent
from brainscale.markers.panel.kernels.neighbourhood_features import pooled_features
from brainscale.markers.panel.kernels.unknown_class import UnknownClass

# The codes of `doubt`: why a place got no label.
LABELLED, EMPTY, UNLIKE, UNLIKE_SECTION, UNPROVEN = range(5)
DOUBTS: dict[int, str] = {
    LABELLED: "",
    EMPTY: "none of the panel's genes is found here",
    UNLIKE: "unlike the training tissue",
    UNLIKE_SECTION: "in a section unlike the training tissue",
    UNPROVEN: "the panel was not shown to beat chance for this",
}
PLACES_FOR_FITTING = 4000
"""A section's gains and shares are means, for which a sample of this size is enough."""
VALUES_AT_ONCE = 2**24
"""The most features that are held at once: 64 MB in single precision."""
# Single places scatter about their section's median, so their limit is this many times the section's.
_PLACE_MARGIN = 2.0
# Genes that together carry less than this share of the classes' separation may fail. A large panel always has
# some, such as those of blood or of one sex, that a sound donor all but lacks.
_DISPENSABLE = 0.01


def has_classifier(result: xr.Dataset) -> bool:
    """Whether a markers result has a shared panel that can label other samples."""
    return "classifier_weights" in result


def panel_genes(result: xr.Dataset) -> np.ndarray:
    """The labels of the shared panel's genes, in the order of their choice."""
    return result["gene"].values[result["shared_members"].values]


def poolings(position: np.ndarray, pools: Sequence[int], rows: np.ndarray) -> dict[int, sparse.csr_array]:
    """For each number of neighbours, the `(row, place)` matrix that takes these places' means with them."""
    members = np.column_stack([rows.astype(np.int32), nearest_places(position, max(pools, default=0), rows)])
    return {pool: group_matrix(members[:, : pool + 1], len(position), mean=True) for pool in pools}


class Calls(NamedTuple):
    """What the classifier made of the places of one section."""

    label: np.ndarray
    """`(column, place)`: the class; -1 where there is a doubt."""
    probability: np.ndarray
    """`(column, place)`: that of the class that was called."""
    doubt: np.ndarray
    """`(column, place)`: the code among `DOUBTS`."""
    gain: np.ndarray
    """`(column, gene)`: the section's level, over that of the training tissue."""
    misfit: np.ndarray
    """For each column, the section's misfit as a share of the limit."""
    found: np.ndarray
    """Each gene's sum over the section."""
    is_failed: np.ndarray | bool = False
    """For each gene, whether it has hardly any counts in a section that otherwise fits."""
    is_left_out: np.ndarray | bool = False
    """For each gene, whether some column's labels were given without it."""


class ColumnCalls(NamedTuple):
    """One column's part of `Calls`, with labels counted among its own classes."""

    label: np.ndarray
    probability: np.ndarray
    doubt: np.ndarray
    gain: np.ndarray
    misfit: float
    is_failed: np.ndarray
    is_left_out: np.ndarray


class PanelSection(NamedTuple):
    """One section's values of the panel's genes, with the means to pool them."""

    values: np.ndarray
    """`(place, gene)`, on the classifier's scale."""
    pooling: dict[int, sparse.csr_array]
    is_empty: np.ndarray
    found: np.ndarray
    """Each gene's sum, as it was read."""

    @classmethod
    def of(
        cls, amounts: np.ndarray | sparse.csr_array, position: np.ndarray, pools: list[int], scale: np.ndarray
    ) -> Self:
        values = (amounts if isinstance(amounts, np.ndarray) else amounts.toarray()).astype(np.float32)
        found, pooling = values.sum(axis=0, dtype=float), poolings(position, pools, np.arange(len(values)))
        values *= scale.astype(np.float32)
        # One place may have no counts by chance. It is empty only if its neighbours have none either.
        depth = values.sum(axis=1)
        return cls(values, pooling, (pooling[pools[0]] @ depth if pools else depth) == 0, found)

    def among(self, genes: np.ndarray) -> Self:
        """The same for only these rising genes."""
        if len(genes) == len(self.found):
            return self
        return self._replace(values=self.values[:, genes], found=self.found[genes])

    def sample(self) -> np.ndarray:
        """The rows that the section is fitted on: evenly spaced ones that are not empty."""
        tissue = np.flatnonzero(~self.is_empty)
        return tissue[:: max(1, len(tissue) // PLACES_FOR_FITTING)]

    def batches(self, width: int) -> list[np.ndarray]:
        """All the rows, in parts that may hold `width` values for each."""
        step = max(1, VALUES_AT_ONCE // width)
        return np.split(np.arange(len(self.values)), np.arange(step, len(self.values), step))

    def features(self, rows: np.ndarray, gain: np.ndarray | float) -> np.ndarray:
        """`(row, gene, feature)`, once each gene is divided by its gain."""
        pooling = {pool: matrix[rows] for pool, matrix in self.pooling.items()}
        return pooled_features(self.values / np.asarray(gain, np.float32), rows, pooling)

    def widest_sums(self, rows: np.ndarray) -> np.ndarray:
        """`(row, gene)`: the amounts over the widest pool; without pools, each place's own."""
        if not self.pooling:
            return self.values[rows]
        widest = max(self.pooling)
        return self.pooling[widest][rows] @ self.values * (widest + 1)


def score_spread(discriminant: Discriminant, means: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each place, the variance of its scores about those of the class that it is nearest to.

    `means` has the classes' features. The noisier a sample is, the more its scores overstate the odds.
    """
    return (scores - discriminant.scores(means)[scores.argmax(axis=1)]).var(axis=1)


def calling_prior(shares: np.ndarray, training_shares: np.ndarray, is_pooled: bool) -> np.ndarray:
    """The log prior by which a column's classes are called, from their shares of a sample and of training.

    A fit can leave a small class no share at all, so the sample's mix has only half of the say. For cell
    types, the training mix has the rest. For regions, equal shares have it: pooling already blurs a thin
    layer into the thick ones beside it, and a prior by size would move its borders further inwards.
    """
    usual = 1 / len(shares) if is_pooled else training_shares
    return log_shares((shares + usual) / 2)


@dataclass(frozen=True)
class ColumnClassifier:
    """Calls the classes of one column."""

    is_pooled: bool
    """Whether it sees a place's neighbours too, as for regions. A cell's type goes by its own counts."""
    discriminant: Discriminant
    scatter: Scatter
    drift: float
    """What the discriminant was made from, so that it can be made again without some genes."""
    mixture: ClassMixture
    misfit_limit: float
    temperature: float
    spread: float
    """What the scores must be divided by on held-out tissue, and their `score_spread` there."""
    misfits: np.ndarray | None = None
    """The `class_misfits` of the training tissue. A panel that was stored without them finds no new class."""

    def _separation(self) -> np.ndarray:
        """Each gene's part of the squared Mahalanobis distances between the classes."""
        means = self.scatter.means
        return (self.discriminant.weights * (means - means.mean(axis=0))).sum(axis=(0, 2))

    def reliance(self) -> np.ndarray:
        """Each gene's share of those distances."""
        parts = np.abs(self._separation())
        return parts / max(parts.sum(), 1e-12)

    def among(self, genes: np.ndarray) -> Self:
        """The classifier that only these genes would have given. If they are all, they must be in order."""
        if len(genes) == self.scatter.means.shape[1]:
            return self
        scatter = self.scatter.among(genes)
        fewer = replace(
            self,
            discriminant=Discriminant.of(scatter, self.drift),
            scatter=scatter,
            mixture=self.mixture.among(genes),
        )
        # A discriminant's scores vary within the classes in proportion to the classes' squared distances.
        kept = fewer._separation().sum() / max(self._separation().sum(), 1e-12)
        return replace(fewer, spread=self.spread * kept)

    def call(self, section: PanelSection) -> ColumnCalls:
        """Fit the section's gains and mix, judge whether it is familiar, and call its places."""
        section = section if self.is_pooled else section._replace(pooling={})
        sample = section.sample()
        amounts = section.widest_sums(sample)
        fit = self.mixture.adapt(amounts)
        pools = len(sample) / (max(section.pooling, default=0) + 1)
        is_failed = is_absent(self.mixture, amounts, fit, pools) & self.mixture.are_counts
        gain = fit.gain.copy()
        # One failed probe, or some that hardly matter, do not make this other tissue: the rest are judged.
        genes = np.arange(len(gain))
        if is_failed.any() and (is_failed.sum() == 1 or self.reliance()[is_failed].sum() < _DISPENSABLE):
            genes = np.flatnonzero(~is_failed)
            fit = self.mixture.among(genes).adapt(amounts[:, genes])
        doubt, misfit = self._doubts(section, genes, fit), fit.misfit / self.misfit_limit
        # Other tissue lacks the pattern of any gene, so it is judged before genes are left out for that.
        if misfit <= 1 and self.mixture.are_counts:
            matters = self.reliance()[genes] >= _DISPENSABLE
            kept, fit = genes_with_patterns(self.mixture.among(genes), amounts[:, genes], fit, pools, matters)
            genes = genes[kept]
        section = section.among(genes)
        if misfit <= 1 and (unknown := self._unknown_class(section, genes, fit)):
            batches = section.batches(self._width())
            is_unknown = np.concatenate([unknown.holds(section.widest_sums(rows)) for rows in batches])
            doubt[is_unknown & (doubt == LABELLED)] = UNLIKE
            # Like empty places, these must have no say in how the others are called.
            section, fit = section._replace(is_empty=section.is_empty | is_unknown), unknown.fit
        gain[genes] = fit.gain
        label, probability = self.among(genes)._classify(section, fit)
        is_left_out = ~np.isin(np.arange(len(gain)), genes) & (misfit <= 1)
        return ColumnCalls(label, probability, doubt, gain, misfit, is_failed & (misfit <= 1), is_left_out)

    def _unknown_class(
        self, section: PanelSection, genes: np.ndarray, fit: Adaptation
    ) -> UnknownClass | None:
        """That of a section of these genes. It is sought in pooled counts, since one place has too few."""
        if self.misfits is None or not section.pooling or not self.mixture.are_counts:
            return None
        amounts = section.widest_sums(section.sample())
        return UnknownClass.find(self.mixture.among(genes), amounts, fit, self.misfits)

    def _doubts(self, section: PanelSection, genes: np.ndarray, fit: Adaptation) -> np.ndarray:
        """Each place's code among `DOUBTS`, by a fit to these genes."""
        mixture, batches = self.mixture.among(genes), section.batches(self._width())
        misfit = np.concatenate(
            [mixture.place_misfits(section.widest_sums(rows)[:, genes], fit) for rows in batches]
        )
        is_foreign = np.full(len(misfit), fit.misfit > self.misfit_limit)
        causes = [section.is_empty, is_foreign, misfit > _PLACE_MARGIN * self.misfit_limit]
        return np.select(causes, [EMPTY, UNLIKE_SECTION, UNLIKE], LABELLED)

    def _width(self) -> int:
        """The most values that are held for each place: its features, or its scores."""
        return max(self.scatter.means[0].size, len(self.scatter.means))

    def _classify(self, section: PanelSection, fit: Adaptation) -> tuple[np.ndarray, np.ndarray]:
        """Each place's class, and the probability that it is right."""
        # Counts can be scaled down but not up: a zero would stay zero while a stray count became several.
        # So a weak gene is made up for only by the next step, which gives each feature its expected mean.
        divisor, means = np.maximum(fit.gain, 1) if self.mixture.are_counts else fit.gain, self.scatter.means
        features = section.features(section.sample(), divisor)
        expected, observed = np.tensordot(fit.shares, means, 1), features.mean(axis=0, dtype=float)
        correction = np.divide(expected, observed, out=np.ones_like(expected), where=observed > 0)
        discriminant = self.discriminant._replace(weights=self.discriminant.weights * correction)
        scores = discriminant.scores(features)
        noise = score_spread(self.discriminant, means, scores).mean() / max(self.spread, 1e-9)
        temperature = self.temperature * np.sqrt(max(noise, 1))
        prior = calling_prior(fit.shares, self.mixture.shares, self.is_pooled)
        # Probabilities go by the sample's own mix. Its estimate starts where no class is ruled out.
        mix = log_shares(settled_shares(scores / temperature, (fit.shares + self.mixture.shares) / 2))

        label = np.empty(len(section.values), np.int32)
        probability = np.empty(len(section.values), np.float32)
        for rows in section.batches(self._width()):
            scores = discriminant.scores(section.features(rows, divisor))
            label[rows] = (scores + prior).argmax(axis=1)
            chances = special.softmax(scores / temperature + mix, axis=1)
            probability[rows] = chances[np.arange(len(rows)), label[rows]] * fit.certainty
        return label, probability


@dataclass(frozen=True)
class PanelClassifier:
    """Calls a class in each column, such as region and cell type, from a panel's genes."""

    pools: list[int]
    """The numbers of neighbours that a place is pooled with."""
    scale: np.ndarray
    """The factor for each gene's values."""
    column: np.ndarray
    """The column of each class; 0 for a region."""
    columns: list[ColumnClassifier]
    is_proven: np.ndarray
    """For each column, whether the panel beat chance on held-out tissue."""

    @classmethod
    def of(cls, result: xr.Dataset) -> Self:
        """From the `classifier_*` variables of a markers result."""

        def stored(name: str) -> np.ndarray:
            return result[f"classifier_{name}"].values

        column, drift, columns = result["class_column"].values, float(stored("drift")), []
        for index, is_pooled in enumerate(stored("is_pooled").tolist()):
            classes, seen = column == index, slice(None if is_pooled else 1)
            means = stored("means")[classes][..., seen]
            within = stored("within")[index][:, seen, :, seen].reshape(means[0].size, -1)
            scatter = Scatter(np.flatnonzero(classes), means, within)
            mixture = ClassMixture(
                stored("amounts")[classes],
                means[..., -1],
                scatter.widest_pool().covariance(FAMILIAR_DRIFT),
                stored("shares")[classes],
                bool(stored("counts")),
            )
            discriminant = Discriminant(stored("weights")[classes][..., seen], stored("intercept")[classes])
            limits = {name: float(stored(name)[index]) for name in ("misfit_limit", "temperature", "spread")}
            misfits = stored("misfits")[classes] if "classifier_misfits" in result else None
            columns.append(
                ColumnClassifier(is_pooled, discriminant, scatter, drift, mixture, misfits=misfits, **limits)
            )
        return cls(
            stored("pools").tolist(), stored("scale"), column, columns, result["shared_beats_chance"].values
        )

    def least_expected(self) -> np.ndarray:
        """Each gene's mean amount per place, in the region that has least of it."""
        regions = self.columns[0]
        pooled = max(self.pools) + 1 if regions.is_pooled else 1
        return regions.mixture.amounts.min(axis=0) / pooled / self.scale

    def can_do_without(self, genes: np.ndarray) -> bool:
        """Whether the classes of every column are still told apart without this mask of genes."""
        proven = (column for column, is_proven in zip(self.columns, self.is_proven, strict=True) if is_proven)
        return all(column.reliance()[genes].sum() < _DISPENSABLE for column in proven)

    def call(self, amounts: np.ndarray | sparse.csr_array, position: np.ndarray) -> Calls:
        """Label one section. `amounts` is `(place, gene)` over the panel's genes."""
        section = PanelSection.of(amounts, position, self.pools, self.scale)
        shape = len(self.columns), len(section.values)
        label, probability = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        doubt = np.full(shape, EMPTY, np.int8)
        gain, misfit = np.full((shape[0], len(self.scale)), np.nan), np.full(shape[0], np.nan)
        is_failed, is_left_out = np.zeros((2, len(self.scale)), bool)
        for index, column in enumerate(self.columns):
            if not self.is_proven[index]:
                doubt[index] = UNPROVEN
            elif not section.is_empty.all():
                calls = column.call(section)
                label[index], probability[index], doubt[index] = calls.label, calls.probability, calls.doubt
                gain[index], misfit[index] = calls.gain, calls.misfit
                is_failed |= calls.is_failed
                is_left_out |= calls.is_left_out
                label[index] += np.argmax(self.column == index)
        label[doubt != LABELLED], probability[doubt != LABELLED] = -1, np.nan
        return Calls(label, probability, doubt, gain, misfit, section.found, is_failed, is_left_out)
