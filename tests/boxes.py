"""A Gaussian state under uniform noise, whose posterior is the prior on a box if each coordinate's link rises."""

import itertools

import numpy as np


def box_moments(model, points, inverse_link):
    """The posterior's means and covariances by Gauss-Legendre quadrature, for noise on [−1, 1]."""
    precision = np.linalg.inv(np.asarray(model.state.autocovariance(0)[0], float))
    nodes, weights = (
        np.array(list(itertools.product(each, repeat=len(precision))))
        for each in np.polynomial.legendre.leggauss(14)
    )
    low, high = (inverse_link(np.asarray(points, float)[:, None] + side * float(model.scale)) for side in (-1, 1))
    y = low + (high - low) * (1 + nodes) / 2
    mass = weights.prod(1) * np.exp(-(y @ precision * y).sum(2) / 2)
    mass /= mass.sum(1, keepdims=True)
    means = np.einsum("pn,pni->pi", mass, y)
    return means, np.einsum("pn,pni,pnj->pij", mass, *[y - means[:, None]] * 2)
