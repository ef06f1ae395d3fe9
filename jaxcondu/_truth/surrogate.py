"""A surrogate for the mean of one h: patches of anchors, each laid where those before it were not accurate."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from .._contraction.batching import map_batches, take, unless_idle
from .expansions import expansion
from .features import Expansion
from .integrals import LOOSE
from .ladder import Ladder
from .patches import Ball, Frame, Patch, choose_anchors, fit
from .trials import Panel, allowed_error, judge_of, likely_means

# Quadrature that holds fewer floats than this, over all the queries, takes less time than a surrogate.
_WORTH_A_SURROGATE = 2**28
# The most anchors in a patch, by the number of variables.
_ANCHORS = {1: 256, 2: 1024, 3: 1536, 4: 2048, 5: 2048, 6: 2048}
# The most patches.
_PATCHES = 12


class Surrogate(NamedTuple):
    frame: Frame
    fitted: PyTree
    # Along a first axis. Those that were not needed vouch for nothing.
    patches: Patch
    # The mean error at the points vouched for, over what is allowed.
    doubt: Float[Array, ""]
    # The most that it may be at the other points, which is the more the rarer they are.
    excess: Float[Array, ""]


class _Progress(NamedTuple):
    go_on: Bool[Array, ""]
    # The likely points that no patch vouches for, and the share of them all that the next one is to take.
    wanted: Bool[Array, " likely"]
    bite: Float[Array, ""]
    # The last kernel's, or at first a typical point's distance from the centre.
    width: Float[Array, ""]
    doubt: Float[Array, ""]

    @property
    def excess(self) -> Float[Array, ""]:
        """The points that are left may use half of the allowance that remains."""
        return jnp.maximum((0.8 - self.doubt) / (2 * self.wanted.mean()), 1)


def surrogate_for(ladder: Ladder, queries: int) -> Surrogate | None:
    """One that would save time at this many queries, distributed like the ladder's."""
    shared, often_short = ladder.problem.shared, ladder.problem.often_short
    floats = ladder.methods[: 1 + often_short][-1].floats
    if ladder.summary(ladder.example) is None:
        return None
    form = expansion(ladder)
    groups = form.groups(ladder.points)
    summaries = [jax.vmap(ladder.summary)(group) for group in groups]
    numbers = summaries[0].shape[1]
    variables = min(numbers, sum(slot[0].size for slot in groups[0]))
    if variables not in _ANCHORS:
        return None
    count = most = min(_most_anchors(ladder, variables), form.most_anchors)
    while count and (4 * count > queries or count > ladder.budget.capacity(2**16)):
        count //= 2
    # The anchors must take less time than the queries would, and so must the linear algebra.
    fewest = max(4 * count, count**3 / (4 * floats), _WORTH_A_SURROGATE / floats)
    if count < min(256 if numbers <= 3 else 1024, most) or queries < fewest:
        return None

    def least(fitted: PyTree) -> tuple[Array, Array]:
        """A further patch may fail, so it must promise more. A posterior's hard points take larger rules."""
        anchor, query = form.costs(fitted)
        saved = float(queries) * jnp.maximum(floats * (4.0 if often_short else 1.0) - query, 1)
        further = (fewest * floats + 6.0 * count**3) / (queries * form.slots * floats * (4 if shared else 1))
        first = count * jnp.asarray(anchor) / saved
        return first, first + further

    return jax.lax.stop_gradient(_patched(ladder, form, summaries, count, least))


def _most_anchors(ladder: Ladder, variables: int) -> int:
    """A small sample has a loose tolerance and a quick estimator, so it gets fewer.

    A user's h never does, since it could have a narrow feature that they would all miss.
    """
    fewer = variables <= 2 and ladder.accuracy.tolerance > LOOSE and ladder.problem.estimates_error
    return _ANCHORS[variables] // (2 if fewer else 1)


def _patched(
    ladder: Ladder,
    form: Expansion,
    summaries: Sequence[Array],
    count: int,
    least: Callable[[PyTree], tuple[Array, Array]],
) -> Surrogate:
    """`least` gives the shares of the points that repay the first patch and a further one."""
    frame, points = Frame.of(summaries[0]), form.groups(ladder.points)[0]
    places, *_ = likely = [frame.place(each) for each in summaries]
    everywhere, typical = jnp.ones(len(points[0]), bool), jnp.sqrt(jnp.nanmean((places**2).sum(0)) + 1e-3)
    choose = jax.jit(lambda wanted: choose_anchors(places, wanted, count))
    chosen, shares = of_first = choose(everywhere)
    fitted = form.suit(take(points, chosen), shares)
    for_first, for_further = least(fitted)

    @jax.jit
    def survey(wanted: Bool[Array, " likely"], first: Bool[Array, ""]) -> tuple[Panel, Array, Array]:
        chosen, shares = jax.lax.cond(first, lambda _: of_first, choose, wanted)
        anchors, (values, errors) = places[:, chosen], form.features(fitted, take(points, chosen))
        allowed = unless_idle(
            first, lambda: allowed_error(ladder, likely_means(form, fitted, likely, anchors, values))
        )
        return Panel(anchors, values, allowed), errors, shares

    def lay(progress: _Progress, panel: Panel, first: Bool[Array, ""]) -> tuple[tuple[_Progress, Panel], Patch]:
        _, wanted, bite, width, doubt = progress
        region = Ball.holding(bite / wanted.mean(), places, wanted)
        own, errors, shares = survey(target := wanted & region.holds(places), first)
        panel = jax.tree.map(functools.partial(jnp.where, first), own, panel)
        judge = judge_of(form, fitted, likely, own, panel)
        patch, error = fit(
            region, own.anchors, shares, own.values, lambda miss: judge(miss + errors), progress.excess, width
        )
        most = ladder.budget.capacity(count, 256)
        taken = target & map_batches(lambda some: patch.reaches(some.T), places.T, most)
        success, left = taken.sum() / target.sum(), (wanted & ~taken).mean()
        # After a failure, anchors that are closer together may do better.
        bite = jnp.where(success >= 0.5, jnp.where(first, left / 2, bite), target.mean() / 3)
        doubt += taken.mean() * error
        go_on = jnp.minimum(left, bite) > jnp.maximum(for_further, 64 / len(wanted))
        after = _Progress(go_on, wanted & ~taken, bite, patch.kernel.width, doubt)
        return (after, panel), patch

    def step(state: tuple[_Progress, Panel], index: Array) -> tuple[tuple[_Progress, Panel], Patch]:
        after, patch = unless_idle(go_on := state[0].go_on, lay, *state, index == 0)
        state, reach = jax.tree.map(functools.partial(jnp.where, go_on), (after, patch.reach), (state, 0))
        return state, patch._replace(reach=reach)

    start = _Progress(for_first < 1, everywhere, jnp.ones(()), typical, jnp.zeros(()))
    nobody = jax.tree.map(jnp.zeros_like, survey.eval_shape(everywhere, start.go_on)[0])
    # With more slots, few queries would have the same patches in all of them.
    most = min(_PATCHES, ladder.budget.capacity(4 * nobody.values.size)) if form.slots <= 3 else 1
    (end, _), patches = jax.lax.scan(step, (start, nobody), jnp.arange(most))
    return Surrogate(frame, fitted, patches, end.doubt, end.excess)
