"""The authors' released recipe, where it differs from their paper."""

from ml_collections import ConfigDict

from alexnet_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.preset = "released"
    config.model.lrn_alpha /= config.model.lrn_n
    config.optimizer.decay_biases = False
    config.optimizer.bias_rate = 2.0
    config.augment.lighting_power = 0.5
    config.schedule.kind = "steps"
    return config
