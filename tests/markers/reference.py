"""The definitions, written as plainly as they can be, and small atlases to try them on."""

from itertools import combinations

import numpy as np
import scipy.linalg
from scipy.optimize import nnls

from brainscale import Grid, Ontology, grid_atlas

GRID = Grid((12, 6, 8), (0.2, 0.2, 0.2))
ONTOLOGY = Ontology([1, 2, 3, 4, 5, 6], ["P", "A", "B", "C", "D", "EMPTY"], parents=[0, 1, 1, 0, 0, 0])


def toy_volumes(genes=14, seed=0, signal=1.0):
    """Labels (A, B under P; C; D in one pair of sections) and `(gene, *grid)` values."""
    random = np.random.default_rng(seed)
    labels = np.full(GRID.shape, 4)
    labels[:, :2, :4], labels[:, :2, 4:], labels[4:6, 4:, :3], labels[:, 5, 7] = 2, 3, 5, 0
    level = 1 + signal * random.gamma(0.6, size=(genes, 7))
    noise = random.lognormal(0, 0.5, (genes, *GRID.shape))
    return labels, (level[:, labels] * noise * random.lognormal(0, 1, (genes, 1, 1, 1))).astype(np.float32)


def atlas_of(labels, volumes, symbols=None, ontology=ONTOLOGY):
    grid = Grid(labels.shape, GRID.voxel_mm)
    expression = np.stack([grid.flatten(volume) for volume in volumes], axis=1)
    symbols = symbols or [f"g{gene}" for gene in range(len(volumes))]
    return grid_atlas(expression, symbols, grid, annotation=labels, ontology=ontology)


class Plain:
    def __init__(self, volumes, region, tissue):
        self.E = volumes[:, tissue].T.astype(np.float64)
        self.inside = region[tissue]
        self.chi = self.inside / np.sqrt(self.inside.sum())
        self.fold = (np.nonzero(tissue)[0] // 2) % 5
        self.everything = np.ones(len(self.E), dtype=bool)

    def localization(self, signal):
        return (signal[self.inside] ** 2).sum(axis=0) / (signal**2).sum(axis=0)

    def fitting(self, signal):
        return (
            1
            - ((signal.T / np.linalg.norm(signal, axis=0, keepdims=True).T - self.chi) ** 2).sum(axis=-1) / 2
        )

    def eigen(self, rows, ridge=0.0):
        E, inside = self.E[rows], self.E[rows & self.inside]
        total = E.T @ E
        weights = scipy.linalg.eigh(inside.T @ inside, total + ridge * np.diag(total.diagonal()))[1][:, -1]
        return weights / np.linalg.norm(E @ weights) * np.sign((inside @ weights).sum())

    def lasso(self, rows, fraction=0.01, unit=True):
        """The penalty is linear for α ≥ 0, so it moves into the target of plain NNLS."""
        E, chi = self.E[rows], self.chi[rows]
        norm = np.linalg.norm(E, axis=0) if unit else np.ones(E.shape[1])
        E = E / norm
        shift = E @ np.linalg.solve(E.T @ E, np.full(E.shape[1], fraction * (E.T @ chi).max()))
        return nnls(E, chi - shift)[0] / norm

    def fit(self, rows, genes):
        weights = np.zeros(self.E.shape[1])
        weights[list(genes)], residual = nnls(self.E[rows][:, list(genes)], self.chi[rows])
        return residual, weights

    def panel(self, rows, size, allowed=lambda genes: True):
        subsets = filter(allowed, combinations(range(self.E.shape[1]), size))
        return min((self.fit(rows, genes) for genes in subsets), key=lambda fit: fit[0])[1]

    def held_out(self, fit, among=None):
        """Pooled predictions of `fit(training rows)`."""
        among = self.everything if among is None else among
        signal = np.zeros(len(self.E))
        for fold in np.unique(self.fold[among]):
            rows = among & (self.fold == fold)
            signal[rows] = self.E[rows] @ fit(among & ~rows)
        return signal


def gram_score(gram, target, genes):
    """The best non-negative cosine on these genes, from their Gram block."""
    factor = np.linalg.cholesky(gram[np.ix_(genes, genes)])
    return np.sqrt(target[genes] @ nnls(factor.T, np.linalg.solve(factor, target[genes]))[0])


def forward_scores(gram, target, size):
    chosen, scores = [], []
    for _ in range(size):
        others = [gene for gene in range(len(target)) if gene not in chosen]
        score, gene = max((gram_score(gram, target, [*chosen, gene]), gene) for gene in others)
        chosen.append(gene)
        scores.append(score)
    return scores
