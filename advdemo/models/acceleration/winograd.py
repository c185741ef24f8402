"""3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray 2016, arXiv 1509.09308).

It needs a quarter of the multiplications, and PyTorch's CPU kernels do not offer it.
"""

import math
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TILE_SIDE = 4
INPUT_TILE_SIDE = TILE_SIDE + 2
# In narrower layers the transforms cost more than the saved multiplications.
MIN_CHANNELS = 128


def _build_2d_transform(rows: list[list[float]]) -> Tensor:
    """Return the Kronecker square of a 1D transform, which acts on flattened 2D tiles."""
    matrix = torch.tensor(rows, dtype=torch.float64)
    return torch.kron(matrix, matrix).float()


_INPUT_TRANSFORM = _build_2d_transform(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = _build_2d_transform(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT_TRANSFORM = _build_2d_transform(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def _extract_tiles(features: Tensor, dilation: int, border: int) -> Tensor:
    """Split N×C×H×W into tiles with `border` pixels of overlap, as tiles×pixels×C.

    A dilated convolution is dilation² plain ones on interleaved grids, which are tiled separately.
    """
    _, channels, height, width = features.shape
    span = TILE_SIDE * dilation
    edge = border * dilation
    side = TILE_SIDE + 2 * border
    padding = (0, 0, edge, edge + -width % span, edge, edge + -height % span)
    padded = F.pad(features.permute(0, 2, 3, 1), padding)
    grids = padded.unflatten(2, (-1, dilation)).unflatten(1, (-1, dilation))
    tiles = grids.unfold(1, side, TILE_SIDE).unfold(3, side, TILE_SIDE)
    return tiles.movedim(5, -1).reshape(-1, side * side, channels)


def _transform_tiles(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Left-multiply each pixels×C tile by `matrix`."""
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles)


def _transform_input(features: Tensor, dilation: int) -> Tensor:
    """Return N×C×H×W `features` in the Winograd domain, as tiles×36×C."""
    return _transform_tiles(_INPUT_TRANSFORM, _extract_tiles(features, dilation, border=1))


def _convolve_tiles(
    input_tiles: Tensor, kernels: Tensor, shape: torch.Size, dilation: int
) -> Tensor:
    """Multiply transformed tiles and kernels, and assemble an output with `shape`'s N, H and W."""
    count, _, height, width = shape
    span = TILE_SIDE * dilation
    rows, columns = math.ceil(height / span), math.ceil(width / span)
    products = (input_tiles.transpose(0, 1) @ kernels).transpose(0, 1)
    tiles = _transform_tiles(_OUTPUT_TRANSFORM, products)
    grids = tiles.view(count, rows, dilation, columns, dilation, TILE_SIDE, TILE_SIDE, -1)
    output = grids.permute(0, 1, 5, 2, 3, 6, 4, 7).reshape(count, rows * span, columns * span, -1)
    return output[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _transform_kernels(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the forward and the mirrored backward kernels in the Winograd domain, 36×in×out."""
    taps = weight.detach().permute(2, 3, 0, 1).flatten(0, 1).contiguous()
    # Multiplying by a transposed matrix takes a sixth longer, so the taps are transposed instead.
    forward = torch.tensordot(_KERNEL_TRANSFORM, taps.mT.contiguous(), dims=1)
    return forward, torch.tensordot(_KERNEL_TRANSFORM.flip(1), taps, dims=1)


class _WinogradFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, kernels: tuple[Tensor, Tensor], dilation: int
    ) -> Tensor:
        """Convolve `features` with `kernels`, the transformed `weight`."""
        input_tiles = _transform_input(features, dilation)
        ctx.input_tiles = input_tiles if weight.requires_grad else None
        forward_kernels, ctx.backward_kernels = kernels
        ctx.dilation = dilation
        return _convolve_tiles(input_tiles, forward_kernels, features.shape, dilation).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        """Return the gradients of the input and, if it is trainable, of the weight."""
        gradient_tiles = _transform_input(gradient, ctx.dilation)
        input_gradient = _convolve_tiles(
            gradient_tiles, ctx.backward_kernels, gradient.shape, ctx.dilation
        )
        if ctx.input_tiles is None:
            return input_gradient, None, None, None
        tiles = _transform_tiles(
            _OUTPUT_TRANSFORM.T, _extract_tiles(gradient, ctx.dilation, border=0)
        )
        kernel_gradient = tiles.permute(1, 2, 0) @ ctx.input_tiles.transpose(0, 1)
        taps = torch.tensordot(_KERNEL_TRANSFORM.T, kernel_gradient, dims=1)
        return input_gradient, taps.unflatten(0, (3, 3)).permute(2, 3, 0, 1), None, None


class WinogradConv2d(nn.Module):
    """A replacement for the 3×3 convolution `source` that shares its parameters."""

    def __init__(self, source: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = source.weight, source.bias
        self.dilation = source.dilation[0]
        self._frozen = None if self.weight.requires_grad else _transform_kernels(self.weight)

    def forward(self, features: Tensor) -> Tensor:
        kernels = self._frozen or _transform_kernels(self.weight)
        result: Tensor = _WinogradFunction.apply(features, self.weight, kernels, self.dilation)
        return result if self.bias is None else result.add_(self.bias[:, None, None])


def _is_eligible(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    """Return whether `layer` is a wide 3×3 convolution, which Winograd's algorithm speeds up."""
    return (
        type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.stride, layer.groups) == ((3, 3), (1, 1), 1)
        and layer.padding == layer.dilation in ((1, 1), (2, 2))
        and layer.padding_mode == "zeros"
        and min(layer.in_channels, layer.out_channels) >= MIN_CHANNELS
    )


def count_winograd_elements(network: nn.Module) -> int:
    """Return the element count of the forward and backward kernels that `use_winograd` adds."""
    weight_count = sum(layer.weight.numel() for layer in filter(_is_eligible, network.modules()))
    return 2 * weight_count * INPUT_TILE_SIDE**2 // 9


def use_winograd(network: nn.Module) -> None:
    """Replace eligible convolutions with WinogradConv2d, in place. State-dict keys are kept."""
    for name, layer in list(network.named_modules()):
        if _is_eligible(layer):
            network.set_submodule(name, WinogradConv2d(layer))
