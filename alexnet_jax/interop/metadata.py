"""What an exported net carries besides its weights."""

import json

from alexnet_jax.run.description import Description
from alexnet_jax.run.importing import exported


def metadata(description: Description) -> dict[str, str]:
    """Each value is JSON. `mean` and `std` are for RGB on a scale of 0 to 255."""
    preprocessing = description.preprocessing
    steps: dict[str, object] = {
        "size": preprocessing.framing.size,
        "crop": description.architecture.crop,
        "mean": preprocessing.mean,
        "std": preprocessing.std,
    }
    if preprocessing.framing.levels:
        steps["levels"] = preprocessing.framing.levels
    if preprocessing.framing.fit != "crop":
        steps["fit"] = preprocessing.framing.fit
    parts: dict[str, object] = {
        "classes": description.classes,
        "names": description.names,
        "preprocessing": steps,
    }
    parts["temperature"] = description.temperature
    # The config stays behind: it may hold the paths of the user's own folders.
    parts[exported.KEY] = description.to_json() | {"config": None}
    return {key: json.dumps(value) for key, value in parts.items()}
