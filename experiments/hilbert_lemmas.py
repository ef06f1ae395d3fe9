"""Devroye, Györfi and Krzyżak's Lemmas 2 and 3, and the failure of strong convergence in their section 3."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxcondu as cu

from .harness import Run, mean_and_error, panels

MEAN, HILBERT, UNIFORM = cu.statistics.Mean(), cu.weights.Hilbert(), cu.processes.Uniform()


def lemmas(key, n):
    """The nearest row's share of the weight at 0, and Lemma 3's sum for θ = 1/2 over ln n."""
    u = UNIFORM.sample(key, n)
    share = cu.estimate(MEAN, HILBERT, u, u == u.min(), at=0)
    return share, (1 / u).sum(where=u < 0.5) / n / jnp.log(n)


def events(key, length):
    """How often B_n occurs in each octave of n, how often it should, and |m_n| at its last occurrence."""
    for_x, for_y = jax.random.split(key)
    x, y = UNIFORM.sample(for_x, length), jax.random.rademacher(for_y, (length,))
    weights = 1 / abs(x - 0.5)
    earlier = jnp.append(jnp.inf, jnp.cumsum(weights)[:-1])
    occurs, chance = (weights > 2 * earlier) & jnp.isfinite(weights), 1 / earlier
    last = (occurs * jnp.arange(length)).max()
    size = abs(cu.estimate(MEAN, HILBERT, x, y, at=0.5, sample_weight=jnp.arange(length) <= last))
    octaves = [slice(2**j, 2 ** (j + 1)) for j in range(1, length.bit_length() - 1)]
    return jnp.array([[occurs[each].sum(), chance[each].sum()] for each in octaves]).T, size


def main(run: Run) -> None:
    figure, (left, right) = panels(2)
    sizes, keys = run.sizes(100, 3000, 100_000), jax.random.split(jax.random.key(0), run.replicates(1000))
    shares, sums = np.array([jax.lax.map(functools.partial(lemmas, n=n), keys) for n in sizes]).swapaxes(0, 1)
    means, errors = mean_and_error(shares, 1)
    run.claim(f"Lemma 2: the largest weight's mean share falls: {means.round(3)}", np.diff(means) < -3 * errors[1:])
    medians, ranges = np.median(sums, 1), np.subtract(*np.quantile(sums, [0.75, 0.25], axis=1))
    run.claim(
        f"Lemma 3: Z / ln n gathers at 1, with medians {medians.round(2)} and quartile ranges {ranges.round(2)}",
        # Z − ln n tends to a Landau law with median 1.09. A median's error is about the range over √count.
        (abs(medians - 1 - 1.09 / np.log(sizes)) < 4 * ranges / np.sqrt(len(keys)))
        & (ranges[-1] < 0.6 * ranges[0]),
    )
    left.plot(sizes, means, "o-", label="Lemma 2: mean largest share")
    left.errorbar(sizes, medians, ranges / 2, fmt="s-", label=r"Lemma 3: $Z / \ln n$")
    left.set(xscale="log", xlabel="$n$", ylim=(0, 2.3))
    left.legend(frameon=False, loc="upper right")

    keys = jax.random.split(jax.random.key(1), run.replicates(4000))
    counts, sizes = jax.lax.map(functools.partial(events, length=32 if run.tiny else 2**15), keys)
    seen, expected = np.asarray(counts).sum(0)
    n = 1.5 * 2.0 ** np.arange(1, len(seen) + 1)
    run.claim(f"§3: B_n keeps occurring: {seen[-1]:.0f} times in the last octave, on {len(keys):,} paths", seen > 0)
    run.claim("as often as its conditional probabilities say", abs(seen - expected) < 4 * np.sqrt(expected))
    run.claim(
        "which is more than 0.2 / ln n an octave, a divergent series", (expected / len(keys) > 0.2 / np.log(n))[2:]
    )
    run.claim(f"on B_n, |m_n| is at least 1/3 (the least was {sizes.min():.3f})", sizes > 1 / 3 - 1e-4)
    right.errorbar(n, seen / len(keys), 2 * np.sqrt(seen) / len(keys), fmt="o", label="seen")
    right.plot(n, expected / len(keys), label="expected")
    right.set(xscale="log", xlabel="$n$", ylabel="events $B_n$ a path and octave", ylim=(0, None))
    right.legend(frameon=False)
    run.save(figure)
