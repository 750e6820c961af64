"""What the presets do on small, uneven sets."""

import numpy as np
import pytest

from alexnet_jax import Architecture, load_config
from alexnet_jax.training.settings import Settings


@pytest.mark.parametrize(
    ("classes", "changes", "bias"),
    [(1000, {}, 1), (21841, {}, 1), (10, {}, 0.1), (10, {"init.bias_classes": 0}, 1)],
)
def test_the_biases_start_lower_only_below_the_papers_classes(classes, changes, bias):
    net = Architecture.from_table("paper", classes)
    initializer = Settings.of(load_config("default", changes)).model(net).initializer
    np.testing.assert_allclose(initializer.biases(net, net.denses[0])(None, (1,)), bias)
