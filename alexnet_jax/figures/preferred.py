"""What units of each convolutional layer respond to: patches of photos, and an optimised image."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from alexnet_jax.data.dataset import NO_LABEL, Examples
from alexnet_jax.data.preprocessing import centre_crop
from alexnet_jax.figures.page import TOWER_COLOURS, Section, shortened
from alexnet_jax.inference.evaluation import sample
from alexnet_jax.inference.net import Net, in_batches
from alexnet_jax.inference.readout import Readout
from alexnet_jax.inference.receptive_fields import ReceptiveField

_CHANNELS, _PATCHES = 4, 5  # For each tower, and for each channel.
_MOST_SEARCHED = 2_000
_STEPS, _RATE, _COLOUR = 40, 0.35, 0.4


def sections(net: Net, examples: Examples) -> Iterator[Section]:
    architecture = net.description.architecture
    layers = tuple(conv.name for conv in architecture.convs)
    searched, peaks = _peaks(net, examples, layers)
    for number, layer in enumerate(layers, 1):
        by_tower = peaks[layer].std(0).reshape(architecture.towers, -1)
        first = np.arange(architecture.towers)[:, None] * by_tower.shape[1]
        channels = first + np.sort(np.argsort(-by_tower, axis=1)[:, :_CHANNELS], axis=1)
        best = np.argsort(-peaks[layer][:, channels.ravel()], axis=0)[:_PATCHES].T
        rows = [
            [image, *patches(net, layer, channel, examples.load(indices, net.framing()).images)]
            for image, channel, indices in zip(
                optimised(net, layer, channels.ravel()),
                channels.ravel().tolist(),
                searched[best],
                strict=True,
            )
        ]
        caption = (
            f"A unit sees {net.receptive_field(layer).size} pixels a side. Each row is one of the "
            "channels whose response varies most between photos. It has an image made by gradient "
            f"ascent, and then the patches that drive it most in {len(searched):,} photos. Grey is "
            "beyond a photo's edge."
        )
        title = f"What {shortened(layer)} prefers"
        yield Section(f"preferred-{number}", title, caption, _figure(channels, rows))


def _peaks(
    net: Net, examples: Examples, layers: tuple[str, ...]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Some readable examples, and in each layer their channels' greatest sums."""

    def search(indices: np.ndarray) -> Any:
        images, labels, _ = examples.load(indices, net.framing())
        readout, read = Readout(layers, before_activation=True, pool="max"), labels != NO_LABEL
        return indices[read], net.decoded_features(images[read], readout)

    found = in_batches(search, sample(examples, _MOST_SEARCHED))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)  # type: ignore[no-any-return]


def patches(net: Net, layer: str, channel: int, photos: np.ndarray) -> list[np.ndarray]:
    """From each framed photo, what the channel's most driven unit sees."""
    sums = net.decoded_features(photos, Readout((layer,), before_activation=True))[layer]
    crops = centre_crop(photos, net.description.architecture.crop) / np.float32(255)
    return [
        _seen(crop, net.receptive_field(layer), np.unravel_index(plane.argmax(), plane.shape))
        for crop, plane in zip(crops, sums[..., channel], strict=True)
    ]


def optimised(net: Net, layer: str, channels: np.ndarray) -> list[np.ndarray]:
    """For each channel, what one of its units sees of an image that was made to drive it."""
    field = net.receptive_field(layer)
    side = min(field.size + field.stride, net.description.architecture.crop)
    function = net.function(layer, before_activation=True)
    units = jax.eval_shape(function, np.zeros((1, side, side, 3), "f4"))[layer].shape[1]
    middle = min(max(0, round(((side - field.size) / 2 - field.offset) / field.stride)), units - 1)
    x = np.random.default_rng(0).normal(0, 0.01, (len(channels), side, side, 3)).astype("f4")
    for _ in range(_STEPS):  # Inside a compiled loop, a CPU's convolutions are far slower.
        x = _ascend(layer, middle, function, channels, x)
    return [_seen(image, field, (middle, middle)) for image in expit(np.asarray(x))]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _ascend(
    layer: str, unit: int, function: Callable[..., Any], channels: jax.Array, x: jax.Array
) -> jax.Array:
    """A step for the images' logits x [channels, side, side, 3]. Unless the gradient's fine detail
    and colour are damped, it gives mostly noise (Olah, Mordvintsev and Schubert, 2017)."""
    count, side, _, _ = x.shape
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    damping = (1 / np.maximum(frequency, 1 / 32)).astype("f4")[None, :, :, None]

    def drive(x: jax.Array) -> jax.Array:
        return function(jax.nn.sigmoid(x))[layer][jnp.arange(count), unit, unit, channels].sum()  # type: ignore[no-any-return]

    spectrum = jnp.fft.rfft2(jax.grad(drive)(x), axes=(1, 2))
    slope = jnp.fft.irfft2(spectrum * damping, (side, side), axes=(1, 2))
    slope = _COLOUR * slope + (1 - _COLOUR) * slope.mean(-1, keepdims=True)
    return x + _RATE * slope / (abs(slope).max((1, 2, 3), keepdims=True) + 1e-30)


def _seen(image: np.ndarray, field: ReceptiveField, unit: tuple[Any, ...]) -> np.ndarray:
    """The unit's field in an image [side, side, 3], but no more than the image's side of it."""
    size = min(field.size, len(image))
    starts = [field.offset + place * field.stride + (field.size - size) // 2 for place in unit]
    margin = size + max(map(abs, starts))
    padded = np.pad(image, ((margin, margin), (margin, margin), (0, 0)), constant_values=0.5)
    return padded[starts[0] + margin :, starts[1] + margin :][:size, :size].copy()


def _figure(channels: np.ndarray, rows: list[list[np.ndarray]]) -> Figure:
    """Towers side by side, in pairs. A tower's rows are one picture, which is quick to draw."""
    (towers, each), size = channels.shape, len(rows[0][0])
    columns, gap = min(towers, 2), max(1, size // 16)
    lines = -(-towers // columns)
    figure = Figure(figsize=(9, lines * (0.35 + each * 8.4 / columns / (_PATCHES + 1))))
    for tower, numbers in enumerate(channels):
        sheet = np.array(rows[tower * each : (tower + 1) * each])
        sheet = np.pad(sheet, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=1)
        axes = figure.add_subplot(lines, columns, tower + 1)
        axes.imshow(sheet.swapaxes(1, 2).reshape(each * (size + gap), -1, 3))
        axes.set_title(f"Tower {tower}", color=TOWER_COLOURS[tower % len(TOWER_COLOURS)])
        axes.set_yticks((np.arange(each) + 0.5) * (size + gap) - gap, list(map(str, numbers)))
        axes.tick_params(length=0, labelbottom=False)
        axes.set_frame_on(False)
    return figure
