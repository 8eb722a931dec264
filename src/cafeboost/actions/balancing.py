"""Class-balanced fine-tuning of the head."""

from dataclasses import replace

from cafeboost.actions.herding import Exemplars
from cafeboost.losses.distillation import FeatureDistillation, SpatialDistillation
from cafeboost.schedule import Schedule
from cafeboost.stage import Stage


def balancing_stage(main: Stage, schedule: Schedule) -> Stage:
    """Trains the head's rows on the exemplars with `main`'s loss, less the terms that have no gradient there."""
    constant = FeatureDistillation | SpatialDistillation
    return replace(
        main,
        name="balance",
        slot="balance",
        setup=(),
        schedule=schedule,
        rows=Exemplars(),
        rates={"": 0.0, "head.weights": 1.0, "head.biases": 1.0},
        freeze_statistics=True,
        taps=False,
        terms={role: term for role, term in main.terms.items() if not isinstance(term, constant)},
    )
