"""From a trained net to a classifier of your own, on a hundred photos or a few thousand."""

from ml_collections import ConfigDict

from alexnet_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.preset = "finetune"
    config.init.run = "pretrained:bvlc"
    config.init.freeze = "2"  # The most general layers, and the dearest to train.
    config.epochs = 8
    config.least_epoch_steps = 8
    config.batch_size = 32
    config.balance = True
    config.augment.zoom = 0.5
    config.optimizer.name = "relative"  # So the scale of the net's activations does not matter.
    config.optimizer.learning_rate = 0.0003
    config.optimizer.label_smoothing = 0.1
    config.schedule.kind = "cosine"
    config.schedule.warmup = 0.1
    return config
