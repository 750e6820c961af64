"""The trainer's wrappers around the core: augmentation, and several steps in one call."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alexnet_jax.data.augment import augment
from alexnet_jax.data.dataset import NO_LABEL
from alexnet_jax.data.feed import Labelled
from alexnet_jax.data.preprocessing import centre_crop
from alexnet_jax.parallel.shardings import BATCH
from alexnet_jax.run.description import Description
from alexnet_jax.training.growing import on_crops
from alexnet_jax.training.loss import Metrics
from alexnet_jax.training.settings import Settings
from alexnet_jax.training.step import TrainState, eval_step, step_keys, train_step


@dataclasses.dataclass(frozen=True, eq=False)
class Dispatch:
    """Its two methods are for `jax.jit`."""

    settings: Settings
    about: Description
    crop: int  # That of training, which may be smaller than the net's.

    def train(
        self,
        state: TrainState,
        batches: Sequence[Any],
        rates: jax.Array,
        count: jax.Array,
        key: jax.Array,
        resident: Labelled | None,
    ) -> tuple[TrainState, Metrics]:
        """Takes a step for each of the first `count` batches, and returns each step's metrics.

        A batch is `Labelled` or, where the whole set is `resident` on the devices, indices into it.
        """

        def step(i: jax.Array, carry: Any) -> tuple[TrainState, Metrics]:
            state, history = carry
            batch = jax.tree.map(lambda *arrays: lax.select_n(i, *arrays), *batches)
            if resident is not None:
                batch = resident[0][batch], jnp.where(batch < 0, NO_LABEL, resident[1][batch])
            images = self._augmented(state, batch[0], step_keys(key, state.step)[0])
            opt_state = state.opt_state._replace(hyperparams={"learning_rate": rates[i]})
            state = state.replace(opt_state=opt_state)
            loss = self.settings.label_smoothing, self.settings.prior
            state, metrics = train_step(state, images, batch[1], key, *loss)
            return state, {name: history[name].at[i].set(metrics[name]) for name in history}

        names = "images", "loss", "top1_error", "top5_error"
        history = dict.fromkeys(names, jnp.zeros_like(rates))
        start = state.replace(model=on_crops(state.model, self.crop))
        end, history = lax.fori_loop(0, count, step, (start, history))
        return end.replace(model=state.model), history

    def validate(self, state: TrainState, batch: Labelled) -> Metrics:
        crops = centre_crop(batch[0], self.about.architecture.crop)
        return eval_step(state, self.about.preprocessing.normalise(crops), batch[1])

    def _augmented(self, state: TrainState, images: jax.Array, key: jax.Array) -> jax.Array:
        """The draws are for the whole batch, so the mesh changes none of them."""
        about, crop = self.about, self.about.architecture.crop
        assert about.statistics
        draws = self.settings.augmentation.draw(
            key,
            len(images),
            images.shape[1],
            crop,
            about.statistics,
            about.preprocessing.framing.fit,
        )
        if self.crop != crop and draws.sides is None:
            draws = draws._replace(sides=jnp.full(draws.corner.shape, float(crop)))
        return jax.shard_map(
            lambda images, draws: augment(images, draws, self.crop, about.preprocessing),
            mesh=state.mesh,
            in_specs=BATCH,
            out_specs=BATCH,
        )(images, draws)
