"""How long runs will take here: their planned passes, at the pace of a few real ones."""

import time
from dataclasses import replace
from typing import NamedTuple

import torch

from cafeboost.core.progress import Progress
from cafeboost.data.lazy import LazyImages
from cafeboost.study.bench.planning import planned_work
from cafeboost.study.bench.scenario import Scenario
from cafeboost.study.config import RunConfig
from cafeboost.training.augment import Augmenter
from cafeboost.training.building import first_net
from cafeboost.training.engine.feed import passes_per_image
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.method import base_of, plan_of

_TIMED_BATCHES = 5


class Estimate(NamedTuple):
    seconds: float
    base_phase: str | None = None  # the same for runs that will share it
    base_seconds: float = 0.0  # what a run saves that finds it cached


def estimate(config: RunConfig, scenario: Scenario, paces: dict[str, float]) -> Estimate:
    """Estimate a run's time. `paces` keeps what has been measured, so that each network is timed once."""
    recipe, general = config.recipe, config.recipe.general
    passes = sum(planned_work(recipe, scenario))
    stage = plan_of(recipe, next(recipe.tasks(scenario.sizes))).stages[0]
    shape = None if isinstance(scenario.train.pixels, LazyImages) else scenario.train.shape
    network = repr((general.backbone, general.image_size, general.augment.crop, shape, config.compute))
    if network not in paces:
        paces[network] = _seconds_per_pass(config, scenario)
    if not stage.schedule.epochs or config.compute.cache is False:
        return Estimate(paces[network] * passes)
    # Good enough for an estimate. The cache itself goes by a digest of everything.
    images = (scenario.digest, scenario.sizes[0], general.mean, general.std, general.augment, general.seed)
    start = repr((network, images, base_of(recipe).head(1), replace(stage, without=frozenset())))
    shared = scenario.train_counts[0] * stage.schedule.epochs * passes_per_image(stage, False)
    return Estimate(paces[network] * passes, start, paces[network] * shared)


@torch.no_grad()
def _seconds_per_pass(config: RunConfig, scenario: Scenario) -> float:
    runtime = Runtime(config.compute)
    net, framing = first_net(config.recipe, scenario.train.take(slice(16)), Progress())
    runtime.place(net)
    pixels = torch.zeros(runtime.inference_batch(framing.shape), *framing.shape, device=runtime.device)
    images, times = net.prepare(Augmenter.of(config.recipe.general.augment).plain(pixels)), []
    for _ in range(_TIMED_BATCHES):
        started = time.perf_counter()
        runtime.trunk(net.backbone.eval(), images, taps=False).pooled.sum().item()
        times.append(time.perf_counter() - started)
    return min(times) / len(images)
