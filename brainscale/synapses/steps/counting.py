"""The runner of `synapses count`: it checks the inputs, estimates memory and time, and counts."""

from functools import cached_property
from typing import Any

import xarray as xr

from brainscale.cluster.memory import Estimate
from brainscale.design.options import DesignOptions
from brainscale.steps import Analysis
from brainscale.store import Checkpoints
from brainscale.synapses.counting.analysis import channel_roles, count_study
from brainscale.synapses.counting.optics import refuse_coarse_pixels
from brainscale.synapses.detection.blocks import detection_estimate
from brainscale.synapses.detection.threshold_tables import read_thresholds
from brainscale.synapses.options.commands import CountStep
from brainscale.synapses.options.detection import CountOptions
from brainscale.synapses.options.reading import ImageOptions
from brainscale.synapses.readers.studies import ImageStudy, read_study
from brainscale.synapses.report.count_tables import COUNTS

# The time for which an image holds Python's lock. It is short, as the kernels and decompression release it.
_SERIAL_SECONDS = 0.002


class Count(Analysis[CountStep]):
    """Opens the study once, and shares it between the check, the estimate and the run."""

    kind = COUNTS

    @cached_property
    def reading(self) -> ImageOptions:
        return ImageOptions(**self.step.options(ImageOptions))

    @cached_property
    def study(self) -> ImageStudy:
        images = self.path("images") or self.previewed("images")
        return read_study(
            images,
            self.reading,
            DesignOptions(**self.step.options(DesignOptions)),
            self.path("mask"),
            self.step.skip_bad,
        )

    def model(self) -> Any:
        if not (path := self.path("model")):
            return None
        from brainscale.synapses.classification.models.model_file import (
            load_model,  # It brings in scikit-learn, which is slow.
        )

        return load_model(path)

    def check(self) -> None:
        if not self.path("images"):
            return
        first = self.study.images[0].volume
        refuse_coarse_pixels(self.study.images, self.step)
        if self.step.model not in self.awaited:
            channel_roles(first, self.model(), self.step)
        if path := self.path("thresholds"):
            read_thresholds(path, self.step.smoothing_nm)

    def estimate(self) -> Estimate:
        images = self.study.images
        return detection_estimate([image.volume for image in images], self.step, images[0].near)

    def serial_seconds(self) -> float:
        return _SERIAL_SECONDS * len(self.study.images) if self.path("images") else 0

    def compute(self, checkpoints: Checkpoints) -> xr.Dataset:
        step, settings = self.step, CountOptions(**self.step.options(CountOptions))
        sources = step.thresholds, step.thresholds_from, step.controls
        with self.waiting():
            return count_study(self.study, self.model(), settings, self.reading, *sources, checkpoints)
