"""Posteriors of a hidden normal pair, on a fine grid in float64."""

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

# The cells' edges include the halves, where rounding jumps.
AXIS = (np.arange(-280, 280) + 0.5) / 40


def posteriors(model, density, x):
    """Each point's probabilities of the cells, from the noise's density."""
    states = np.stack(np.meshgrid(AXIS, AXIS)).T
    prior = multivariate_normal(*model.state.marginal().moments()).pdf(states)
    signals = np.asarray(jax.vmap(jax.vmap(model.link))(states), float)
    signals = [_without_repeats(each) for each in np.moveaxis(signals, 2, 0)]
    for point in np.asarray(x, float):
        u, v = (density((at - signal) / float(model.scale)) for at, signal in zip(point, signals))
        masses = u * prior * v
        yield masses / masses.sum()


def _without_repeats(table):
    return next(each for each in (table[:1], table[:, :1], table) if (each == table).all())


def kendall(model, density, x1, x2):
    def signed(masses, axis):
        return 2 * masses.cumsum(axis) - masses - masses.sum(axis, keepdims=True)

    laws = (posteriors(model, density, x) for x in (x1, x2))
    return np.array([np.vdot(first, signed(signed(second, 0), 1)) for first, second in zip(*laws)])


def means(model, density, x):
    return np.array([[AXIS @ each.sum(1), AXIS @ each.sum(0)] for each in posteriors(model, density, x)])


def disguised(link):
    """The same function, which `Latent` must now treat as one that mixes its columns."""
    return lambda y: link(np.eye(len(y)) @ y)


EITHER_GUISE = pytest.mark.parametrize("guise", [lambda link: link, disguised], ids=["columnwise", "disguised"])
