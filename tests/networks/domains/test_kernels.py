"""Ward's tree and the Potts model, against SciPy, scikit-learn and plain formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score

from brainscale.atlas import nearest_places
from brainscale.networks.domains.kernels.total_variation import LeafCounts
from brainscale.networks.domains.kernels.ward import EVEN_CUT, GAUSSIAN_CUT, LeafMoments, ward_tree
from brainscale.networks.domains.tree import branches, cut, largest_branches
from brainscale.networks.mixture.kernels import potts


def moments_of(points, leaf):
    groups = [points[leaf == index] for index in range(leaf.max() + 1)]
    sizes, spreads = np.bincount(leaf), np.array([np.cov(group.T, bias=True) for group in groups])
    means = np.array([group.mean(axis=0) for group in groups])
    return LeafMoments(sizes, means, np.average(spreads, axis=0, weights=sizes), spreads)


def partition(tree, count):
    """The domain of each leaf, in the order in which the leaves were given."""
    return np.cumsum(tree.levels <= count)[np.argsort(tree.order)]


@pytest.mark.parametrize("seed", range(5))
def test_every_level_is_that_of_scipys_ward_on_whitened_means(seed):
    rng = np.random.default_rng(seed)
    means, sizes, mixing = (
        rng.normal(size=(12, 4)),
        rng.integers(1, 6, 12),
        np.eye(4) + 0.2 * rng.random((4, 4)),
    )
    moments = LeafMoments(1000 * sizes, means @ mixing, mixing.T @ mixing, np.zeros((12, 4, 4)))
    tree = ward_tree(moments, 0.125, np.inf)
    points = np.repeat(means, sizes, axis=0)
    linkage, total = hierarchy.ward(points), points.var(axis=0).sum()
    for count in range(1, 13):
        theirs = hierarchy.fcluster(linkage, count, "maxclust")
        assert adjusted_rand_score(theirs, np.repeat(partition(tree, count), sizes)) == 1
        between = np.array([points[theirs == group].mean(axis=0) for group in theirs]).var(axis=0).sum()
        assert tree.explained[tree.levels == count].item() == pytest.approx(between / total, abs=2e-3)
    assert tree.recommended == tree.levels[tree.explained >= 0.875].min()


def test_a_cloud_cut_in_two_is_merged_but_a_small_distinct_one_is_not():
    rng = np.random.default_rng(0)
    centres = np.repeat([[0, 0], [40, 0], [40, 7]], [4000, 4000, 30], axis=0)
    points = centres + rng.normal(size=centres.shape)
    leaf = np.repeat([0, 2, 3], [4000, 4000, 30]) + (points[:, 0] < 0)
    assert ward_tree(moments_of(points, leaf), 0.125, np.inf).recommended == 2
    tree = ward_tree(moments_of(points, leaf), 0.125, EVEN_CUT)
    assert tree.recommended == 3
    assert adjusted_rand_score(partition(tree, 3), [0, 0, 1, 2]) == 1


def counts_of(counts, leaf):
    depth, members = counts.sum(axis=1), np.eye(leaf.max() + 1)[leaf].T
    return LeafCounts.of(members @ counts, members @ depth, 1 / depth @ counts**2, len(leaf))


def test_the_dispersion_is_pearsons():
    rng, leaf = np.random.default_rng(0), np.arange(300) % 3
    counts = rng.negative_binomial(1, rng.uniform(0.1, 0.4, (3, 20))[leaf])
    shares = np.array([counts[leaf == index].sum(axis=0) / counts[leaf == index].sum() for index in range(3)])
    depth = counts.sum(axis=1, keepdims=True)
    squares = (counts - depth * shares[leaf]) ** 2 / (depth * counts.sum(axis=0) / counts.sum())
    assert_allclose(counts_of(counts, leaf).dispersion, squares.sum(axis=0) / 297)


@pytest.mark.parametrize("seed", range(3))
def test_total_variation_finds_a_planted_share_and_none_in_overdispersed_noise(seed):
    rng, leaf = np.random.default_rng(seed), np.arange(900) % 3
    means = np.ones((3, 400))
    means[2] = np.tile([0.4, 1.6], 200)  # 30% of the transcripts are of other genes.
    found = counts_of(rng.poisson(means[leaf] * rng.gamma(0.5, 2, (900, 400))), leaf)
    first, second = found.counts[:2] / found.counts[:2].sum(axis=1, keepdims=True)
    assert found.total_variation([0], [1]) < 0.01 < 0.04 < np.abs(first - second).sum() / 2
    assert 0.24 < found.total_variation([0, 1], [2]) < 0.3


@pytest.mark.parametrize(
    ("apart", "differing", "small", "expected"),
    [(0, 0.2, 2000, 1), (4, 0.2, 2000, 2), (4, 0.01, 2000, 1), (12, 0.01, 2000, 2), (12, 0.2, 10, 1)],
    ids=["one cloud", "a step", "a faint step", "a faint but sharp border", "a speck"],
)
def test_two_leaves_are_two_domains_only_with_a_step_or_a_gap(apart, differing, small, expected):
    leaf = np.repeat([0, 1], [2000, small])
    points = np.random.default_rng(0).normal(size=(len(leaf), 2)) + np.outer(leaf, [apart, 0])
    moments = moments_of(points, leaf if apart else (points[:, 0] > 0).astype(int))
    counts = LeafCounts(1e8 * np.array([[0.5, 0.5], [0.5 - differing, 0.5 + differing]]), np.ones(2))
    assert ward_tree(moments, 0.125, 2 * GAUSSIAN_CUT, counts, 19).recommended == expected


def test_branches_are_named_for_their_leaves():
    levels = np.array([1, 3, 2, 4, 1, 2])  # Two trees.
    assert cut(levels <= 1) == [range(4), range(4, 6)]
    assert list(branches(levels)) == ["d1-4", "d5-6", "d1-2", "d3-4", "d5", "d6", "d1", "d2", "d3", "d4"]
    assert largest_branches(levels, np.array([0, 1, 1, 1, 1, 0], bool)) == ["d2", "d3-4", "d5"]


def test_discriminants_give_scikit_learns_probabilities():
    rng = np.random.default_rng(0)
    leaf = np.arange(3000) % 3
    points = (np.eye(3)[leaf] + rng.normal(size=(3000, 3))) @ (np.eye(3) + 0.3)
    weights, intercepts = potts.discriminants(points, leaf, potts.leaf_means(points, leaf))
    theirs = LinearDiscriminantAnalysis().fit(points, leaf).predict_proba(points)
    assert_allclose(softmax(points @ weights.T + intercepts, axis=1), theirs, atol=3e-3)


def test_with_two_leaves_the_passes_are_plain_mean_field_iteration():
    rng = np.random.default_rng(0)
    position = rng.random((600, 2))
    truth, neighbours = (position[:, 0] > 0.5).astype(int), nearest_places(position, 18)
    scores = (np.eye(2)[truth] * 3 + rng.normal(size=(600, 2))).astype(np.float32)
    weights, intercepts = potts.discriminants(scores, truth, potts.leaf_means(scores, truth))
    start = (position[:, 0] > 0.54).astype(int)
    shares = np.eye(2)[start]
    for _ in range(5):
        shares = softmax(scores @ weights.T + intercepts + 20 * shares[neighbours].mean(axis=1), axis=1)
    found = potts.mean_field(start, scores, neighbours, weights, intercepts)
    assert (found == shares.argmax(axis=1)).all()
    assert np.mean(found != truth) < np.mean(start != truth) / 2


def test_a_piece_with_its_halo_gets_the_leaves_that_the_whole_gives():
    """On a chain without evidence, a change travels as far as it can: one place in each pass."""
    neighbours = np.arange(40, dtype=np.int32)[:, None] - 1
    start, scores = (np.arange(40) < 16).astype(np.int16), np.zeros((40, 1), np.float32)
    flat = np.zeros((2, 1), np.float32), np.zeros(2, np.float32)
    whole, piece = potts.mean_field(start, scores, neighbours, *flat), np.arange(20, 30)
    held, among = potts.with_halo(piece, neighbours)
    assert sorted(held) == list(range(15, 30))
    assert whole[piece].tolist() == [1] + [0] * 9
    assert (potts.mean_field(start[held], scores[held], among, *flat)[:10] == whole[piece]).all()
