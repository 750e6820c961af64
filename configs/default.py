"""The network and recipe of Krizhevsky, Sutskever and Hinton (2012), and every field there is.

One value differs from the paper's text: see `init.middle_std`. With fewer classes than the
paper had, so does the biases' start: see `init.bias_classes`.
"""

from ml_collections import ConfigDict, FieldReference


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.preset = "default"  # If it changes in a later release, a run keeps its earlier values.
    config.seed = 0
    config.batch_size = 128  # Over all devices.
    config.epochs = 90
    config.least_epoch_steps = 0  # An epoch goes through a small set often enough to fill so many.
    config.balance = False  # Whether every class counts the same, however few images it has.
    config.max_steps = 0  # Stop here and save, without changing any schedule. 0: no limit.

    config.log_every = 10  # Steps.
    config.checkpoint_every = 10_000  # Steps. The best epoch so far is always saved too.
    config.checkpoint_minutes = 10.0
    config.keep_checkpoints = 3  # The latest ones, beside the best.
    config.keep_log_spaced = 0  # Also keep step 0, and so many steps for each tenfold after it.

    # Where and how it runs. None of these changes which examples or random draws a step gets.
    config.mesh = ConfigDict()
    config.mesh.model = 0  # Devices that share the towers. 0: fit the hardware.
    config.mesh.data = 0  # Devices that share the batch. 0: fit the hardware.
    config.precision = "auto"  # "bfloat16" on accelerators that have it, else "float32".
    config.steps_per_dispatch = 0  # 0: a few seconds' worth on a CPU, ten on accelerators.
    config.data_on_device = "auto"  # "always", "never", or on accelerators when the set is small.
    config.input_threads = 0  # 0: one for each core.
    config.input_processes = 0  # That share those threads. 0: several, on a large accelerator host.

    config.model = model = ConfigDict()  # §3
    # One of alexnet_jax/model/tables.py by name, or an Architecture of your own.
    model.table = FieldReference("paper", field_type=object)
    model.towers = 0  # 0: as many as the table has.
    model.width = 1.0  # Scales every layer's kernels and units, for quick experiments.
    model.activation = "relu"  # Or "tanh".
    model.lrn = True
    model.lrn_k = 2.0
    model.lrn_n = 5
    model.lrn_alpha = 1e-4  # Not divided by n.
    model.lrn_beta = 0.75
    model.pool_window = 3  # At stride 2, so 3 overlaps and 2 does not.
    model.dropout = 0.5
    model.inverted_dropout = False  # True scales up in training, not down at test time.

    config.input = ConfigDict()  # §2
    config.input.size = 256
    config.input.crop = 224
    # "crop" keeps the central square. "pad" and "stretch" fit the whole picture into `crop` pixels.
    config.input.fit = "crop"
    config.input.scale = False  # Whether to divide by the training set's deviation.

    config.augment = augment = ConfigDict()  # §4.1
    augment.crop = True
    augment.zoom = 0.0  # Above 0: a crop's sides span 1 - zoom to all of the image, resized.
    augment.flip = True
    augment.lighting = 0.1  # The deviation of each alpha. 0: off.
    augment.lighting_power = 1.0  # Of the eigenvalues.

    config.init = init = ConfigDict()  # §5
    init.scheme = "paper"  # Or "he": a deviation of sqrt(2 / inputs), and no biases.
    init.std = 0.01
    # For conv3 to conv5. The text has 0.01 here too, with which a net of 1,000 classes does not
    # get going; 0.03 is what the authors' released configuration uses.
    init.middle_std = 0.03
    init.bias = 1.0  # For conv2, conv4, conv5, fc6 and fc7. The others start at 0.
    # With fewer classes than this, `bias` is scaled by sqrt(classes / this). 0: never. With few
    # classes, biases of 1 make the first steps so violent that the net can die.
    init.bias_classes = 1000
    init.run = ""  # Fine-tune this run: its layers, weights and preprocessing, for new classes.
    init.freeze = ""  # With init.run: train only the layers after this one, or after so many.

    config.optimizer = optimizer = ConfigDict()  # §5
    # Or "relative", whose rate is a share of each array's length; or one of Optax's, such as
    # "adamw"; or a function from the rate to a transformation.
    optimizer.name = FieldReference("paper", field_type=object)
    optimizer.learning_rate = 0.01
    optimizer.momentum = 0.9
    optimizer.nesterov = False
    optimizer.weight_decay = 0.0005
    optimizer.decay_biases = True
    optimizer.bias_rate = 1.0  # The biases' rate, as a multiple of the kernels'.
    optimizer.muon_rate = 0.0  # Above 0: convolutions step orthogonally, at this times the rate.
    optimizer.muon_decay = 0.0  # The weight decay of those steps.
    optimizer.label_smoothing = 0.0

    config.schedule = schedule = ConfigDict()  # §5
    schedule.kind = "plateau"  # Or "steps"; or "cosine" or "linear", which end at zero.
    schedule.drops = 3  # "plateau" divides the rate by 10 at most so often, each time that
    schedule.patience = 4  # validation error has not improved for this many epochs
    schedule.patience_steps = 200  # and this many steps, since a small set's epochs are short.
    schedule.drop_epochs = (25, 51, 79)  # "steps" divides the rate by 10 after each of these.
    schedule.warmup = 0.0  # The share of training over which the rate rises from zero.
    schedule.warmup_steps = 0  # But over at least so many.
    schedule.small_crops = 0.0  # The first share of training is on smaller crops, for speed.
    return config
