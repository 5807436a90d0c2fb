"""`find_networks`: choose the method that suits an atlas, fit its slices, and link their networks."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from brainscale.atlas import AtlasLike, Counts
from brainscale.cluster import compute
from brainscale.networks.assembly import assemble
from brainscale.networks.dictionary.fitting import DictionarySetting, best_restart
from brainscale.networks.dictionary.graph import fit_slices
from brainscale.networks.domains.choice import choose_domains, with_domains
from brainscale.networks.domains.leaves import fitted_tree, with_leaves
from brainscale.networks.domains.names import DomainNames, read_domain_names
from brainscale.networks.domains.section_folds import with_section_folds
from brainscale.networks.exclusions import refuse_if_unusable
from brainscale.networks.linking.analysis import link_networks
from brainscale.networks.linking.brain_networks import with_shared_networks
from brainscale.networks.method_choice import choose_method, estimate
from brainscale.networks.mixture.graph import fit_groups
from brainscale.networks.mixture.groups import make_groups
from brainscale.networks.mixture.saved_model import model_variables
from brainscale.networks.mixture.section_networks import judged_networks, section_fits
from brainscale.networks.options import LinkOptions, NetworkOptions
from brainscale.networks.verdicts import PASS
from brainscale.readers.annotation import GivenAnnotation, annotate
from brainscale.readers.files import Source
from brainscale.store import Checkpoints, Location


@NetworkOptions.keywords
def find_networks(
    atlas: AtlasLike,
    *,
    annotation: GivenAnnotation | None = None,
    ontology: Source | None = None,
    label_column: str | None = None,
    checkpoints: Checkpoints | Location | None = None,
    slices: str | int | Sequence[int] = (),
    method: Literal["mixture", "paper"] | None = None,
    joint: bool | None = None,
    pool: int | None = None,
    domains: int | None = None,
    domain_names: DomainNames | None = None,
    min_counts: int | None = None,
    atoms: int | None = None,
    ratio: float | None = None,
    sparsity: float | None = None,
    form: Literal["constraint", "penalty"] | None = None,
    min_std: float | None = None,
    min_detected: float | None = None,
    restarts: int = 5,
    seed: int = 0,
    link_genes: float = 0.5,
    link_overlap: float = 0.5,
    link_failing: bool = False,
) -> xr.Dataset:
    """Find maps and the genes that follow them, each with a verdict. Labels never enter the fit.

    Counts in spots or cells are pooled over neighbours, and each place is a mixture of a few gene profiles
    that sections share. Otherwise the paper's method is used: in each slice, it minimizes the mean over
    unit-norm genes ``x`` of ``½‖x − Dα‖²``, with ``α ≥ 0``, ``Σα ≤ sparsity`` and atoms ``D`` of unit norm;
    the slices' networks are then linked into brain-wide ones.

    The result is computed at once, on the current Dask scheduler, since its size depends on the data. It has
    the maps as `atoms` `(network, voxel)` and the genes as `weights` `(network, gene)`. Counts also give
    each place a domain: `place_domain` `(voxel, section)` indexes `domain`, with -1 for none.
    `domain_names` renames or merges them, as in `choose_domains`.

    `annotation`, `ontology` and `label_column` replace the atlas's regions, as in `annotate`.

    >>> import brainscale as bs
    >>> atlas = bs.simulate_atlas(genes=60)
    >>> networks = bs.find_networks(atlas, slices=[12], atoms=3, restarts=2)
    >>> networks["network"].values.tolist()
    ['s12n0', 's12n1', 's12n2']
    >>> networks["weights"].shape
    (3, 60)
    """
    atlas = annotate(atlas, annotation, ontology, label_column=label_column)
    settings = NetworkOptions.of(locals())
    counts, options = choose_method(atlas, settings)
    estimate(atlas, settings.slices, is_sparse=counts is not None).enforce()
    names = None if domain_names is None else read_domain_names(domain_names)  # A bad table wastes no fit.
    progress = Checkpoints.of(checkpoints, settings, atlas)
    result = (
        _fit_mixtures(counts, options, progress) if counts else _fit_dictionaries(atlas, options, progress)
    )
    if names is not None:
        result = choose_domains(result, domains=domains, domain_names=names)
    if "brain_network" in result.dims:  # A joint fit has the same networks in all sections already.
        return result
    return link_networks(result, **settings.model_dump(include=set(LinkOptions.model_fields)))


def _fit_dictionaries(atlas: xr.Dataset, options: Mapping[str, Any], checkpoints: Checkpoints) -> xr.Dataset:
    """The networks of each slice by the paper's method, not yet linked."""
    is_table = atlas.attrs["layout"] == "table"
    setting = DictionarySetting(
        options["form"], options["sparsity"], options["ratio"], options["atoms"], is_table
    )
    task = fit_slices(atlas, options, [setting], best_restart, checkpoints)
    (by_setting,) = compute(task, title="Learning networks")
    fits = {number: fit for number, (fit,) in by_setting.items()}
    refuse_if_unusable(atlas, {number: str(fit["problem"]) for number, fit in fits.items()}, options)
    return assemble(atlas, fits, options)


def _fit_mixtures(counts: Counts, options: Mapping[str, Any], checkpoints: Checkpoints) -> xr.Dataset:
    """The networks of each section by the method for counts: one fit of all, or one fit of each."""
    groups, problems = make_groups(counts, options, options["atoms"])
    refuse_if_unusable(counts.atlas, problems, options)
    (fits,) = fit_groups(
        groups, options["pool"], [options["atoms"]], options["restarts"], checkpoints, options["domains"] or 0
    )
    judged = [judged_networks(fit) for fit in fits]
    by_section: dict[int, dict[str, Any]] = {number: {"problem": code} for number, code in problems.items()}
    for fit, networks in zip(fits, judged, strict=True):
        by_section |= section_fits(fit, networks, is_shared=len(fit.mapped) > 1)
    result = assemble(counts.atlas, by_section, options)
    trees = [
        fitted_tree(fit, PASS in networks["verdict"]) for fit, networks in zip(fits, judged, strict=True)
    ]
    result = with_domains(with_leaves(result, fits, trees), options["domains"], {})
    result.attrs["unasked_leaves"] = min(int(fit.model["unasked_leaves"]) for fit in fits)
    if len(fits) > 1:
        return result

    # A single fit has one model, which is saved so that it can be projected onto new samples.
    (fit,), (networks,) = fits, judged
    result = result.assign(model_variables(fit, networks, trees[0].order))
    if len(fit.mapped) == 1:
        return result
    weights = np.zeros((len(networks["weights"]), result.sizes["gene"]), np.float32)
    weights[:, fit.group.genes] = networks["weights"]
    names = [f"b{rank}" for rank in range(len(weights))]
    return with_shared_networks(with_section_folds(result, fit), names, weights, networks["verdict"])
