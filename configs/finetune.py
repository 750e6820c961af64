"""A short, gentle schedule for starting from another run: set init.run."""

from ml_collections import ConfigDict

from alexnet_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.epochs = 15
    config.batch_size = 32
    config.optimizer.learning_rate = 0.001
    config.schedule.kind = "cosine"
    config.schedule.warmup = 0.1
    return config
