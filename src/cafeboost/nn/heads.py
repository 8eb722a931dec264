"""A head grows by one block of rows per task. Freezing a block keeps even weight decay away from it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.core.errors import InputError

_KMEANS_ITERATIONS = 50


class Head(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.weights = nn.ParameterList()

    def grow(self, classes: int) -> None:
        """Add a block of random rows, which is then `weights[-1]`."""
        self.weights.append(self._uniform(classes, self.width))

    @torch.no_grad()
    def imprint(self, features: Tensor, labels: Tensor) -> None:
        """Start the newest block's rows as their classes' mean unit features, at the older rows' mean length."""
        *old, new = self.weights
        length = torch.cat(old).norm(dim=-1).mean() if old else 1.0
        features, first = F.normalize(features), sum(map(len, old))
        for row in range(len(new)):
            own = features[labels == first + row]
            if not len(own):
                raise InputError(f"the new class {first + row} has no feature to start from")
            new[row] = length * self._directions(own)

    def widen(self, extra: int) -> None:
        """Make room for wider features. The new columns start at zero and lie idle while features are narrow."""
        self.width += extra
        for index, block in enumerate(self.weights):
            self.weights[index] = nn.Parameter(F.pad(block.detach(), (0, extra)))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return each class's similarity (before any scale) and logit."""
        raise NotImplementedError

    def along(self, features: Tensor, direction: Tensor) -> Tensor:
        """Return the part of the logits that is due to the features' component along a unit `direction`."""
        _, logits = self(direction[None])
        return (F.normalize(features) @ direction)[:, None] * logits

    def _directions(self, features: Tensor) -> Tensor:
        return F.normalize(features.mean(0), dim=0)

    def _weight(self, features: Tensor) -> Tensor:
        return torch.cat(list(self.weights))[..., : features.shape[1]]

    def _uniform(self, *shape: int) -> nn.Parameter:
        bound = 1 / math.sqrt(self.width)
        return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class LinearHead(Head):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.biases = nn.ParameterList()

    def grow(self, classes: int) -> None:
        super().grow(classes)
        self.biases.append(self._uniform(classes))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = F.linear(features, self._weight(features), torch.cat(list(self.biases)))
        return logits, logits

    def along(self, features: Tensor, direction: Tensor) -> Tensor:
        return (features @ direction)[:, None] * (self._weight(features) @ direction)


class CosineHead(Head):
    """LUCIR's head, which returns each class's cosine, and its logit: the cosine times one learned scale.

    It has no classes until `grow` adds them. Move it to your device again after that.
    """

    def __init__(self, width: int, scale: float = 1.0) -> None:
        super().__init__(width)
        self.scale = nn.Parameter(torch.tensor(scale))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        cosines = F.linear(F.normalize(features), F.normalize(self._weight(features)))
        return cosines, self.scale * cosines


class ProxyHead(Head):
    """Softly pools several proxies per class, as the local similarity classifier does (Douillard et al., 2020)."""

    def __init__(self, width: int, proxies: int, radius: float = 1.0, scale: float = 1.0) -> None:
        super().__init__(width)
        self.proxies, self.radius = proxies, radius
        self.scale = nn.Parameter(torch.tensor(scale))

    def grow(self, classes: int) -> None:
        self.weights.append(nn.Parameter(torch.randn(classes, self.proxies, self.width) / math.sqrt(self.width)))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        cosines = F.linear(F.normalize(features), F.normalize(self._weight(features).flatten(0, 1)))
        closeness = 2 * self.radius**2 * (cosines.unflatten(1, (-1, self.proxies)) - 1)
        similarities = (closeness.softmax(2) * closeness).sum(2)
        return similarities, self.scale * similarities

    def _directions(self, features: Tensor) -> Tensor:
        # As in the authors' code, the centres are not normalised.
        return kmeans(features.cpu(), self.proxies).to(features.device)


def kmeans(points: Tensor, count: int) -> Tensor:
    """Run Lloyd's algorithm from a k-means++ start. With few distinct points, some centres coincide."""
    centres = points[torch.randint(len(points), (1,))]
    while len(centres) < count:
        gaps = torch.cdist(points, centres).amin(1).square()
        centres = torch.cat([centres, points[torch.multinomial(gaps + 1e-12, 1)]])
    for _ in range(_KMEANS_ITERATIONS):
        members = F.one_hot(torch.cdist(points, centres).argmin(1), count).T.to(points.dtype)
        sizes = members.sum(1, keepdim=True)
        moved = torch.where(sizes > 0, members @ points / sizes, centres)
        if torch.equal(moved, centres):
            break
        centres = moved
    return centres
