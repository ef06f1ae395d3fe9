import collections

import jax
import numpy as np
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        if (every := item.get_closest_marker("every")) and not item.get_closest_marker("exhaustive"):
            if seen[item.function] % every.args[0]:
                item.add_marker("exhaustive")
            seen[item.function] += 1


@pytest.fixture(params=["float32", pytest.param("float64", marks=pytest.mark.exhaustive)])
def precision(request):
    """Run in this float type. The value is the relative error that the docs promise for it."""
    with jax.enable_x64(request.param == "float64"):
        yield 1e-4 if request.param == "float32" else 1e-10


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def quick_compiler():
    """For tests on a handful of rows, whose time is all compilation."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled program holds memory mappings, of which a process has a limited number."""
    yield
    jax.clear_caches()
