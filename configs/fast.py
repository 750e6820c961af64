"""The paper's layers, with the later habits that make them accurate sooner on a small set."""

from ml_collections import ConfigDict

from alexnet_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.preset = "fast"
    config.epochs = 11
    config.least_epoch_steps = 20
    config.balance = True
    config.input.size = 228
    config.input.crop = 192
    config.input.scale = True
    config.augment.zoom = 0.5
    config.init.scheme = "he"
    config.model.lrn = False  # On scaled input it is all but a constant factor.
    config.model.dropout = 0.3
    config.model.inverted_dropout = True
    config.optimizer.label_smoothing = 0.1
    config.optimizer.learning_rate = 0.03
    config.optimizer.momentum = 0.8
    config.optimizer.nesterov = True
    config.optimizer.muon_rate = 1.3
    config.optimizer.muon_decay = 0.1
    config.schedule.kind = "linear"
    config.schedule.small_crops = 0.8
    config.schedule.warmup = 0.05
    config.schedule.warmup_steps = 50  # A twentieth of a short run is only a few steps.
    return config
