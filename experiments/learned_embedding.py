"""Gradients reach the covariates: learning, through `estimate`, the one direction in ten that drives a variance."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcondu as cu

from .harness import Run, panels

DIRECTION = np.array([3, -2, 1, 1, 0, 0, 0, 0, 1, 0]) / 4
MODEL = cu.models.Regression(
    cu.processes.VARMA(0.5 * np.eye(10), [], 0.75), 0, lambda x: jnp.exp(jnp.tanh(x @ DIRECTION))
)


def main(run: Run) -> None:
    x, y = MODEL.sample(jax.random.key(0), run.sizes(3000)[-1])
    optimizer, held = optax.adam(optax.cosine_decay_schedule(0.1, 50)), len(x) // 10

    def loss(embedding, key):
        """The Gaussian log-loss of a held-out batch. The embedding's length acts as the bandwidth."""
        batch = jax.random.choice(key, len(x), (held,), replace=False)
        z, present = x @ embedding, jnp.ones(len(x)).at[batch].set(0)
        variance = cu.estimate(
            cu.statistics.Variance(), cu.weights.Kernel(0.3), z, y, z[batch], sample_weight=present
        )
        return jnp.mean(jnp.log(variance + 0.05) + y[batch] ** 2 / (variance + 0.05))

    def step(carry, key):
        embedding, state = carry
        update, state = optimizer.update(jax.grad(loss)(embedding, key), state)
        return (embedding + update, state), abs(embedding @ DIRECTION) / jnp.linalg.norm(embedding)

    start = 0.1 * jax.random.normal(jax.random.key(1), (10,))
    _, cosines = jax.lax.scan(step, (start, optimizer.init(start)), jax.random.split(jax.random.key(2), 50))
    run.claim(
        f"its cosine with the true direction goes from {cosines[0]:.2f} to {cosines[-1]:.3f}", cosines[-1] > 0.97
    )

    figure, (axes,) = panels(1)
    axes.plot(cosines)
    axes.set(xlabel="step", ylabel="cosine with the true direction", ylim=(0, 1.02))
    run.save(figure)
