"""A trained net, restored from its run folder."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import numpy as np

from alexnet_jax.data import pipeline
from alexnet_jax.data.preprocessing import centre_crop, ten_crops
from alexnet_jax.errors import UserError
from alexnet_jax.inference import images as inputs
from alexnet_jax.inference.engine import Engine
from alexnet_jax.inference.images import Images
from alexnet_jax.inference.readout import Readout
from alexnet_jax.model.alexnet import AlexNet, Params
from alexnet_jax.parallel.mesh import provide_cpu_devices
from alexnet_jax.run.description import Description
from alexnet_jax.run.weights import Choice, read_weights

Result = TypeVar("Result")

BATCH_SIZE = 256
# Batches in flight on a CPU: one is decoded while another runs.
THREADS = 2


class Prediction(NamedTuple):
    label: str  # The class folder's name.
    probability: float
    name: str | None = None  # A readable name, where one is known.


def load(run: str | Path, step: Choice = "best", precision: str = "float32") -> "Net":
    """Restores a net for inference, without its optimizer's state.

    Args:
        run: A run folder, or one of its checkpoints.
        step: "best" on validation (the latest if there is none yet), "latest", or a step.
        precision: What the layers compute in: "float32", or "bfloat16", which is quicker.
    """
    if precision not in ("float32", "bfloat16"):
        raise UserError(f"precision must be float32 or bfloat16, not {precision!r}")
    provide_cpu_devices(2)  # So that two towers can still be trained side by side afterwards.
    description, params, step = read_weights(run, step)
    model = AlexNet(description.architecture, precision)
    return Net(description, step, Engine(model, description.preprocessing, params))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Net:
    """Images are paths, files, Pillow images, or uint8 arrays or tensors: one, or any number.

    `net.module.apply({"params": net.params}, net.preprocess(images))` gives the logits, and works
    under `jax.jit`, `jax.grad` and `jax.vmap`.
    """

    description: Description
    step: int
    engine: Engine

    def __repr__(self) -> str:
        name = self.description.architecture.name
        return f"Net({name}, {len(self.classes)} classes, step {self.step})"

    @property
    def module(self) -> AlexNet:
        return self.engine.model

    @functools.cached_property
    def params(self) -> Params:
        """The module's weights, whole, on JAX's default device."""
        with jax.ensure_compile_time_eval():  # The first use may be inside the caller's jit.
            return dict(jax.device_put(self.engine.params))

    @property
    def classes(self) -> tuple[str, ...]:
        """The label of each logit."""
        return self.description.classes

    @property
    def layers(self) -> list[str]:
        """The names that `features` takes."""
        return self.description.architecture.feature_names

    def preprocess(self, images: Images) -> np.ndarray:
        """The module's input, float32 [N, crop, crop, 3]."""
        return self._over(
            images, lambda batch: self.description.preprocessing.normalise(self._centre(batch))
        )

    def probabilities(self, images: Images, ten_crop: bool = False) -> np.ndarray:
        """[N, classes]: the softmax of the centre crop, or its mean over the paper's ten crops."""
        return self._over(images, functools.partial(self.decoded_probabilities, ten_crop=ten_crop))

    def predict(
        self, images: Images, top: int = 5, ten_crop: bool = False
    ) -> list[list[Prediction]]:
        """For each image, the `top` likeliest classes, likeliest first."""
        return [
            ranked(row, self.classes, self.description.names, top)
            for row in self.probabilities(images, ten_crop)
        ]

    def features(
        self,
        images: Images,
        layers: str | Sequence[str],
        *,
        before_activation: bool = False,
        tower: int | None = None,
        pool: Literal["mean", "max"] | None = None,
    ) -> dict[str, np.ndarray]:
        """Each layer's activations for the centre crop: [N, H, W, channels] or [N, units].

        Args:
            layers: Some of `net.layers`. The last of those is the logits.
            before_activation: Read conv and fc layers before their ReLU.
            tower: Keep only this tower's channels or units: 0 or 1.
            pool: Reduce over height and width, to [N, channels].
        """
        readout = Readout(
            (layers,) if isinstance(layers, str) else tuple(layers), before_activation, tower, pool
        )
        readout.check(self.description.architecture)
        found = self._over(images, functools.partial(self.decoded_features, readout=readout))
        return {layer: found[layer] for layer in readout.layers}

    def decoded_probabilities(self, batch: np.ndarray, ten_crop: bool = False) -> np.ndarray:
        """For at most `BATCH_SIZE` images that are framed already: uint8 [N, size, size, 3]."""
        architecture = self.description.architecture
        views = ten_crops(batch, architecture.crop) if ten_crop else [self._centre(batch)]
        crops = np.concatenate(views) if ten_crop else views[0]
        last = architecture.layer_names[-1]
        parts = pipeline.chunks(crops, BATCH_SIZE) or [crops]
        logits = np.concatenate([self.engine.read(part, Readout((last,)))[last] for part in parts])
        odds = np.exp(logits - logits.max(1, keepdims=True))
        softmax = odds / odds.sum(1, keepdims=True)
        return np.asarray(softmax.reshape(len(views), len(batch), len(self.classes)).mean(0))

    def decoded_features(self, batch: np.ndarray, readout: Readout) -> dict[str, np.ndarray]:
        """For a batch as in `decoded_probabilities`."""
        return self.engine.read(self._centre(batch), readout)

    def _centre(self, batch: np.ndarray) -> np.ndarray:
        return centre_crop(batch, self.description.architecture.crop)

    def _over(self, images: Images, function: Callable[[np.ndarray], Result]) -> Result:
        """Applies a function of decoded batches to all images, and joins its arrays."""
        framing = self.description.preprocessing.framing

        def apply(chunk: Sequence[inputs.ImageLike]) -> Result:
            batch, problems = inputs.decode_all(chunk, framing)
            if problems:
                raise UserError(next(iter(problems.values())))
            return function(batch)

        groups = inputs.in_groups(images, framing)
        results = [result for group in groups for result in in_batches(apply, group)]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *results)  # type: ignore[no-any-return]


def in_batches(function: Callable[[Any], Result], items: Any) -> Iterator[Result]:
    """Applies the function to each run of `BATCH_SIZE` items, in order, a few at a time."""
    if len(items) <= BATCH_SIZE:
        return iter([function(items)])
    threads = THREADS if jax.default_backend() == "cpu" else 0
    return pipeline.in_parallel(function, pipeline.chunks(items, BATCH_SIZE), threads)


def ranked(
    probabilities: np.ndarray, classes: Sequence[str], names: Mapping[str, str], top: int
) -> list[Prediction]:
    if top < 1:
        raise UserError(f"top must be at least 1, not {top}")
    order = np.argsort(-probabilities, kind="stable")[:top]
    return [Prediction(classes[i], float(probabilities[i]), names.get(classes[i])) for i in order]
