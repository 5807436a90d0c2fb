"""The parts of the null against obvious formulas, and the whole against random maps."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, ndimage, sparse, spatial, stats
from scipy.cluster import hierarchy

from brainscale.association.competition import competitive_p
from brainscale.association.kernels.correlation import block_products, covariate_basis, standardize
from brainscale.association.models import SURROGATES, chance_level
from brainscale.association.null import reml
from brainscale.association.null.by_place import p_of_plain_r
from brainscale.association.null.by_region import p_by_region
from brainscale.association.null.components import variance_components
from brainscale.association.null.expression_tree import expression_tree
from brainscale.association.null.geometry import Arrangement, from_zero
from brainscale.association.null.model import CovarianceModel, Patching
from brainscale.association.null.parcels import BY_PLACE, BY_REGION, SHAPE, Resolution, resolution_of
from brainscale.association.null.patches import averaging, make_patches, spatial_blocks
from brainscale.association.null.sign_flips import sign_flip_p
from brainscale.genes.membership import SetMembership
from brainscale.simulate.maps import smooth_field

SIDES = (16, 16, 16)
CELLS = np.argwhere(np.ones(SIDES))
NONE = np.zeros(len(CELLS), int)
REGIONS = from_zero(CELLS[:, 1] // 4 + 4 * (CELLS[:, 0] // 4))
OTHERS = from_zero(np.ravel_multi_index(tuple(CELLS.T // 6), (3, 3, 3)))
PLACES = Arrangement(CELLS - 7.5, NONE, NONE, (REGIONS,))
UNMARKED = Arrangement(CELLS - 7.5, NONE, NONE, ())
BASIS = covariate_basis(np.zeros((len(CELLS), 0)))


def fields(count, width, seed):
    random = np.random.default_rng(seed)
    return np.column_stack([smooth_field(SIDES, (width,) * 3, random).ravel() for _ in range(count)])


def by_region(count, seed, width=0.0, labels=REGIONS):
    values = np.random.default_rng(seed).standard_normal((labels.max() + 1, count))[labels]
    return ndimage.gaussian_filter(values.reshape(*SIDES, -1), (width,) * 3 + (0,)).reshape(len(CELLS), -1)


def mirrored(maps):
    return maps + maps.reshape(*SIDES, -1)[:, :, ::-1].reshape(maps.shape)


def unit(values):
    return standardize(values.astype(np.float32), BASIS).values


def model_of(places, resolution, genes):
    patching, genes = Patching(places, resolution, BASIS, genes.shape[1]), unit(genes)
    by_tile = patching.tiling.pooling @ genes if patching.tiling else genes[:0]
    return CovarianceModel(patching, patching.pool(genes).means, by_tile)


@pytest.fixture(scope="module")
def model():
    """With fewer patches than a real run has, which makes each fit quick."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("brainscale.association.null.patches.PATCHES", 192)
        return model_of(PLACES, Resolution(BY_PLACE), fields(40, 2, 20))


def p_values(model, maps, genes):
    maps, genes = unit(maps), unit(genes)
    pooled = model.patching.pool(genes)
    return np.array([fit.p(pooled, r) for fit, r in zip(model.fit(maps), maps.T @ genes, strict=True)])


def test_the_saddlepoint_is_the_share_of_all_signs():
    terms = np.random.default_rng(0).standard_normal((40, 16)) + np.linspace(0, 1, 40)[:, None]
    sums = np.array(list(itertools.product([-1, 1], repeat=16))) @ terms.T
    exact = np.mean(np.abs(sums) >= np.abs(terms.sum(axis=1)) - 1e-9, axis=0)
    assert exact.min() < 0.002
    np.testing.assert_allclose(sign_flip_p(terms)[exact > 0.001], exact[exact > 0.001], rtol=0.15)


