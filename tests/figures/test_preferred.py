import numpy as np
import pytest

import alexnet_jax as ax
from alexnet_jax.figures import preferred


@pytest.fixture(scope="module")
def net(run):
    """Channel 0 of conv1 likes red and dislikes the other colours, and channel 1 likes blue."""
    kernel = np.zeros((11, 11, 3, 10))
    kernel[..., 0], kernel[..., 1] = (1, -1, -1), (-1, -1, 1)
    return ax.load(run).with_params({"conv1": {"kernel": kernel / 100}})


def test_a_patch_is_the_part_of_the_photo_that_drives_the_unit(net):
    photo = np.full((1, 72, 72, 3), 128, np.uint8)
    photo[0, 24:35, 44:55], photo[0, 40:51, 12:23] = (255, 0, 0), (0, 0, 255)
    for channel, colour in enumerate([(1, 0, 0), (0, 0, 1)]):
        (patch,) = preferred.patches(net, "conv1", channel, photo)
        np.testing.assert_array_equal(patch, np.broadcast_to(colour, (11, 11, 3)))


def test_an_optimised_image_is_what_the_kernel_likes(net):
    red, blue = preferred.optimised(net, "conv1", np.arange(2))
    assert red.shape == (11, 11, 3)
    assert abs(red - (1, 0, 0)).max() < 0.05 and abs(blue - (0, 0, 1)).max() < 0.05
