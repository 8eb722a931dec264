"""Zhou et al., "A Model or 603 Exemplars: Towards Memory-Efficient Class-Incremental Learning", ICLR 2023."""

from pydantic import NonNegativeFloat

from cafeboost.training.actions import branching
from cafeboost.training.method import Base
from cafeboost.training.methods.wa import with_aligning
from cafeboost.training.networks.backbone import Backbone
from cafeboost.training.networks.net import Net
from cafeboost.training.stage import Plan, Task


class MEMO(Base):
    """DER with the early stages shared, so that each phase adds only a last stage."""

    name = "memo"
    title = "MEMO"
    needs_new_classes = "the aligning of weights"
    refuses = branching.REFUSED

    auxiliary: NonNegativeFloat = 1.0
    """Weight of the new stage's own classifier."""
    train_shared: bool = True
    """Go on training the shared stages. The authors freeze them after a large base phase."""
    head_rate: NonNegativeFloat = 1.0
    """The head's learning rate in increments, relative to the rest. Short ones need more for new rows to grow."""

    def backbone_from(self, given: Backbone) -> Backbone:
        given.split()  # one that cannot be split is refused now, and not after the base phase
        return given

    def grow(self, net: Net, task: Task) -> None:
        branching.add_branch(net, task, share_stem=True)

    def plan(self, plan: Plan, task: Task) -> Plan:
        plan = branching.training_new_branch(plan, task, self.auxiliary)
        if not task.index:
            return plan
        frozen = plan["main"].evaluating | (set() if self.train_shared else {"backbone.stem"})
        plan = plan.edit("main", rates=dict.fromkeys(frozen, 0.0) | {"head": self.head_rate}, evaluating=frozen)
        return with_aligning(plan, task, self.name)
