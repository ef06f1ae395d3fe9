"""What models ask of a process."""

import abc
from typing import Any, Generic, TypeVar

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from .._checks import Checked, Requirements, compiled, require_key, whole_number
from ._marginals import Marginal

Draw = TypeVar("Draw")


class Simulator(Checked, Generic[Draw]):
    """A random sequence that is stationary from its first value."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, n: int) -> Draw:
        """`sample`, without its checks and its compilation."""

    def sample(self, key: PRNGKeyArray, n: int) -> Draw:
        """n consecutive values, as a pure function of the key."""
        require_key(key)
        return _sample(self, key, whole_number(n, "n"))


@compiled
def _sample(simulator: Simulator, key: PRNGKeyArray, n: int) -> tuple[Any, Requirements]:
    return simulator.draw(key, n), {}


class Process(Simulator[Array]):
    """A sequence of shape (n,) if d is 1 and (n, d) otherwise, whose coordinates are independent and alike."""

    d: eqx.AbstractVar[int]

    @abc.abstractmethod
    def marginal(self) -> Marginal:
        """The stationary law of one coordinate."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value."""
        return () if self.d == 1 else (self.d,)
