"""Zhou et al., "Revisiting Class-Incremental Learning with Pre-Trained Models", IJCV 2025."""

from pydantic import PositiveInt

from cafeboost.nn.heads import CosineHead, Head
from cafeboost.training.method import Frozen
from cafeboost.training.networks.adapters import Adapted
from cafeboost.training.networks.backbone import Backbone
from cafeboost.training.stage import Plan, Task


class APER(Frozen):
    """Adapters trained on the first task, then class means of the adapted and the plain feature."""

    name = "aper"
    title = "APER"
    headline = "ncm"
    for_transformers = True
    refuses = dict.fromkeys(["cafeboost"], "its features are wider after training than in it")

    width: PositiveInt = 64
    """Of each adapter's bottleneck."""
    with_plain: bool = True
    """Join the pretrained network's own feature to the adapted one. RanPAC does not."""

    def backbone_from(self, given: Backbone) -> Backbone:
        return Adapted(given, self.width, self.with_plain)

    def head(self, width: int) -> Head:
        return CosineHead(width)

    def plan(self, plan: Plan, task: Task) -> Plan:
        return super().plan(plan, task).edit("main", rates={"backbone.transformer": 0.0})