@pytest.mark.parametrize("width", [0, 0.7])
def test_maps_that_differ_between_larger_structures_seldom_pass(width, monkeypatch):
    monkeypatch.setattr("brainscale.association.null.patches.PATCHES", 128)
    regions = from_zero(CELLS // 4 @ [16, 4, 1])
    # Each structure's regions are scattered, as those of a layer are, so nearness does not reveal them.
    structures = np.random.default_rng(0).permutation(np.arange(64) % 8)[regions]
    maps, genes = (
        by_region(30, seed, width, structures) + 0.3 * by_region(30, seed + 1, width, regions)
        for seed in (1, 3)
    )
    resolution = Resolution(BY_PLACE) if width else Resolution(BY_REGION, regions)

    def share_passing(ancestors, expression):
        places = Arrangement(CELLS - 7.5, NONE, NONE, (regions,), ancestors)
        return np.mean(p_values(model_of(places, resolution, expression), maps, genes) < 0.05)

    # Either the ontology or the genes must show the structures.
    unrelated = fields(30, 1, 5)
    assert share_passing((structures,), unrelated) < 0.07
    assert share_passing((), genes) < 0.07 < 0.15 < share_passing((), unrelated)


def test_domains_keep_to_the_borders_at_which_genes_step():
    genes = by_region(30, 0, labels=OTHERS) + np.random.default_rng(1).standard_normal((len(CELLS), 30))
    domains = model_of(UNMARKED, Resolution(BY_PLACE), genes).domains
    members = pd.crosstab(domains, OTHERS).to_numpy()
    assert members.max(axis=1).sum() / len(CELLS) > 0.9


def test_genes_that_are_all_constant_give_one_domain():
    assert not model_of(UNMARKED, Resolution(BY_PLACE), np.ones((len(CELLS), 3))).domains.any()


def test_the_part_of_r_between_domains_is_that_of_their_means():
    genes, values = unit(fields(10, 2, 0)), unit(fields(1, 2, 1))
    model = model_of(UNMARKED, Resolution(BY_PLACE), genes)
    map_means, gene_means = (
        pd.DataFrame(x).groupby(model.domains).transform("mean") for x in (values, genes)
    )
    np.testing.assert_allclose(model.fit(values)[0].between_domains, map_means[0] @ gene_means, atol=1e-5)


def test_block_products_are_r_and_its_cluster_robust_error():
    genes, maps = unit(fields(5, 1, 0)), unit(fields(2, 1, 1))
    r, error = block_products(genes, maps, OTHERS)
    by_block = pd.DataFrame(genes * maps[:, 1:]).groupby(OTHERS).sum()
    np.testing.assert_allclose(r, genes.T @ maps, atol=1e-6)
    np.testing.assert_allclose(error[:, 1], np.sqrt((by_block**2).sum()), rtol=1e-4)


def test_a_correlation_that_lies_all_between_domains_is_no_finding():
    r, small = np.array([0.9, 0.3]), np.full(2, 0.01)
    p = p_of_plain_r(r, small, 3 * small, between_domains=np.array([0.9, 0.04]))
    np.testing.assert_allclose(p, 2 * stats.norm.sf([1, 6]), rtol=0.01)


def test_the_tree_has_wards_groups_and_the_genes_variance_at_each_fork():
    expression = np.random.default_rng(0).standard_normal((40, 5)) * [1, 10, 100, 1, 1]
    tree, scores = expression_tree(np.column_stack([expression, np.ones(40)])), stats.zscore(expression)
    np.testing.assert_allclose(tree.contrasts.T @ tree.contrasts, np.eye(40) - 1 / 40, atol=1e-12)
    np.testing.assert_allclose(tree.variances, np.sum((tree.contrasts @ scores) ** 2, axis=1) / 40)
    # The last five forks span the means of six groups, and so nothing that varies within them.
    groups, top = hierarchy.fcluster(hierarchy.ward(scores), 6, "maxclust"), tree.contrasts[-5:]
    np.testing.assert_allclose(top.T @ top @ groups, groups - groups.mean(), atol=1e-12)


def test_the_chance_level_of_models_is_passed_one_time_in_a_hundred():
    scores = np.tanh(0.6 + 0.3 * np.random.default_rng(0).standard_normal((1 + SURROGATES, 50_000)))
    assert np.mean(scores[0] > chance_level(scores[1:])) == pytest.approx(0.01, abs=0.002)


def test_tiny_terms_that_agree_count_for_nothing():
    terms = np.array([[1, 1, 1, *[1e-5] * 60], [0] * 63])
    assert sign_flip_p(terms)[0] > 0.05
    assert sign_flip_p(terms)[1] == 1


def test_patches_keep_to_regions_and_blocks_take_in_their_mirror_image():
    patches = make_patches(PLACES)
    assert patches.max() + 1 == 500
    assert len(set(zip(patches, REGIONS, strict=True))) == 500
    block = spatial_blocks(PLACES.points).reshape(SIDES)
    assert np.mean(block == block[:, :, ::-1]) > 0.6


def test_a_component_is_the_mean_covariance_of_the_patches_places():
    places = PLACES.part(np.flatnonzero(CELLS[:, 0] < 6))
    patches = from_zero(places.points // 3 @ [100, 10, 1])
    pooling, centring = averaging(patches).toarray(), np.eye(patches.max() + 1) - 1 / (patches.max() + 1)
    components = variance_components(patches, places, False, pooling @ places.points, []).matrices

    def gaussian(others):
        return np.exp(-spatial.distance.cdist(places.points, others, "sqeuclidean") / (2 * (15 / 8) ** 2))

    plain, regions = gaussian(places.points), places.parcellations[0]
    for by_place in (plain, plain + gaussian(places.points * (1, 1, -1)), np.equal.outer(regions, regions)):
        expected = centring @ pooling @ by_place @ pooling.T @ centring
        assert np.abs(components - expected / expected.diagonal().mean()).max(axis=(1, 2)).min() < 0.01


def test_the_fit_is_the_reml_iteration_written_out():
    random = np.random.default_rng(0)
    roots, y = random.standard_normal((3, 30, 8)), random.standard_normal(30)
    components = np.array([np.eye(30), *(root @ root.T / 8 for root in roots)], np.float32)
    fixed = np.linalg.qr(np.column_stack([np.ones(30), random.standard_normal(30)]))[0]
    contrasts, weights = linalg.null_space(fixed.T), np.full(4, 0.25)
    floor = reml.COMPONENT_FLOOR + np.array([reml.NOISE_FLOOR, 0, 0, 0])
    for _ in range(reml.STEPS):
        restricted = contrasts.T @ np.tensordot(weights + floor, components, 1) @ contrasts
        inverse = contrasts @ np.linalg.inv(restricted) @ contrasts.T
        weights *= [y @ inverse @ one @ inverse @ y / np.trace(inverse @ one) for one in components]
    (found,), _ = reml.fit_covariances(y[None], components, fixed)
    np.testing.assert_allclose(found, np.tensordot(weights + floor, components, 1), atol=1e-3)


def test_independent_parcels_get_the_t_test_with_its_allowance():
    random = np.random.default_rng(0)
    values, genes = stats.zscore(random.standard_normal(60)), random.standard_normal((60, 50))
    r = stats.pearsonr(values[:, None], genes, axis=0).statistic
    p = p_by_region(values, genes, r, np.eye(60), np.full((60, 1), 60**-0.5), [])
    t = np.abs(r) * np.sqrt(58 / (1 - r**2) / (1.35 * (1 + 60 / 700)))
    assert np.median(np.abs(p / (2 * stats.t.sf(t, 58)) - 1)) < 1e-3
    assert (p > 0.999 * 2 * stats.t.sf(t, 58)).all()


def test_one_extreme_parcel_in_both_is_no_finding():
    values, gene = np.random.default_rng(0).standard_normal((2, 60)) + 40 * (np.arange(60) == 0)
    assert stats.pearsonr(values, gene).pvalue < 1e-20
    fixed = np.full((60, 1), 60**-0.5)
    shared = np.ones(1), np.eye(60), fixed, []
    assert p_by_region(stats.zscore(values), gene[:, None], *shared) > 0.01


def test_one_group_that_is_high_in_both_is_no_finding():
    random, is_high = np.random.default_rng(0), np.arange(60) % 2
    values, *genes = stats.zscore(random.standard_normal((21, 60)) + 8 * is_high, axis=1)
    genes, fixed = np.transpose(genes), np.full((60, 1), 60**-0.5)

    def p(forks):
        return p_by_region(values, genes, np.ones(20), np.eye(60), fixed, forks)

    assert p([]).max() < 1e-6
    assert p([expression_tree(genes).contrasts]).min() > 0.05


@pytest.mark.parametrize(
    "maps",
    [
        mirrored(fields(32, 2, 0)),
        np.exp(fields(32, 2, 1)),
        by_region(32, 2, 1.5),
        by_region(32, 3, 1.5) + np.random.default_rng(4).standard_normal((len(CELLS), 32)),
        by_region(32, 5, 1.0, OTHERS),
        CELLS @ np.random.default_rng(6).standard_normal((3, 32)),
    ],
    ids=["symmetric", "log-normal", "blurred regions", "noisy ones", "other regions", "gradients"],
)
def test_random_maps_seldom_pass(model, maps):
    genes = by_region(100, 10, 0.5) + mirrored(fields(100, 3, 11)) / 2 + fields(100, 0.5, 12) / 2
    assert np.mean(stats.pearsonr(maps[:, :1], genes, axis=0).pvalue < 0.05) > 0.6
    p = p_values(model, maps, genes)
    assert np.mean(p < 0.05) < 0.06
    assert np.mean(p < 0.001) < 0.003


def test_smooth_patterns_without_noise_seldom_pass_either(model):
    p = p_values(model, mirrored(fields(32, 2, 0)), mirrored(fields(60, 2, 2)))
    assert np.mean(p < 0.05) < 0.06
    assert np.mean(p < 0.001) < 0.003


def test_a_weak_likeness_is_found_but_only_with_the_sign_of_its_r(model):
    genes = fields(8, 1, 0)
    assert np.diag(p_values(model, 0.4 * genes + fields(8, 3, 1), genes)).max() < 1e-4
    broad = 3 * stats.zscore(CELLS[:, :1])
    assert p_values(model, genes[:, :1] + broad, genes[:, :1] - broad) == 1


def test_a_pattern_of_one_slice_is_tested_there(model):
    maps, in_slice = unit(mirrored(fields(40, 2, 0))), CELLS[:, :1] == 5
    noisy_copies = maps / maps.std(axis=0) + fields(40, 0.5, 1) / 2
    patterns = np.column_stack([noisy_copies, mirrored(fields(50, 2, 2))])
    columns = standardize(np.where(in_slice, patterns, np.nan).astype(np.float32), BASIS)
    r = stats.pearsonr(maps[in_slice[:, 0], :, None], patterns[in_slice[:, 0], None], axis=0).statistic
    pooled = model.patching.pool(columns.values, columns.gaps)
    p, chance = np.stack(
        [fit.test_where_measured(pooled, row) for fit, row in zip(model.fit(maps), r, strict=True)], 1
    )
    # A slice has only 32 patches, so not every copy can be found.
    assert np.mean(p.diagonal() < 0.05) >= 0.25
    assert np.mean(p[:, 40:] < 0.05) < 0.06
    assert 0.02 < np.mean((np.abs(r) > chance)[:, 40:]) < 0.08


def test_chance_is_what_one_random_map_in_twenty_passes(model):
    maps, genes = unit(fields(48, 1.5, 0)), unit(fields(60, 2, 1))
    pooled = model.patching.pool(genes)
    chance = [fit.chance(pooled) for fit in model.fit(maps)]
    assert 0.025 < np.mean(np.abs(maps.T @ genes) > chance) < 0.075


def test_surrogates_are_unrelated_and_correlate_with_genes_as_other_maps_do(model):
    maps, genes = unit(fields(100, 1.5, 0)), unit(fields(40, 2, 1))
    (fit,) = model.fit(maps[:, :1])
    drawn = unit(fit.surrogates(maps[:, 0], model.patching, np.arange(len(CELLS)), 100, 0).T)
    assert abs(np.mean(maps[:, 0] @ drawn)) < 0.05
    assert np.std(drawn.T @ genes) == pytest.approx(np.std(maps.T @ genes), rel=0.25)


def test_surrogates_are_as_symmetric_as_their_map(model):
    values = unit(mirrored(fields(1, 3, 0)))
    (fit,) = model.fit(values)
    drawn = unit(fit.surrogates(values[:, 0], model.patching, np.arange(len(CELLS)), 50, 0).T)
    assert np.mean(np.sum(drawn * (mirrored(drawn) - drawn), axis=0)) > 0.8


@pytest.mark.parametrize("noise", [0, 1e-5])
def test_a_map_brings_the_parcels_in_which_it_is_constant(noise):
    smooth, random = fields(1, 3, 0)[:, 0], np.random.default_rng(1)
    patchy, halves = by_region(1, 2, labels=OTHERS)[:, 0], from_zero(REGIONS // 4)
    cases = [
        (smooth, BY_PLACE, None),
        (np.round(2 * smooth), BY_PLACE, None),
        (np.maximum(smooth, 1), BY_PLACE, None),
        (CELLS[:, 2], BY_PLACE, None),
        (REGIONS == 3, SHAPE, None),
        (REGIONS % 3 == 0, BY_REGION, REGIONS),
        (by_region(1, 0)[:, 0], BY_REGION, REGIONS),
        (np.exp(6 * by_region(1, 0)[:, 0]), BY_REGION, REGIONS),
        (random.standard_normal(4)[halves], BY_REGION, halves),
        (patchy, BY_REGION, OTHERS),
    ]
    for values, kind, parcels in cases:
        found = resolution_of(values + noise * random.standard_normal(len(CELLS)), PLACES)
        assert found.kind == kind
        np.testing.assert_array_equal(found.parcels, parcels)
    # As in a finer volume that was averaged onto the grid, one plane lies between two patches.
    volume = patchy.reshape(SIDES).copy()
    volume[6] = (volume[5] + volume[7]) / 2
    found = resolution_of(volume.ravel(), PLACES)
    assert (found.kind, found.parcels.max() + 1) == (BY_PLACE, 27)


def test_the_competitive_p_is_that_of_random_sets_of_like_genes():
    random, is_broad = np.random.default_rng(0), np.arange(400) < 200
    chance = np.where(is_broad, 0.4, 0.1) + random.random(400) / 100
    r = np.where(is_broad, 0.3, 0) + chance * random.standard_normal(400) / 2

    def p_of(sets):
        is_member = np.array([np.isin(np.arange(400), genes) for genes in sets], float)
        return competitive_p(
            r, chance, SetMembership(sparse.csr_array(is_member), np.arange(400)), is_member @ r
        )

    # Broad genes all have a high r here, which makes a set of them nothing special.
    p = p_of([random.choice(200, 20, replace=False) for _ in range(2000)])
    assert np.mean(p < 0.05) == pytest.approx(0.025, abs=0.01)
    highest, lowest_broad, everything = p_of([np.argsort(-r)[:20], np.argsort(r[:200])[20:60], range(400)])
    assert highest < 1e-10
    assert lowest_broad == 1
    assert everything == pytest.approx(1, abs=1e-4)
