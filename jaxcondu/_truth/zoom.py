"""A posterior in coordinates of its own, which put a lattice's nodes where its mass is.

Queries then share no work on the nodes, so this is a last resort.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._compiler import stored
from .._numerics import product
from ..laws._base import Continuous, Derived, Node, Repeated, moved
from .rules import REACH, WIDE, lattice, log_node_density, transported

# The nodes with which to find the mass, and the most weight that one may have if they are to miss no mode.
SURVEYED, _HEAVIEST = 2**19, 0.1


class _Zoomed(Derived):
    centre: Float[Array, " dimension"]
    root: Float[Array, "dimension dimension"]

    def transport(self, z: Array) -> Node:
        own = self._place(z)
        y, log_ratio = self.base.transport(own.clip(-REACH, REACH))
        return y, sum(z**2 / 2 - own**2 / 2 + _log_stretch(z), log_ratio)

    def inside(self, z: Array, cell: ArrayLike) -> ArrayLike:
        return self.base.inside(self._place(z), cell)

    def _place(self, z: Array) -> Array:
        """Like Student's t with 2 degrees of freedom, the nodes reach far into any tail."""
        return jnp.stack(stored(list(moved(jnp.exp(z / 2) - jnp.exp(-z / 2), self.centre, self.root))))


def zoomed(law: Continuous, count: int) -> tuple[Continuous, Float[Array, ""]]:
    """The same law, and the mass that a lattice of this size could then overlook."""
    z, log_weights, cell = lattice(SURVEYED, law.dimension)
    z = jnp.asarray(z, float)
    weights = abs(jax.lax.stop_gradient(transported(law, z, log_weights, WIDE * cell).weights))
    centre = product("in,n->i", z, weights / weights.sum())
    gaps = z - centre[:, None]
    covariance = product("in,jn->ij", gaps * weights, gaps) + (cell / 8) ** 2 * np.eye(law.dimension)
    root = jnp.linalg.cholesky(covariance)

    inner = 2 * jnp.arcsinh(product("ij,jn->in", jnp.linalg.inv(root), gaps) / 2)
    density = log_node_density(count, inner) - _log_stretch(inner).sum(0) - jnp.log(jnp.diag(root)).sum()
    sparse = density + np.log(10) < log_node_density(SURVEYED, z)
    overlooked = weights.sum(where=sparse | (abs(z) > REACH - 2).any(0))
    return _replaced(law, centre, root), jnp.where(weights.max() < _HEAVIEST, overlooked, 1)


def _replaced(law: Continuous, centre: Array, root: Array) -> Continuous:
    """The prior's coordinates are the ones to change, so that a blur follows the nodes' new spacing."""
    if isinstance(law, Derived) and not isinstance(law, Repeated):
        return eqx.tree_at(lambda law: law.base, law, _replaced(law.base, centre, root))
    return _Zoomed(law, centre, root)


def _log_stretch(z: Array) -> Array:
    return jnp.log(jnp.exp(z / 2) + jnp.exp(-z / 2)) - np.log(2)
