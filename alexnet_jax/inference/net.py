"""A trained net, restored from its run folder."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
from jax.tree_util import Partial

from alexnet_jax.data import pipeline
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.data.preprocessing import Preprocessing, centre_crop, ten_crops
from alexnet_jax.errors import UserError
from alexnet_jax.inference import editing, forward
from alexnet_jax.inference import images as inputs
from alexnet_jax.inference.engine import Engine
from alexnet_jax.inference.images import Fit, Images
from alexnet_jax.inference.lesions import Lesion, Masks, masks_of
from alexnet_jax.inference.readout import Readout
from alexnet_jax.inference.receptive_fields import ReceptiveField, receptive_fields
from alexnet_jax.model.alexnet import AlexNet, Params
from alexnet_jax.ops.backend import no_slower
from alexnet_jax.parallel.mesh import provide_cpu_devices
from alexnet_jax.run.description import Description
from alexnet_jax.run.weights import Choice, read_weights, write_run

BATCH_SIZE = 256
# Batches in flight on a CPU: one is decoded while another runs.
THREADS = 2
_MOST_THREADS = 8  # On accelerators. Each holds a batch, with all that is read from it.


class Prediction(NamedTuple):
    label: str  # The class folder's name.
    probability: float
    name: str | None = None  # A readable name, where one is known.


def load(run: str | Path, step: Choice = "best", precision: str = "float32") -> "Net":
    """Restores a net for inference, without its optimizer's state.

    Args:
        run: A run folder, or one of its checkpoints.
        step: "best" on validation (the latest if there is none yet), "latest", or a step.
        precision: What the layers compute in: "float32", or "bfloat16" where that is quicker.
    """
    if precision not in ("float32", "bfloat16"):
        raise UserError(f"precision must be float32 or bfloat16, not {precision!r}")
    provide_cpu_devices(2)  # So that two towers can still be trained side by side afterwards.
    description, params, step = read_weights(run, step)
    model = AlexNet(description.architecture, no_slower(precision))
    return Net(description, step, Engine(model, description.preprocessing, params))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Net:
    """Images are paths, files, Pillow images, arrays or tensors: one, or any number.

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

    @property
    def params(self) -> Params:
        """The module's weights, on JAX's default device. An array put there takes effect."""
        return self.engine.params

    @property
    def classes(self) -> tuple[str, ...]:
        """The label of each logit."""
        return self.description.classes

    @property
    def layers(self) -> list[str]:
        """The names that `features` takes."""
        return self.description.architecture.feature_names

    def receptive_field(self, layer: str) -> ReceptiveField:
        """The size, stride and offset of the pixels that the layer's units see."""
        Readout.of(self.description.architecture, layer)
        return receptive_fields(self.description.architecture)[layer]

    def with_params(self, params: Params) -> "Net":
        """Another net, with these weights in place of its own: all of them, or only some."""
        about, own = self.description, self.engine.current_params()
        edited = editing.merged(own, params)
        edited = editing.checked(about.architecture, edited, jax.tree.leaves(own))
        engine = Engine(self.module, about.preprocessing, edited)
        return dataclasses.replace(self, engine=engine)

    def save(self, folder: str | Path) -> None:
        """Writes a new run folder, for `load`, the commands and fine-tuning."""
        # With a config, it would pass for a run whose training can be resumed.
        about = dataclasses.replace(self.description, config=None)
        write_run(folder, about, jax.device_get(self.engine.current_params()))

    def preprocess(self, images: Images, *, fit: Fit | None = None) -> np.ndarray:
        """The module's input, float32 [N, crop, crop, 3]."""
        normalise = functools.partial(forward.net_input, self.description.preprocessing)
        return self._over(images, fit, lambda batch: normalise(self._centre(batch, fit)))

    def probabilities(
        self,
        images: Images,
        ten_crop: bool = False,
        *,
        fit: Fit | None = None,
        lesion: Lesion | Sequence[Lesion] | None = None,
    ) -> np.ndarray:
        """[N, classes]: the softmax of the centre crop, or its mean over the paper's ten crops.

        `fit` and `lesion` are as in `features`.
        """
        if ten_crop and fit == "none":
            raise UserError('ten_crop takes crops, which fit="none" rules out')
        masks = self.masks(lesion)
        return self._over(
            images,
            fit,
            lambda batch: self.decoded_probabilities(batch, ten_crop, masks, fit),
            axis=int(isinstance(masks, list)),
        )

    def predict(
        self,
        images: Images,
        top: int = 5,
        ten_crop: bool = False,
        *,
        fit: Fit | None = None,
        lesion: Lesion | None = None,
    ) -> list[list[Prediction]]:
        """For each image, the `top` likeliest classes, likeliest first."""
        if isinstance(self.masks(lesion), list):
            raise UserError("predict takes one lesion; probabilities takes a list of them")
        return [
            ranked(row, self.classes, self.description.names, top)
            for row in self.probabilities(images, ten_crop, fit=fit, lesion=lesion)
        ]

    def features(
        self,
        images: Images,
        layers: str | Sequence[str],
        *,
        before_activation: bool = False,
        tower: int | None = None,
        pool: Literal["mean", "max"] | None = None,
        fit: Fit | None = None,
        lesion: Lesion | Sequence[Lesion] | None = None,
    ) -> dict[str, np.ndarray]:
        """Each layer's activations for the centre crop: [N, H, W, channels] or [N, units].

        Args:
            layers: Some of `net.layers`. The last of those is the logits.
            before_activation: Read conv and fc layers before their ReLU.
            tower: Keep only this tower's channels or units: 0 or 1.
            pool: Reduce over height and width, to [N, channels].
            fit: How a picture becomes a square, if not as in training. "none" neither scales nor
                crops, and the convolutional layers then take any size.
            lesion: By layer, the channels or units to zero after the activation function, such as
                {"conv2": range(128)}; or {"tower": 1}. A list of lesions adds a first axis.
        """
        readout = Readout.of(self.description.architecture, layers, before_activation, tower, pool)
        masks = self.masks(lesion)
        found = self._over(
            images,
            fit,
            lambda batch: self.decoded_features(batch, readout, masks, fit),
            axis=int(isinstance(masks, list)),
        )
        return {layer: found[layer] for layer in readout.layers}

    def function(
        self,
        layers: str | Sequence[str],
        *,
        before_activation: bool = False,
        tower: int | None = None,
        pool: Literal["mean", "max"] | None = None,
        lesion: Lesion | None = None,
    ) -> Callable[[Any], dict[str, jax.Array]]:
        """`features` with `fit="none"` as a pure function, for any JAX transform.

        It takes floats [N, H, W, 3] or [N, H, W, 1], on a scale of 0 to 1. It is also a pytree of
        its weights: as an argument of a jitted function, it keeps them out of the compiled program.
        """
        net, params = self.description.architecture, self.engine.current_params()
        readout = Readout.of(net, layers, before_activation, tower, pool)
        needed = net.layers if forward.reads_denses(net, readout) else net.convs
        return Partial(
            _pure(self.module, self.description.preprocessing, readout),
            {layer.name: dict(params[layer.name]) for layer in needed},
            {} if lesion is None else masks_of(net, lesion),
        )

    def masks(self, lesion: Lesion | Sequence[Lesion] | None) -> Masks | list[Masks] | None:
        """A `lesion` argument, checked, in the form that the `decoded_` methods take."""
        net = self.description.architecture
        if isinstance(lesion, list | tuple) and lesion:
            return [masks_of(net, each) for each in lesion]
        return None if lesion is None else masks_of(net, lesion)  # type: ignore[arg-type]

    def decoded_probabilities(
        self,
        batch: np.ndarray,
        ten_crop: bool = False,
        masks: Masks | list[Masks] | None = None,
        fit: Fit | None = None,
    ) -> np.ndarray:
        """For at most `BATCH_SIZE` images that are framed already: [N, size, size, 3]."""
        architecture = self.description.architecture
        views = ten_crops(batch, architecture.crop) if ten_crop else [self._centre(batch, fit)]
        crops = np.concatenate(views) if ten_crop else views[0]
        last = architecture.layer_names[-1]
        parts = pipeline.chunks(crops, BATCH_SIZE) or [crops]
        logits = np.concatenate([self._read(p, Readout((last,)), masks)[last] for p in parts], -2)
        logits -= logits.max(-1, keepdims=True)
        logits /= self.description.temperature
        softmax = np.exp(logits, out=logits)
        softmax /= softmax.sum(-1, keepdims=True)
        by_view = softmax.reshape(*softmax.shape[:-2], len(views), len(batch), len(self.classes))
        return np.asarray(by_view.mean(-3)) if ten_crop else softmax

    def decoded_features(
        self,
        batch: np.ndarray,
        readout: Readout,
        masks: Masks | list[Masks] | None = None,
        fit: Fit | None = None,
    ) -> dict[str, np.ndarray]:
        """For a batch as in `decoded_probabilities`."""
        return self._read(self._centre(batch, fit), readout, masks)

    def framing(self, fit: Fit | None = None) -> Framing:
        """The run's own, or with another `fit`."""
        if fit is not None and fit not in get_args(Fit):
            raise UserError(f"fit must be one of {', '.join(get_args(Fit))}, not {fit!r}")
        own = self.description.preprocessing.framing
        return own.fitted(fit, self.description.architecture.crop) if fit else own

    def _read(
        self, images: np.ndarray, readout: Readout, masks: Masks | list[Masks] | None
    ) -> dict[str, np.ndarray]:
        if not isinstance(masks, list):
            return self.engine.read(images, readout, masks)
        each = self.engine.sweep(images, readout, masks)
        return dict(jax.tree.map(lambda *arrays: np.stack(arrays), *each))

    def _centre(self, batch: np.ndarray, fit: Fit | None) -> np.ndarray:
        return batch if fit == "none" else centre_crop(batch, self.description.architecture.crop)

    def _over[Result](
        self,
        images: Images,
        fit: Fit | None,
        function: Callable[[np.ndarray], Result],
        axis: int = 0,
    ) -> Result:
        """Applies a function of decoded batches to all images, and joins its arrays."""
        framing = self.framing(fit)

        def apply(chunk: Sequence[inputs.ImageLike]) -> list[Result]:
            problems: inputs.Problems = {}
            batches = inputs.decode_in_runs(chunk, framing, problems)
            results = [function(batch) for batch in batches if not problems]
            if problems:
                raise UserError(next(iter(problems.values())))
            return results

        def join(*parts: np.ndarray) -> np.ndarray:
            inputs.require_one_shape(part.shape[axis + 1 :] for part in parts)
            return np.concatenate(parts, axis) if len(parts) > 1 else parts[0]

        groups = inputs.in_groups(images, framing)
        results = [r for group in groups for found in in_batches(apply, group) for r in found]
        return jax.tree.map(join, *results)  # type: ignore[no-any-return]


@functools.lru_cache
def _pure(model: AlexNet, preprocessing: Preprocessing, readout: Readout) -> Callable[..., Any]:
    """The same object each time, so that a caller's `jax.jit` knows it again."""
    return jax.jit(functools.partial(forward.activations, model, preprocessing, readout))


def in_batches[Result](function: Callable[[Any], Result], items: Any) -> Iterator[Result]:
    """Applies the function to each run of `BATCH_SIZE` items, in order, a few at a time."""
    if len(items) <= BATCH_SIZE:
        return iter([function(items)])
    threads = THREADS if jax.default_backend() == "cpu" else min(_MOST_THREADS, pipeline.cores())
    return pipeline.in_parallel(function, pipeline.chunks(items, BATCH_SIZE), threads)


def ranked(
    probabilities: np.ndarray, classes: Sequence[str], names: Mapping[str, str], top: int
) -> list[Prediction]:
    if top < 1:
        raise UserError(f"top must be at least 1, not {top}")
    order = np.argsort(-probabilities, kind="stable")[:top]
    return [Prediction(classes[i], float(probabilities[i]), names.get(classes[i])) for i in order]
