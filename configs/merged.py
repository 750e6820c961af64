"""One path in place of two towers: every layer reads all of the one before."""

from ml_collections import ConfigDict

from alexnet_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.preset = "merged"
    config.model.table = "merged"
    return config
