"""Kernels for the torsos that they declare here. Any other torso runs through PyTorch."""

from itertools import takewhile

from torch import nn

from qfleet.agent.noisy import NoisyLinear

# The first layer's pixels are compared four at a time, and channels are computed 16 at a time.
WORD_PIXELS, LANES = 4, 16
LARGEST_KERNEL = 16
_AFTER_FLATTEN = {nn.Linear, NoisyLinear, nn.LayerNorm, nn.Identity, nn.ReLU}


def plain_convolutions(torso: nn.Module) -> list[nn.Conv2d]:
    """Those of a torso whose distinct windows can be found, and otherwise none."""
    layers = list(torso) if type(torso) is nn.Sequential else []
    kinds = list(map(type, layers))
    count = len(list(takewhile(lambda kind: kind is not nn.Flatten, kinds))) // 2
    convolutions = [layer for layer in layers if type(layer) is nn.Conv2d]
    is_plain = (
        kinds[: 2 * count + 1] == [nn.Conv2d, nn.ReLU] * count + [nn.Flatten]
        and set(kinds[2 * count + 1 :]) <= _AFTER_FLATTEN
        and list(torso.children()) == layers  # A layer that is used twice is listed once.
        and not any(layer._forward_pre_hooks or layer._forward_hooks for layer in torso.modules())
        and all(map(_is_plain, convolutions))
        and not any(it.kernel_size[0] % WORD_PIXELS for it in convolutions[:1])
        and not any(it.stride[0] % WORD_PIXELS for it in convolutions[:1])
    )
    return convolutions if is_plain else []


def can_compile(torso: nn.Module) -> bool:
    """Whether `CompiledTorso` can act for it."""
    if not (convolutions := plain_convolutions(torso)):
        return False
    rest = list(torso.children())[2 * len(convolutions) + 1 :]
    return [type(layer) for layer in rest if type(layer) is not nn.Identity] in (
        [nn.Linear, nn.ReLU],
        [nn.Linear, nn.LayerNorm, nn.ReLU],
    ) and all(
        (bias := getattr(layer, "bias", ())) is not None and len(bias) % LANES == 0
        for layer in torso.children()
    )


def _is_plain(layer: nn.Conv2d) -> bool:
    (height, width), (down, across) = layer.kernel_size, layer.stride
    is_square = height == width <= LARGEST_KERNEL and down == across
    return is_square and (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1)
