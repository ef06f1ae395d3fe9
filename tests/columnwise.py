"""Posteriors of a normal pair whose columns are observed separately, on a fine grid in float64."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

# The cells' edges include the halves, where rounding jumps.
AXIS = (np.arange(-280, 280) + 0.5) / 40


def posteriors(model, density, x):
    """Each point's probabilities of the cells, from the noise's density."""
    prior = multivariate_normal(*model.state.marginal().moments()).pdf(np.stack(np.meshgrid(AXIS, AXIS)).T)
    signal = np.asarray(model.link(AXIS), float)
    for point in np.asarray(x, float):
        first, second = density((point[:, None] - signal) / float(model.scale))
        masses = first[:, None] * prior * second
        yield masses / masses.sum()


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
