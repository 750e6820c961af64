"""The four-layer net for CIFAR-10's 32x32 images (paper §3.1 and §3.3)."""

from ml_collections import ConfigDict

from alexnet_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.preset = "cifar"
    config.epochs = 30
    config.log_every = 50
    config.model.table = "cifar"
    config.input.size = 32
    config.input.crop = 24
    config.init.middle_std = 0.01
    config.init.bias = 0.0
    config.augment.lighting = 0.0
    config.optimizer.learning_rate = 0.004
    config.schedule.kind = "cosine"
    config.schedule.warmup = 0.05
    return config
