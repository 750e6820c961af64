"""A training loop of one's own: AdamW, with a tower on each of two devices."""

import jax
import numpy as np
import optax

import alexnet_jax as ax

architecture = ax.Architecture(
    "mine",
    towers=2,
    crop=32,
    convs=(
        ax.Conv("first", 32, 5, (2, 2), lrn=True, pool=True),
        ax.Conv("second", 64, 3, (1, 1), cross_connected=True, pool=True),
    ),
    denses=(ax.Dense("wide", 256), ax.Dense("last", 4, drops_input=True)),
)
mesh = ax.make_mesh(model=2, data=1)  # Before anything else starts JAX.
model, key, random = ax.AlexNet(architecture), jax.random.key(0), np.random.default_rng(0)
state = ax.create_state(model, optax.adamw(1e-3), mesh, key)


def gratings(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy stripes at one of four angles, with pixels from about -128 to 128."""
    labels, (y, x) = random.integers(4, size=count), np.mgrid[:32, :32]
    angles, phases = labels[:, None, None] * np.pi / 4, random.uniform(0, 7, (count, 1, 1))
    stripes = 60 * np.sin(x * np.cos(angles) + y * np.sin(angles) + phases)
    return np.float32(stripes[..., None] + random.normal(0, 30, (count, 32, 32, 3))), labels


for step in range(1, 41):
    state, metrics = ax.train_step(state, *gratings(32), key)
    if step % 10 == 0:
        print(f"step {step}: loss {metrics['loss']:.3f}")

# The same weights, with no mesh at all.
images, labels = gratings(200)
logits = model.apply({"params": jax.device_get(state.params)}, images)
print(f"accuracy: {np.mean(logits.argmax(1) == labels):.0%}")
