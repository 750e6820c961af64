"""Random crops, flips and lighting (paper §4.1), on the device, inside the training step."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alexnet_jax.data.dataset import Statistics
from alexnet_jax.data.images.geometry import PAD
from alexnet_jax.data.preprocessing import Preprocessing
from alexnet_jax.ops.resize import resized_boxes

_MOST_STRETCH = 0.15  # With zoom, of one side of a crop.
_MOST_SHRINK = 0.2  # Of a whole picture.


class Draws(NamedTuple):
    """The random choices for a batch, a row to an image."""

    corner: jax.Array  # [N, 2]: the crop's top and left; whole numbers unless it has `sides`.
    flip: jax.Array  # bool [N]
    light: jax.Array  # [N, 3]: added to every pixel, on a scale of 0 to 255.
    sides: jax.Array | None = None  # [N, 2]: the height and width to resize from, with zoom.


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How training varies an image.

    Attributes:
        crop: Whether crops lie anywhere, or always in the centre.
        flip: Whether half of the images are mirrored.
        lighting: The deviation of each alpha in the paper's sum; 0 for no lighting.
        lighting_power: The power of the eigenvalues in that sum: 1 in the paper's text.
        zoom: Not the paper's. Above 0, a crop's sides span from 1 - zoom to all of the image's.
    """

    crop: bool = True
    flip: bool = True
    lighting: float = 0.1
    lighting_power: float = 1.0
    zoom: float = 0.0

    def draw(
        self,
        key: jax.Array,
        images: int,
        size: int,
        crop: int,
        statistics: Statistics,
        fit: str = "crop",
    ) -> Draws:
        """For a whole batch of images, each `size` pixels a side."""
        slack = size - crop
        corner_key, flip_key, light_key = jax.random.split(key, 3)
        least, most = (0, slack) if self.crop else (slack // 2, slack // 2)
        alphas = self.lighting * jax.random.normal(light_key, (images, 3))
        draws = Draws(
            jax.random.randint(corner_key, (images, 2), least, most + 1),
            jax.random.bernoulli(flip_key, 0.5 * self.flip, (images,)),
            lighting(alphas, statistics, self.lighting_power),
        )
        zoom = self.zoom if fit == "crop" else _MOST_SHRINK
        if not (self.crop and zoom):
            return draws
        scale, stretch, place = jax.random.uniform(corner_key, (3, images, 2))
        shares = (1 - zoom * scale[:, :1]) * (1 + _MOST_STRETCH * (2 * stretch - 1))
        shares = jnp.clip(shares, 1 - zoom, 1)
        # A whole picture is shrunk and moved about within the crop, so that no edge is ever lost.
        sides = size * shares if fit == "crop" else size / shares
        return draws._replace(corner=place * (size - sides), sides=sides)


def lighting(alphas: jax.Array, statistics: Statistics, power: float = 1.0) -> jax.Array:
    """[p1, p2, p3] [alpha1 lambda1, alpha2 lambda2, alpha3 lambda3]^T for alphas [N, 3]."""
    scaled = np.array(statistics.eigenvalues)[:, None] ** power * np.array(statistics.eigenvectors)
    return jnp.matmul(alphas, (255 * scaled).astype(np.float32), precision="highest")


def augment(images: jax.Array, draws: Draws, crop: int, preprocessing: Preprocessing) -> jax.Array:
    """From uint8 [N, size, size, 3] to the net's input [N, crop, crop, 3]."""

    def cut(image: jax.Array, corner: jax.Array) -> jax.Array:
        rows = image.reshape(len(image), -1)
        return lax.dynamic_slice(rows, (corner[0], 3 * corner[1]), (crop, 3 * crop))

    # A row of pixels is one axis here, and each stage stands alone, so that a CPU can vectorise it.
    if draws.sides is None:
        rows = lax.optimization_barrier(jax.vmap(cut)(images, draws.corner))
        rows = jnp.where(draws.flip[:, None, None], _mirrored(rows), rows)
    else:
        mirrored = draws.sides * jnp.stack([jnp.zeros_like(draws.flip), draws.flip], 1)
        box = draws.corner + mirrored, draws.sides - 2 * mirrored
        whole, size = preprocessing.framing.fit != "crop", images.shape[1]
        longest = size / (1 - _MOST_SHRINK * whole)
        rows = lax.collapse(resized_boxes(images, *box, crop, longest, PAD * whole), 2)
    rows = rows + jnp.tile(draws.light, (1, crop))[:, None]
    return preprocessing.normalise(rows.reshape(-1, crop, crop, 3))


def _mirrored(rows: jax.Array) -> jax.Array:
    """Reverses the pixels of rows [N, H, W * 3]. Reversing the bytes turns RGB into BGR, so red
    and blue then change places again."""
    bgr = lax.optimization_barrier(jnp.pad(rows[..., ::-1], ((0, 0), (0, 0), (2, 2))))
    channel = np.arange(rows.shape[-1])[None, None] % 3
    return jnp.where(
        channel == 0, bgr[..., 4:], jnp.where(channel == 1, bgr[..., 2:-2], bgr[..., :-4])
    )
