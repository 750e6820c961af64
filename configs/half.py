"""The paper's one-GPU net, with half the kernels in conv1 to conv4."""

from ml_collections import ConfigDict

from alexnet_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.preset = "half"
    config.model.table = "half"
    return config
