"""Map saved networks in a new sample, by the method that they were found with."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from brainscale import store
from brainscale.atlas import AtlasLike
from brainscale.errors import BrainscaleError
from brainscale.networks.method_choice import estimate, refuse_mixture
from brainscale.networks.options import ProjectOptions
from brainscale.networks.projection.dictionaries import project_dictionaries
from brainscale.networks.projection.mixtures import project_mixtures
from brainscale.networks.variables import NETWORKS, is_mixture, is_projected
from brainscale.readers.annotation import GivenAnnotation, annotate
from brainscale.readers.files import Source
from brainscale.results.kinds import as_result
from brainscale.schema import declare


@ProjectOptions.keywords
def project_networks(
    atlas: AtlasLike,
    networks: xr.Dataset | store.Location,
    *,
    annotation: GivenAnnotation | None = None,
    ontology: Source | None = None,
    label_column: str | None = None,
    checkpoints: store.Checkpoints | store.Location | None = None,
    slices: str | int | Sequence[int] = (),
    pool: int | None = None,
) -> xr.Dataset:
    """Map saved `networks` in a new sample, without changing their genes, which are matched by id or name.

    The result is like that of `find_networks`. A slice's `error` is the share of its variance that the
    networks leave unexplained, and `brain_sections` says in how many slices each network occurs. Places
    get the saved domains, but none where their counts are unlike those of the domain that is nearest, nor in
    a region that is plainly different from all the saved tissue.

    `annotation`, `ontology` and `label_column` replace the atlas's regions, as in `annotate`.

    >>> import brainscale as bs
    >>> atlas = bs.simulate_atlas(genes=60)
    >>> saved = bs.find_networks(atlas, slices=[12], atoms=3, restarts=1)
    >>> projected = bs.project_networks(atlas, saved, slices=[13])
    >>> set(projected["saved_as"].values) <= set(saved["network"].values)
    True
    """
    atlas = annotate(atlas, annotation, ontology, label_column=label_column)
    settings = ProjectOptions.of(locals())
    saved = open_saved(networks)
    check_projection(atlas, saved, settings.pool)
    estimate(atlas, settings.slices, is_sparse=is_mixture(saved)).enforce()
    progress = store.Checkpoints.of(checkpoints, settings, atlas, saved)
    options = settings.model_dump(mode="json") | {"method": "mixture" if is_mixture(saved) else "paper"}
    project = project_mixtures if is_mixture(saved) else project_dictionaries
    result, names = project(atlas, saved, options, progress)
    return result.assign(declare(NETWORKS, saved_as=np.array(names, object)))


def open_saved(networks: xr.Dataset | store.Location) -> xr.Dataset:
    """The saved networks in memory, without their maps. A result that cannot be projected is refused."""
    saved = as_result(networks)
    if not isinstance(saved, xr.Dataset) or "brain_weights" not in saved or is_projected(saved):
        raise BrainscaleError("--networks needs a result of `brainscale networks`, and this is not one.")
    if is_mixture(saved) and "model_profiles" not in saved:
        raise BrainscaleError(
            "Each section of the saved result has networks of its own. Fit them again with --joint, or fit "
            "one section."
        )
    return saved.drop_dims("voxel").compute(scheduler="threads")


def check_projection(atlas: xr.Dataset, saved: xr.Dataset, pool: int | None) -> None:
    """Refuse an atlas, or a `pool`, that does not suit the saved networks' method."""
    if pool is not None and not is_mixture(saved):
        raise BrainscaleError("--pool is for mixtures, and these networks were found by the paper's method.")
    if is_mixture(saved) and atlas.attrs["layout"] == "grid":
        refuse_mixture(atlas, "A mixture")
