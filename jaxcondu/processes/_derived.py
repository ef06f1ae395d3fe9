"""Processes made from others."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from .._checks import require_instance
from .._inputs import as_function
from ..laws import Law
from ._base import Process
from ._independent import Discrete, Normal


class _Mapped(Process):
    process: Process

    @abc.abstractmethod
    def map(self, value: Array) -> Array: ...

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        return jax.vmap(self.map)(self.process.draw(key, n))

    def marginal(self) -> Law:
        return self.process.marginal().image(self.map)

    def consecutive(self, k: int) -> Law:
        return self.process.consecutive(k).image(lambda values: jax.vmap(self.map)(values))

    def mixing_rate(self) -> ArrayLike:
        return self.process.mixing_rate()


class Transformed(_Mapped):
    """fn of each value of a process. It can change the dimension, or make atoms."""

    fn: Callable

    def __init__(self, process: Process, fn: Callable):
        require_instance(process, Process, "process", "jaxcondu.processes.AR1(0.7)")
        self.process, self.fn = process, as_function(fn, "fn")

    def map(self, value: Array) -> Array:
        result = jnp.asarray(self.fn(value))
        if result.ndim > 1:
            raise ValueError(f"`fn` must return a scalar or a vector for one value, not shape {result.shape}.")
        return result


class UniformMargins(_Mapped):
    """A process with each coordinate put through its own distribution function."""

    def __init__(self, process: Process):
        require_instance(process, Process, "process", "jaxcondu.processes.AR1(0.7)")
        self.process = process

    def map(self, value: Array) -> Array:
        return self.process.marginal().tails(value)[0]

    def coefficient_at(self, lag: Array) -> Array:
        return self.process.coefficient_at(lag)


class Sphere(_Mapped):
    """Independent points, uniform on the unit sphere in R^d: a support of dimension d − 1."""

    def __init__(self, d: int = 2):
        self.process = Normal(d)

    def map(self, value: Array) -> Array:
        return value / jnp.linalg.norm(value)

    def coefficient_at(self, lag: Array) -> Array:
        return jnp.zeros(())


class Mixture(Process):
    """At each time, the value of one of several processes, chosen independently with these probabilities."""

    processes: tuple[Process, ...]
    choice: Discrete

    def __init__(self, processes: Any, probabilities: Any):
        self.processes, self.choice = tuple(processes), Discrete(probabilities)
        for process in self.processes:
            require_instance(process, Process, "processes", "[Normal(), Discrete([1], [0.5])]")
        if len(self.processes) != len(self.choice.probabilities):
            raise ValueError("`probabilities` must have one entry for each of `processes`.")

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        for_choice, *keys = jax.random.split(key, 1 + len(self.processes))
        paths = [process.draw(key, n) for process, key in zip(self.processes, keys)]
        if len({path.shape for path in paths}) > 1:
            raise ValueError(f"`processes` must have values of one shape, not {[p.shape[1:] for p in paths]}.")
        return jnp.stack(paths)[self.choice.draw(for_choice, n), jnp.arange(n)]

    def mixing_rate(self) -> ArrayLike:
        return slowest_rate(*self.processes)


def slowest_rate(*processes: Process) -> Array:
    """The mixing rate of independent processes taken together."""
    return jnp.array([process.mixing_rate() for process in processes], float).min()
