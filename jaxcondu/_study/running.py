"""Running a study's cells in rounds, and saving them as they finish."""

import contextlib
import io
import itertools
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from .._budget import Budget
from .._error_rate import REFERENCE_POINTS
from .._truth import Truth
from ..statistics import Label
from . import stages
from .cells import Cell, Record
from .store import Columns, Folder, joined

# Seconds that a round should take, and between saves.
_ROUND, _SAVING = 0.4, 2.0


class Ledger:
    """What one cell has, and what it still wants.

    Args:
        share: the numbers of the replicates that this run is to have.
        precision: the relative standard error at which to stop.
    """

    def __init__(self, cell: Cell, record: Record, folder: Folder | None, share: range, precision: float | None):
        self.cell, self.record, self.folder, self.share, self.precision = cell, record, folder, share, precision
        self._pieces = [from_first_host(folder.read() if folder else {})]
        self._stored = self._pieces[0].get("replicate", np.zeros(0, int))
        # Every replicate of the share before `position` is done. Those from `end` on are not wanted, or not yet.
        self.position, self.end = 0, len(share) if precision is None else min(32, len(share))
        self._advance()

    @property
    def finished(self) -> bool:
        return self.position == self.end

    def wants(self, positions: np.ndarray) -> np.ndarray:
        return (positions >= self.position) & (positions < self.end) & ~self._has(positions)

    def add(self, columns: Columns, reached: int) -> None:
        if len(columns["replicate"]):
            self._pieces.append(columns)
            if self.folder:
                self.folder.add(columns)
        self.position = max(self.position, min(reached, self.end))
        self._advance()

    def save(self) -> None:
        if self.folder:
            self.folder.save(self.record)

    def columns(self) -> Columns:
        """Of the replicates that are wanted, whoever computed them."""
        self._pieces = [joined(self._pieces)]
        (columns,), stop = self._pieces, self.share.stop if self.precision is None else self.end
        return {name: column[columns["replicate"] < stop] for name, column in columns.items()}

    def _has(self, positions: np.ndarray) -> np.ndarray:
        numbers = self.share.start + self.share.step * positions
        return np.searchsorted(self._stored, numbers, "right") > np.searchsorted(self._stored, numbers)

    def _advance(self) -> None:
        """The precision is judged at fixed counts, so where a cell stops does not depend on how it was run."""
        while True:
            while self.position < self.end and self._has(np.array(self.position)):
                ahead = self._has(np.arange(self.position, min(self.position + 2**16, self.end)))
                self.position += len(ahead) if ahead.all() else int(ahead.argmin())
            if not self.finished or self.precision is None or self.end == len(self.share):
                return
            losses = self.columns()["loss"].astype(float)
            if not (losses.std(0, ddof=1) > self.precision * math.sqrt(len(losses)) * losses.mean(0)).any():
                return
            self.end = min(math.ceil(1.25 * self.end), len(self.share))


