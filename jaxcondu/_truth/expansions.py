"""m(x_1, …, x_k) as a fixed function of features of each point, which have fewer variables to interpolate in."""

import dataclasses
import math

import jax.numpy as jnp
from jaxtyping import Array

from ..statistics import Custom, Label, Mean, SumOfProducts
from . import histograms, sums, waves
from .features import Expansion, Features, Rows
from .ladder import Ladder, Points
from .low_rank import pairs_expansion, triples_expansion
from .methods import POLYNOMIAL
from .wave_fitting import series_expansion


def expansion(ladder: Ladder) -> Expansion:
    part, problem = ladder.part, ladder.problem
    apart = part.order > 1 and len(ladder.points) > 1
    if apart and isinstance(part, SumOfProducts):
        return _by_factors(ladder, part)
    if problem.shared and problem.dimension == math.prod(problem.row):
        if isinstance(part, histograms.STATISTICS):
            return _by_histograms(ladder) if apart else _on_diagonal(_by_histograms(ladder))
        if apart and isinstance(part, waves.STATISTICS):
            return series_expansion(part, ladder.law_at, ladder.accuracy.tolerance, ladder.budget)
    if apart and problem.shared and isinstance(part, Custom | Label):
        if part.order == 2 and problem.dimension > 1:
            return pairs_expansion(ladder)
        if part.order == 3 and problem.dimension <= 2 and problem.outputs <= 8:
            return triples_expansion(ladder)
    return Expansion(lambda _, points: _integrated(ladder, points))


def _integrated(ladder: Ladder, points: Points) -> Features:
    ladder = dataclasses.replace(ladder, accuracy=ladder.accuracy._replace(for_anchors=True))
    (value, defined), doubt, requirements = ladder.climb(points, None, 0.5)
    # A point near an anchor whose largest rule falls a little short would get no better from the ladder.
    conditions = [doubt <= 32, defined, *requirements.values()]
    sound = jnp.hstack([each.reshape(len(doubt), -1) for each in conditions]).all(1, keepdims=True)
    return Features(jnp.where(sound, value.reshape(len(doubt), -1), jnp.nan)[:, None], jnp.zeros((1, 1, 1)))


def _by_factors(ladder: Ladder, part: SumOfProducts) -> Expansion:
    """The features are the means of h's factors."""
    flat = sums.FlatFactors(part, ladder.problem.row)

    def features(_: None, points: Points) -> Features:
        centre = flat.centre(ladder.law_at(ladder.points[0][0]))
        of_factors = dataclasses.replace(
            ladder,
            part=Mean() if isinstance(part, POLYNOMIAL) else Custom(lambda factors: factors, 1),
            laws=lambda points: [ladder.law_at(points[0]).image(lambda y: flat.at(y - centre))],
            accuracy=ladder.accuracy._replace(tolerance=ladder.accuracy.tolerance / part.order),
        )
        return _integrated(of_factors, points)

    def combine(_: None, *slots: Rows) -> Array:
        return flat.mean_of_h([slot[0] for slot in slots])

    return Expansion(features, part.order, combine)


def _by_histograms(ladder: Ladder) -> Expansion:
    return Expansion(
        lambda _, points: histograms.features(ladder.law_at, points[0], ladder.accuracy.tolerance, ladder.budget),
        ladder.part.order,
        lambda _, *slots: histograms.combine(ladder.part, *(slot[0] for slot in slots)),
        most_anchors=512,
    )


def _on_diagonal(form: Expansion) -> Expansion:
    """Where all slots have one point, m itself is the only feature needed."""

    def features(_: None, points: Points) -> Features:
        values, errors = form.features(None, points)
        exact, rough = (form.means(None, [each] * form.slots)[:, None] for each in (values, values + errors))
        return Features(exact, rough - exact)

    return Expansion(features, most_anchors=form.most_anchors)
