"""The description that our own exports carry in their metadata."""

import json
from collections.abc import Mapping
from pathlib import Path

from alexnet_jax.errors import UserError
from alexnet_jax.run.description import FORMAT_VERSION, Description

KEY = "alexnet_jax"


def description_in(metadata: Mapping[str, str], path: Path) -> Description:
    try:
        fields = json.loads(metadata[KEY])
        if fields["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer alexnet-jax: upgrade to open it")
        return Description.from_json(fields)
    except (KeyError, ValueError, TypeError) as error:
        raise UserError(f"{path} has a damaged description: {error!r}") from error