class Group:
    """The cells of one model and size, which share their samples."""

    def __init__(
        self, cells: Sequence[Cell], key: PRNGKeyArray, replicates: int, options: tuple, budget: Budget, mesh: Mesh
    ):
        self.cells, self.key, self.options, self.budget, self.mesh = cells, key, options, budget, mesh
        self.replicates = replicates
        self.places = stages.places(cells[0].design, budget)
        self.workers = mesh.size * jax.process_count()
        # Replicates for each device in the next round. Fewer than one batch would take just as long.
        self.length = self.shortest = min(cells[0].design.estimated(budget), self.places)
        self._truths: dict[str, Truth] = {}
        self._floors: dict[str, Any] = {}

    def score(self, numbers: np.ndarray, needs: dict[Cell, np.ndarray]) -> dict[Cell, Any]:
        """`stages.scores` and the truths for the cells that need some of these replicates, on this host."""
        model, design, mesh = self.cells[0].model, self.cells[0].design, self.mesh
        tile, numbers = design.simulated(self.budget), self._dealt(numbers.astype(np.uint32))
        needs = {cell: self._dealt(need) for cell, need in needs.items() if need.any()}

        def needed_by(alike: Callable[[Cell], bool]) -> np.ndarray:
            return np.any([need for cell, need in needs.items() if alike(cell)], axis=0)

        samples = stages.samples(self.key, model, design.n, numbers, needed_by(lambda _: True), tile, mesh)
        points, results = {}, {}
        for name, cells in itertools.groupby(needs, lambda cell: cell.name.statistic):
            cells = list(cells)
            statistic, design = cells[0].statistic, cells[0].design
            if design not in points:
                needed = needed_by(lambda cell, design=design: cell.design == design)
                points[design] = stages.test_points(self.key, model, design, numbers, needed, tile, mesh)
            needed = needed_by(lambda cell, name=name: cell.name.statistic == name)
            truth = stages.truths(self.truth(cells[0]), design, points[design], needed, self.budget, mesh)
            for cell in cells:
                inputs = cell.at, self.options, (samples, points[design], truth), needs[cell]
                results[cell] = *stages.scores(statistic, cell.method, design, *inputs, self.budget, mesh), truth
        return results

    def probe(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        """Replicate 0's estimates and truth. Every host computes its own."""
        numbers = np.zeros(self.workers, int)
        *_, estimates, truth = self.score(numbers, {cell: numbers == 0})[cell]
        return np.asarray(estimates), np.asarray(truth.value)[0]

    def error_floors(self, cell: Cell) -> Any:
        """L*, the limit of L_n and their error, which do not depend on the weights."""
        assert isinstance(cell.statistic, Label)
        if (name := cell.name.statistic) not in self._floors:
            self._floors[name] = stages.error_floors(
                self.key, self.truth(cell), cell.design, REFERENCE_POINTS, self.budget
            )
        return self._floors[name]

    def run_round(self, ledgers: Sequence[Ledger]) -> None:
        started, share = time.monotonic(), ledgers[0].share
        first = min(ledger.position for ledger in ledgers if not ledger.finished)
        positions = np.arange(first, first + self.length * self.workers)
        numbers, needs = (
            share.start + share.step * positions,
            {each.cell: each.wants(positions) for each in ledgers},
        )
        local = {cell: result[:2] for cell, result in self.score(numbers, needs).items()}
        for ledger in ledgers:
            if ledger.cell in local:
                need = needs[ledger.cell]
                columns, requirements = jax.tree.map(
                    lambda leaf, need=need: self._collected(leaf)[need], local[ledger.cell]
                )
                ledger.add({"replicate": numbers[need], **columns}, first + len(positions))
                for message in (message for message, holds in requirements.items() if not holds.all()):
                    warnings.warn(f"Some losses are NaN for {ledger.cell.name}. {message}", stacklevel=1)
        seconds = from_all_hosts(np.float32(time.monotonic() - started)).max()
        self.length = int(np.clip(self.length * min(_ROUND / seconds, 8), self.shortest, self.places))

    def truth(self, cell: Cell) -> Truth:
        if (name := cell.name.statistic) not in self._truths:
            references = REFERENCE_POINTS if isinstance(cell.statistic, Label) else 0
            self._truths[name] = stages.prepared_truth(
                cell.statistic, cell.model, cell.design, self.replicates, self.budget, references
            )
        return self._truths[name]

    def _dealt(self, values: np.ndarray) -> np.ndarray:
        """This host's places, when the values are dealt to all the devices in turn."""
        table = np.pad(values.reshape(-1, self.workers), ((0, self.places - len(values) // self.workers), (0, 0)))
        return table.T.reshape(jax.process_count(), -1)[jax.process_index()]

    def _collected(self, places: jax.Array) -> np.ndarray:
        table = from_all_hosts(np.asarray(places)).reshape(self.workers, self.places, *places.shape[1:])
        return table[:, : self.length].swapaxes(0, 1).reshape(-1, *places.shape[1:])


def run_rounds(groups: dict[Group, list[Ledger]], show: Callable[[float], None]) -> None:
    """The group that is furthest behind goes next. So a partial table is whole, and the time left is known."""
    ledgers = [ledger for own in groups.values() for ledger in own]

    def progress(ledger: Ledger) -> float:
        return 1 if ledger.finished else ledger.position / len(ledger.share)

    def save() -> None:
        for ledger in ledgers:
            ledger.save()

    saved = time.monotonic()
    with _exit_on_sigterm():
        try:
            while not all(ledger.finished for ledger in ledgers):
                show(sum(map(progress, ledgers)) / len(ledgers))
                group = min(groups, key=lambda group: min(map(progress, groups[group])))
                group.run_round(groups[group])
                if time.monotonic() > saved + _SAVING:
                    save()
                    saved = time.monotonic()
            show(1)
        finally:
            save()


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Make a scheduler's signal unwind the stack, as Ctrl-C does. Only the main thread gets signals."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave) or signal.SIG_DFL)
        yield


def from_all_hosts(array: Any) -> np.ndarray:
    return np.asarray(array)[None] if jax.process_count() == 1 else multihost_utils.process_allgather(array)


def from_first_host(columns: Columns) -> Columns:
    """Only the first host has the files."""
    if jax.process_count() == 1:
        return columns
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **columns)
    data = np.frombuffer(content.getvalue(), np.uint8)
    data = np.resize(data, from_all_hosts(np.int32(len(data)))[0])
    return dict(np.load(io.BytesIO(multihost_utils.broadcast_one_to_all(data).astype(np.uint8).tobytes())))
