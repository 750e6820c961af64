"""A table of one's own as a config: four towers on 64-pixel crops, trained with AdamW.

alexnet --config examples/own_table.py --data photos --workdir runs/four
"""

from ml_collections import ConfigDict

import alexnet_jax as ax


def get_config() -> ConfigDict:
    config = ax.load_config("default")
    config.model.table = ax.Architecture(
        "four",
        towers=4,
        crop=64,
        convs=(
            ax.Conv("edges", 64, 5, (2, 2), stride=2, lrn=True, pool=True),
            ax.Conv("textures", 128, 3, (1, 1), pool=True),
            ax.Conv("parts", 128, 3, (1, 1), cross_connected=True, pool=True),
        ),
        # The trainer gives the last layer a unit for each class in the data.
        denses=(ax.Dense("objects", 512), ax.Dense("head", 10, drops_input=True)),
    )
    config.input.scale = True
    config.init.scheme = "he"
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 0.001
    config.optimizer.weight_decay = 0.05
    config.schedule.kind = "cosine"
    config.epochs = 20
    config.batch_size = 32
    return config
