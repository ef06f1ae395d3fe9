"""A user's h of hidden vectors as a short sum of products, without the interpolation between anchors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcondu as cu
from jaxcondu._truth import Truth
from jaxcondu._truth.expansions import expansion
from jaxcondu._truth.integrals import Accuracy


@pytest.mark.parametrize(("order", "dimension"), [(2, 2), (3, 1)])
def test_the_features_of_fresh_points_give_the_mean_of_h(order, dimension):
    """Given x, the state is normal with the mean x/2 and the variance 1/2."""
    factors = np.array([1, -2, 0.5])[:order]
    wave = cu.statistics.Custom(lambda *ys: jnp.cos(sum(c * y.sum() for c, y in zip(factors, ys)) / 2), order)
    model, accuracy = cu.models.Latent(cu.processes.Normal(dimension), jnp.positive), Accuracy(None, 1e-3, True)
    anchors, *points = model.sample(jax.random.key(0), 256 * (1 + order))[0].reshape(
        1 + order, 256, *model.state.shape
    )

    @jax.jit
    def means(anchors, points):
        form = expansion(Truth(wave, model, accuracy)._ladders(points, cu.Budget())[0])
        assert form.slots == order
        fitted = form.suit([anchors], None)
        return form.means(fitted, jnp.split(form.features(fitted, [jnp.concatenate(points)]).values, order))

    phases = factors @ np.reshape(points, (order, 256, -1)).sum(2) / 4
    exact = np.cos(phases) * np.exp(-dimension * (factors**2).sum() / 16)
    assert abs(means(anchors, points)[:, 0] - exact).mean() < accuracy.tolerance
