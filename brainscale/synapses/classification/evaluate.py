"""`evaluate_synapses`: cross-validate the models on labelled cubes, with bootstrap intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from brainscale.cluster import compute
from brainscale.design.folds.classes import inner_splits, outer_folds
from brainscale.errors import listing
from brainscale.schema import declare
from brainscale.store import Checkpoints, Location
from brainscale.synapses.classification import cross_validation, metrics
from brainscale.synapses.classification.labelled import LabelledCubes
from brainscale.synapses.classification.models.catalogue import (
    ALONE,
    DEFAULT,
    PAPER_BEST,
    SEARCHES,
    describe_choice,
    make_model,
    possible_models,
)
from brainscale.synapses.classification.review import doubted_labels, review_variables
from brainscale.synapses.classification.stress import stress_conditions
from brainscale.synapses.options.classification import EvaluationOptions
from brainscale.synapses.variables import EVALUATION

# Folds are batched into at most this many jobs, since the folds of one job share the cubes' summaries.
_MOST_JOBS = 32


@EvaluationOptions.keywords
def evaluate_synapses(
    cubes: xr.Dataset,
    *,
    checkpoints: Checkpoints | Location | None = None,
    cv: Literal["loo"] | int = 10,
    repeats: int = 3,
    group_by_specimen: bool = True,
    window: int = 7,
    pre: str | Sequence[str] = (),
    post: str | Sequence[str] = (),
    non_synapse: str | None = None,
    review: int = 12,
    seed: int = 0,
    model: str | Sequence[str] = (),
    search: bool = True,
    proteins: bool = True,
    learning_curve: bool = True,
    stress: bool = True,
    shuffle_labels: bool = False,
) -> xr.Dataset:
    """Score models on cubes that they were not trained on.

    Whatever is learned or chosen, from the centre to the proteins, is learned inside each training fold.

    >>> import brainscale as bs
    >>> quick = dict(cv=3, repeats=1, proteins=False, learning_curve=False, stress=False)
    >>> result = bs.evaluate_synapses(bs.simulate_cubes(count=60), model="paper", **quick)
    >>> result["score"].sel(model="paper", metric="accuracy").item() > 0.5
    True
    """
    settings = EvaluationOptions.of(locals())
    checkpoints = Checkpoints.of(checkpoints, settings, cubes)
    data = LabelledCubes.of(cubes, settings)
    if settings.shuffle_labels:
        codes = np.random.default_rng(settings.seed).permutation(data.codes)
        labels = declare(EVALUATION, label=np.array(data.classes, object)[codes])
        data = replace(data, codes=codes, cubes=data.cubes.assign(labels))
    folds = outer_folds(data.codes, data.classes, data.groups, settings.cv, settings.repeats, settings.seed)
    names = _model_names(data, settings)
    main = [name for name in (DEFAULT, PAPER_BEST) if name in names] or names[:1]
    setup = cross_validation.ValidationSetup(
        data.layout, data.codes, data.groups, data.non_synapse, settings.window, settings.seed
    )

    images = data.images()
    units = [(shuffle, fold) for shuffle, row in enumerate(folds) for fold in np.unique(row).tolist()]
    jobs = min(_MOST_JOBS, math.ceil(len(units) / 2))
    shared = (images, setup, names, main if settings.stress else [], folds)
    curve_splits = inner_splits(data.codes, data.groups, settings.seed) if settings.learning_curve else []
    paper = make_model(PAPER_BEST, data.layout, window=settings.window)
    batches, points, overview = compute(
        [
            checkpoints.task(f"folds-{job}", cross_validation.held_out, *shared, units[job::jobs])
            for job in range(jobs)
        ],
        [
            checkpoints.task(
                f"curve-{number}", cross_validation.learning_points, images, setup, main, split, number
            )
            for number, split in enumerate(curve_splits)
        ],
        checkpoints.task("overview", cross_validation.summarize_all, images, paper),
        title="Cross-validating",
    )

    log_p = np.empty((len(names), folds.size, len(data.classes)))
    for batch in batches:
        log_p[:, batch["places"]] = batch["log_p"]
    log_p = log_p.reshape(len(names), *folds.shape, -1)
    result = _scored(data, names, log_p, settings.seed).assign(declare(EVALUATION, fold=folds))
    result = result.assign_coords(main_model=main).assign_attrs(
        kind="synapse evaluation",
        options=settings.model_dump(mode="json"),
        centre=overview["centre"].tolist(),
        validation=_describe_folds(data, folds),
        notes=[*cubes.attrs.get("notes", ()), *_notes(data, settings, result, main[0])],
    )
    if points:
        result = result.assign(
            declare(EVALUATION, learning_accuracy=np.mean([p["accuracy"] for p in points], 0))
        )
        result = result.assign_coords(
            part=["train", "test"], train_size=np.mean([p["sizes"] for p in points], 0)
        )
    if settings.stress:
        accuracy = sum(batch["stress_correct"] for batch in batches) / len(data.codes)
        result = result.assign(declare(EVALUATION, stress_accuracy=accuracy))
        result = result.assign_coords(condition=stress_conditions(data.layout.channels))
    result = _with_choices(
        result, data, settings, overview, np.sum([b["chosen"] for b in batches], 0) / len(units)
    )

    probability = np.exp(log_p[names.index(main[0])]).mean(axis=0)
    picks = doubted_labels(probability, data.codes, settings.review)
    predicted = np.array(data.classes, object)[probability.argmax(axis=1)]
    return result.assign(
        review_variables(data.cubes, picks, predicted, probability.max(axis=1), overview["peaks"])
    )


def _model_names(data: LabelledCubes, settings: EvaluationOptions) -> list[str]:
    """Return the models to score: those named or all that are possible, then each protein alone."""
    every = [name for name in possible_models(data.layout) if settings.search or name not in SEARCHES]
    alone = [ALONE + channel for channel in data.layout.channels] if settings.proteins else []
    names = list(dict.fromkeys([*(settings.model or every), *alone]))
    for name in names:  # A wrong name is refused before any work.
        make_model(name, data.layout)
    return names


def _scored(data: LabelledCubes, names: Sequence[str], log_p: np.ndarray, seed: int) -> xr.Dataset:
    """Return the scores, intervals and curves of held-out `log_p`, which is (model, shuffle, cube, class)."""
    codes, non_synapse = data.codes, data.non_synapse
    # A few specimens make a poor bootstrap, so the interval is never narrower than that over cubes.
    drawn = [np.arange(len(codes))] + ([] if data.groups is None else [data.groups])
    weights = [np.ones((1, len(codes))), *(metrics.bootstrap_weights(groups, seed) for groups in drawn)]
    values = [
        np.array([metrics.scores(model, codes, non_synapse, each) for model in log_p]) for each in weights
    ]
    # The same resamples serve every model, so differences from the first model are paired.
    values = [np.concatenate([each, each[..., :1] - each[:1, :, :1]], axis=-1) for each in values]
    low, high = metrics.interval([each.swapaxes(0, 1) for each in values[1:]])
    # Resampling only inflates the calibration error, so it has no interval.
    column = metrics.METRICS.index("calibration_error")
    low[:, column] = high[:, column] = np.nan
    bins = np.array([metrics.reliability(model, codes) for model in log_p])
    variables = declare(
        EVALUATION,
        side=np.array(data.layout.sides, object),
        probability=np.exp(log_p).astype(np.float32),
        score=values[0][:, 0],
        score_low=low,
        score_high=high,
        roc=np.array([metrics.roc_curves(model, codes, non_synapse) for model in log_p]),
        confusion=np.array([metrics.confusion(model, codes) for model in log_p]),
        bin_count=bins[:, 0],
        bin_confidence=bins[:, 1],
        bin_accuracy=bins[:, 2],
    )
    coords = {
        "model": list(names),
        "class": list(data.classes),
        "predicted": list(data.classes),
        "metric": [*metrics.METRICS, "accuracy_gap"],
        "task": list(metrics.TASKS),
        "false_positive_rate": metrics.FALSE_POSITIVE_RATES,
    }
    result = data.cubes.drop_vars("cubes").assign(variables).assign_coords(coords)
    return result.assign_attrs(non_synapse="" if non_synapse is None else data.classes[non_synapse])


def _with_choices(
    result: xr.Dataset,
    data: LabelledCubes,
    settings: EvaluationOptions,
    overview: Mapping[str, Any],
    share: np.ndarray,
) -> xr.Dataset:
    """Run each search once more, on all the cubes, to say what it chooses. No score comes from this."""
    for name in (name for name in SEARCHES if name in result["model"].values):
        search = make_model(name, data.layout, window=settings.window, seed=settings.seed)[-1]
        search.set_params(on_cluster=True).fit(overview["summary"], data.codes, data.groups)
        result = result.assign_attrs({f"{name}_choice": describe_choice(search, data.layout)})
        if name == "forward":
            step = np.argsort(search.order_)
            result = result.assign(
                declare(
                    EVALUATION,
                    forward_rank=step + 1,
                    forward_chosen=step < len(search.best_.channels),
                    forward_inner_accuracy=search.scores_[step],
                    forward_share=share,
                )
            )
    return result


def _describe_folds(data: LabelledCubes, folds: np.ndarray) -> str:
    """Name the scheme of validation, as it follows "by" or "from" in a sentence."""
    count = len(np.unique(folds[0]))
    if data.groups is not None and count == data.groups.max() + 1:
        return f"leaving out one of {count} animals at a time"
    if count == folds.shape[1]:
        return "leaving out one cube at a time"
    whole = "" if data.groups is None else " of whole animals"
    return f"{count} folds{whole}" + (f", mean of {len(folds)} shuffles" if len(folds) > 1 else "")


def _notes(data: LabelledCubes, settings: EvaluationOptions, scored: xr.Dataset, main: str) -> list[str]:
    counts, layout = np.bincount(data.codes), data.layout
    notes = [
        f"Always answering '{data.classes[counts.argmax()]}' has an accuracy of "
        f"{counts.max() / counts.sum():.2f}."
    ]
    if settings.shuffle_labels:
        notes.append("The labels were shuffled: these scores show chance.")
    elif scored["score_low"].sel(model=main, metric="balanced_accuracy") <= 1 / len(counts):
        notes.append(
            f"The model {main} is not clearly better than chance. Check that each label belongs to its cube: "
            "an array's cubes count from 1, and positions from 0."
        )
    if data.non_synapse is None:
        notes.append(
            "No class is known to be non-synapses, so there is no auc_synapse. Name it with --non-synapse."
        )
    unknown = [channel for channel, side in zip(layout.channels, layout.sides, strict=True) if not side]
    if not settings.model and not layout.has_both_sides:
        notes.append("The models that need both sides of the synapse were left out. Give --pre and --post.")
    elif not settings.model and unknown:
        notes.append(f"Neither pre- nor postsynaptic: {listing(unknown)}. Place them with --pre and --post.")
    return notes
