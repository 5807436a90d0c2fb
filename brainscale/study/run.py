"""Run a pipeline file: read it (`file`), plan it (`plan`), run the steps in order, and write one report."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from upath import UPath

from brainscale import store
from brainscale.results.reports import REPORT, study_report
from brainscale.spelling import as_keys
from brainscale.steps import Findings, recipe_of
from brainscale.store.output_status import output_status
from brainscale.study.failures import explained
from brainscale.study.file import Mistakes, Study, read_study
from brainscale.study.placement import Placement
from brainscale.study.plan import KIND, Planned, plan_study

_ACTIONS = {"new": "run", "resume": "resume", "done": "skip", "changed": "replace"}


def plan_pipeline(
    pipeline: store.Location,
    output: store.Location | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    redo: Collection[str] = (),
) -> pd.DataFrame:
    """Check a pipeline file, and give each step's action and estimated memory. Nothing is written.

    >>> import brainscale as bs
    >>> with open("study.toml", "w") as file:
    ...     print('steps.atlas = { command = "simulate", genes = 20 }', file=file)
    ...     print('steps.similar = { atlas = "@atlas", gene = "Sim0001" }', file=file)
    >>> bs.plan_pipeline("study.toml")[["step", "command", "action"]]
          step   command action
    0    atlas  simulate    run
    1  similar   similar    run
    """
    with explained():
        plan = plan_study(read_study(pipeline, output, settings), overwrite=True, redo=redo)
    rows = []
    for name, ((state, reason), runner, estimate) in plan.items():
        step, size = runner.step, round(estimate.worker_bytes / 1e9, 1)
        rows.append(
            (name, step.command, _ACTIONS[state], estimate.data, size, str(store.locate(step.output)), reason)
        )
    return pd.DataFrame(rows, columns=["step", "command", "action", "data", "worker_gb", "output", "reason"])


def run_pipeline(
    pipeline: store.Location,
    output: store.Location | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    redo: Collection[str] = (),
    show: Callable[[Findings], None] = lambda findings: None,
    connection: Placement | None = None,
) -> dict[str, UPath]:
    """Check a pipeline file, run the steps that are not up to date, and give each step's output.

    `settings` replaces values of the file, as in `{"STEP.OPTION": 8}`. A finished result whose
    options or input have changed, or that is named in `redo`, is replaced only with `overwrite`.
    Work runs on the current Dask client, or on threads. `show` and `connection` serve the command.

    >>> import brainscale as bs
    >>> with open("study.toml", "w") as file:
    ...     print('steps.atlas = { command = "simulate", genes = 20 }', file=file)
    ...     print('steps.similar = { atlas = "@atlas", gene = "Sim0001" }', file=file)
    >>> outputs = bs.run_pipeline("study.toml", "out")
    >>> bs.open_result(outputs["similar"]).attrs["query"]
    'Sim0001'
    """
    with explained():
        study = read_study(pipeline, output, settings)
        plan = plan_study(study, overwrite=overwrite, redo=redo)
        outputs = {stage.name: stage.output for stage in study.stages}

        def write(workspace: store.Workspace) -> None:
            with ExitStack() as stack:
                if pending := [each.runner for each in plan.values() if each.status.state != "done"]:
                    if connection:
                        stack.enter_context(connection(pending))
                    # Only now is the workers' memory known.
                    mistakes = Mistakes(study.source)
                    for name, planned in plan.items():
                        with mistakes.at(name):
                            planned.estimate.enforce()
                    mistakes.report()
                _run_stages(study, plan, overwrite, redo, show)
                store.write_whole(workspace.staged / REPORT, study_report(outputs, study.title).encode())

        # The study's own lease keeps a second run out from the first step to the last.
        store.produce(study.output, KIND, write, recipe=_recipe(study), overwrite=True)
    show(Findings(f"\n{study.title}: finished. The report is {study.output / REPORT}"))
    return outputs


def _recipe(study: Study) -> store.Recipe:
    """The recipe of the study's own folder, which holds its report and a record of every step's options."""
    steps = {
        stage.name: {"command": stage.step.command}
        | stage.step.model_dump(mode="json", exclude={"overwrite"})
        for stage in study.stages
    }
    # The time keeps one run from passing for another: only the steps know whether they are done.
    started = datetime.now(UTC).isoformat()
    return store.Recipe({"command": "run", "title": study.title, "started": started, "steps": steps})


def _run_stages(
    study: Study,
    plan: Mapping[str, Planned],
    overwrite: bool,
    redo: Collection[str],
    show: Callable[[Findings], None],
) -> None:
    """Run each step that is not up to date. Earlier steps change inputs, so an old output is judged anew."""
    for number, stage in enumerate(study.stages, 1):
        heading = f"[{number}/{len(study.stages)}] {stage.name}"
        with explained(f"Step '{stage.name}' failed. "):
            state, reason = plan[stage.name].status
            if state != "new":
                state, reason = output_status(stage.output, recipe_of(stage.step))
            if state == "done" and stage.name not in redo:
                show(Findings(f"{heading}: up to date, {stage.output}"))
                continue
            show(Findings(f"\n{heading}" + (f": {_ACTIONS[state]}, since {reason}" if reason else "")))
            step = stage.step.model_copy(update={"overwrite": overwrite})
            found = plan[stage.name].runner.after_plan(step).run()
            show(Findings(as_keys(found.headline), found.table, list(map(as_keys, found.notes))))
