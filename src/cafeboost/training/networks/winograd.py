"""Winograd's F(4 x 4, 3 x 3) convolves with a quarter of the multiplications (Lavin and Gray, 2016).

torch's CPU kernels multiply directly. Here every step is a matrix product: 6 x 6 tiles of the input and the filters
are carried into a domain where convolving is one product over the channels at each of 36 points, and then back.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# Nearer to 1 than the usual 0, 1, -1, 2, -2, which halves the rounding error. The sixth point is infinity.
_POINTS = (0.0, 2 / 3, -2 / 3, 1.5, -1.5)
_TILE, _SPAN = 4, 6
_TILES_AT_ONCE = 128  # so that a piece stays in the cache through all its steps
# Outside these, the transforms cost more than they save.
_FEWEST_CHANNELS, _FEWEST_PIXELS, _LONGEST_SIDE = 40, 512, 32
# With AVX-512, torch's convolution can be twice as fast as its matrix product, which undoes the saving.
SUITS_PROCESSOR = torch.backends.cpu.get_cpu_capability() != "AVX512"


class Transforms(NamedTuple):
    inputs: Tensor  # points x tiles x side
    outputs: Tensor  # likewise
    filters: Tensor  # 36 x 9


class WinogradConv(nn.Conv2d):
    """Convolves by Winograd's method, or as usual where that is faster and in an exported model."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not _pays(x):
            return super().forward(x)
        transforms = _transforms(x.shape[2])
        filters = transforms.filters @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
        y = _Convolve.apply(x.permute(0, 2, 3, 1), filters.view(-1, self.in_channels, self.out_channels), transforms)
        return (y if self.bias is None else y.add_(self.bias)).permute(0, 3, 1, 2)


def _pays(x: Tensor) -> bool:
    count, channels, height, width = x.shape
    plain = x.device.type == "cpu" and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    # One image alone is also how FLOPs are counted, and those must be the direct method's, as in the papers.
    large = count > 1 and channels >= _FEWEST_CHANNELS and count * height * width >= _FEWEST_PIXELS
    return SUITS_PROCESSOR and plain and large and _TILE <= height == width <= _LONGEST_SIDE


class _Convolve(torch.autograd.Function):
    """Convolves count x side x side x channels. The backward pass is the same three steps, transposed."""

    @staticmethod
    def forward(context: Any, x: Tensor, filters: Tensor, transforms: Transforms) -> Tensor:
        y, size = x.new_empty(*x.shape[:3], filters.shape[2]), _TILES_AT_ONCE // transforms.inputs.shape[1] ** 2
        kept = []
        for piece, target in zip(x.split(size), y.split(size), strict=True):
            tiles = _spread(piece, transforms.inputs)
            _collect(tiles @ filters, transforms.outputs, target)
            kept += [tiles] * context.needs_input_grad[1]
        context.save_for_backward(filters, *kept)
        context.transforms, context.size = transforms, size
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (of_y,), (filters, *kept) = gradients, context.saved_tensors
        of_x, of_filters = of_y.new_empty(*of_y.shape[:3], filters.shape[1]), torch.zeros_like(filters)
        for index, (piece, target) in enumerate(zip(of_y.split(context.size), of_x.split(context.size), strict=True)):
            tiles = _spread(piece, context.transforms.outputs)
            _collect(tiles @ filters.mT, context.transforms.inputs, target)
            if kept:
                of_filters.baddbmm_(kept[index].mT, tiles)
        return of_x, of_filters, None


def _spread(images: Tensor, transform: Tensor) -> Tensor:
    """Transform the columns and then the rows, giving 36 x (tiles of all images) x channels."""
    (_, side, _, channels), tiles, matrix = images.shape, transform.shape[1], transform.flatten(0, 1)
    half = (matrix @ images.permute(1, 2, 0, 3).reshape(side, -1)).view(len(matrix), side, -1)
    whole = torch.bmm(matrix.expand(len(matrix), -1, -1), half)
    return whole.view(_SPAN, tiles, _SPAN, -1).transpose(1, 2).reshape(_SPAN**2, -1, channels)


def _collect(points: Tensor, transform: Tensor, images: Tensor) -> None:
    """Apply the transpose of `_spread`, into `images`."""
    (count, side, _, channels), tiles, matrix = images.shape, transform.shape[1], transform.flatten(0, 1)
    whole = points.view(_SPAN, _SPAN, tiles, -1).transpose(1, 2).reshape(len(matrix), len(matrix), -1)
    half = torch.bmm(matrix.T.expand(len(matrix), -1, -1), whole).view(len(matrix), -1)
    images.copy_((matrix.T @ half).view(side, side, count, channels).permute(2, 0, 1, 3))


@cache
@torch.inference_mode(False)
def _transforms(side: int) -> Transforms:
    """Return Toom-Cook's matrices, laid along a whole side so that they also cut the tiles and pad with zeros."""
    at_infinity = torch.eye(_SPAN).double()[-1:]
    powers = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(_SPAN)
    every, filters, result = (torch.cat([powers[:, :terms], at_infinity[:, -terms:]]) for terms in (_SPAN, 3, _TILE))
    tiles = -(-side // _TILE)
    inputs, outputs = torch.zeros(2, _SPAN, tiles, _TILE * tiles + 2)
    for tile in range(tiles):
        inputs[:, tile, _TILE * tile :][:, :_SPAN] = every.inverse().T
        outputs[:, tile, _TILE * tile :][:, :_TILE] = result
    return Transforms(
        inputs[..., 1 : side + 1].contiguous(), outputs[..., :side].contiguous(), torch.kron(filters, filters).float()
    )
