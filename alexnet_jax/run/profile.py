"""A trace of a few steps, for XProf: `profile/plugins/profile/<time>/<host>.xplane.pb`."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax

from alexnet_jax import locations

_log = logging.getLogger(__name__)

FOLDER = "profile"


@contextlib.contextmanager
def tracing(run: locations.Location) -> Iterator[None]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing each Python call would slow the input's threads.
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            yield
        locations.copy(Path(scratch), run / FOLDER)
    _log.info("Wrote a trace: view it with `xprof --logdir %s`.", run / FOLDER)
