"""A grid of simulations, described once and run anywhere."""

import collections
import itertools
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray
from rich.console import Console
from rich.progress import Progress

from .._budget import DEFAULT_BUDGET, Budget
from .._checks import require_instance, require_valid, whole_number
from .._estimators import Method, require_method
from .._inputs import as_parameter
from .._queries import as_queries
from .._simulation import as_design, draw_sample
from .._truth import truth_at
from .._version import __version__
from ..models import Model
from ..statistics import Label, Statistic
from .cells import Cell, Name, Record, as_list, differences, digest, disagreements
from .results import Results
from .running import Group, Ledger, run_rounds
from .store import FORMAT, Folder

# The most values of replicate 0 that a record keeps.
_PROBED = 256


class Study:
    """Every combination of a model, a statistic, weights and a sample size, each scored as `risk` would.

    A `Label` is scored as by `error_rate`. Cells of one model and size share their samples, and cells of one
    statistic their test points and truth, so comparisons are paired.

    Args:
        models: a dict from a name to a model. The name and the size fix its samples.
        statistics: a dict from a name to a statistic.
        weights: a dict from a name to weights, `Tuned` or `Estimator`, or to a function of n that returns one.
        sizes: the values of n.
        replicates: the samples for each cell.
        seed: a whole number.
        measure: as for `risk`, or a dict with one for each statistic.
        r: a power, or several.
        at: queries at which to keep every estimate and interval, or a dict with some for each statistic.
        level: of those intervals.
        precision: stop a cell early, once its standard errors are at most this share of its risks.

    The other arguments are `risk`'s.
    """

    def __init__(
        self,
        *,
        models: Mapping[str, Model],
        statistics: Mapping[str, Statistic],
        weights: Mapping[str, Method | Callable[[int], Method]],
        sizes: Iterable[int],
        replicates: int,
        seed: int = 0,
        measure: str | Mapping[str, str] | None = None,
        r: Any = 2,
        at: Any = None,
        level: float = 0.95,
        precision: float | None = None,
        points: int = 256,
        fill: float = 0,
        nodes: int | None = None,
        batch_size: int | None = None,
        budget: Budget = DEFAULT_BUDGET,
    ):
        for name, entries in {"models": models, "statistics": statistics, "weights": weights}.items():
            if not (isinstance(entries, Mapping) and entries and all(isinstance(key, str) for key in entries)):
                raise ValueError(f"`{name}` must be a dict from names, as strings, with at least one entry.")
        for name, option in {"measure": measure, "at": at}.items():
            if isinstance(option, Mapping) and set(option) - set(statistics):
                raise ValueError(
                    f"`{name}` names {sorted(set(option) - set(statistics))}, which are no statistics."
                )
        require_instance(budget, Budget, "budget", "jaxcondu.Budget(memory=2e9)")
        sizes = sorted({whole_number(n, "sizes") for n in (sizes if isinstance(sizes, Iterable) else [sizes])})
        self.models, self.precision, self.budget = dict(models), precision, budget
        self.replicates, self.seed = whole_number(replicates, "replicates"), whole_number(seed, "seed", least=0)
        powers = np.unique(as_parameter(r, "r", axes=1))
        self._options = powers, as_parameter(fill, "fill"), as_parameter(level, "level")
        for holds, message in [
            (sizes, "`sizes` must hold at least one sample size."),
            (max(self.seed, self.replicates) < 2**31, "`seed` and `replicates` must be below 2^31."),
            (powers.size and all(1 <= power < math.inf for power in powers), "`r` must be finite and at least 1."),
            (0 < level < 1, "`level` must lie strictly between 0 and 1."),
            (precision is None or precision > 0, "`precision` must be positive."),
        ]:
            if not holds:
                raise ValueError(message)

        def own(option: Any, statistic: str) -> Any:
            return option.get(statistic) if isinstance(option, Mapping) else option

        def method(entry: Any, n: int) -> Method:
            chosen: Any = entry(n) if callable(entry) and not isinstance(entry, Method) else entry
            require_method(chosen)
            return chosen

        for model in models.values():
            require_instance(model, Model, "models", "jaxcondu.models.Regression(...)")
        for statistic in statistics.values():
            require_instance(statistic, Statistic, "statistics", "jaxcondu.statistics.Variance()")
        methods = {(name, n): method(entry, n) for name, entry in weights.items() for n in sizes}
        self._cells: list[Cell] = []
        for name in itertools.starmap(Name, itertools.product(models, statistics, weights, sizes)):
            model, statistic, queries = models[name.model], statistics[name.statistic], own(at, name.statistic)
            design = as_design(name.n, statistic.order, own(measure, name.statistic), points, nodes, batch_size)
            if queries is not None:
                queries = as_queries(queries, statistic.order, math.prod(model.covariate_type().shape))
            self._cells.append(Cell(name, model, statistic, methods[name.weights, name.n], design, queries))

    def key(self, model: str, n: int) -> PRNGKeyArray:
        """The key with which `risk` would draw this model's samples of size n."""
        if model not in self.models:
            raise ValueError(f"`model` must be one of {list(self.models)}, not {model!r}.")
        sized = jax.random.fold_in(jax.random.key(self.seed), whole_number(n, "n"))
        return jax.random.fold_in(sized, np.uint32(int(digest(model)[:8], 16)))

    def sample(self, model: str, n: int, replicate: int) -> tuple[Array, Array]:
        """One replicate's x and y."""
        key, number = self.key(model, n), np.uint32(whole_number(replicate, "replicate", least=0))
        return draw_sample(key, self.models[model], n, jax.numpy.asarray(number))[:2]

    def run(
        self, directory: str | os.PathLike | None = None, *, shard: tuple[int, int] = (0, 1), progress: bool = True
    ) -> Results:
        """Compute what `directory` does not hold yet, on all the devices, saving it every few seconds.

        Args:
            directory: where the study is kept. With None, nothing is saved.
            shard: (i, count), to compute only the replicates whose number is i modulo count, as one task of a job
                array. The result then also holds what other tasks had saved when this one started.
            progress: whether to name the devices and show a progress bar, on standard error.
        """
        share = self._share(shard)
        # The first host keeps the files, and tells the others what they hold.
        root = None if directory is None or jax.process_index() else Path(directory)
        self._check_settings(root)
        mesh = Mesh(np.array(jax.local_devices()), ("replicates",))
        members = collections.defaultdict(list)
        for cell in self._cells:
            members[cell.name.model, cell.name.n].append(cell)
        groups = [
            Group(cells, self.key(*pair), self.replicates, self._options, self.budget, mesh)
            for pair, cells in members.items()
        ]

        console = Console(stderr=True, quiet=not progress or jax.process_index() > 0, markup=False, highlight=False)
        hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
        console.print(f"{len(self._cells)} cells on {jax.device_count()} × {jax.devices()[0].device_kind}{hosts}")
        with Progress(console=console, transient=True, disable=console.quiet) as bar:
            ledgers = self._open(groups, root, share, bar)
            task = bar.add_task("Simulating", total=1)
            own = {group: [ledgers[cell] for cell in group.cells] for group in groups}
            run_rounds(own, lambda done: bar.update(task, completed=done))
        return Results([(ledgers[cell].record, ledgers[cell].columns()) for cell in self._cells])

    def _share(self, shard: Any) -> range:
        if not isinstance(shard, tuple | list) or len(shard) != 2:
            raise ValueError(f"`shard` must be a pair (i, count), not {shard!r}.")
        index, count = whole_number(shard[0], "shard", least=0), whole_number(shard[1], "shard")
        if index >= count:
            raise ValueError(f"`shard` is {shard}, but tasks are numbered from 0 to count - 1.")
        if count > 1 and self.precision is not None:
            raise ValueError("`precision` needs all of a cell's replicates, which one `shard` does not see.")
        return range(index, self.replicates, count)

    def _settings(self) -> dict[str, Any]:
        (powers, fill, level), design = self._options, self._cells[0].design
        generator = f"{jax.random.key_impl(jax.random.key(0))}, partitionable={jax.threefry_partitionable.value}"
        return {
            "seed": self.seed,
            "r": powers.tolist(),
            "points": design.points,
            "fill": str(float(fill)),
            "level": float(level),
            "nodes": design.nodes,
            "dtype": str(jax.dtypes.canonicalize_dtype(float)),
            "generator": generator,
        }

    def _check_settings(self, root: Path | None) -> None:
        """Refuse at once what can be refused without compiling."""
        cells, settings = {cell.name: cell for cell in self._cells}, self._settings()
        for record in filter(None, (folder.record() for folder in (Folder.all(root) if root else []))):
            name = Name(**record["name"])
            found = differences(record["settings"], settings)
            _refuse(
                root,
                name,
                found + (differences(record["description"], cells[name].description()) if name in cells else []),
            )

    def _open(self, groups: list[Group], root: Path | None, share: range, bar: Progress) -> dict[Cell, Ledger]:
        """Compile every cell and compare it with what is stored. Nothing is written until all agree."""
        double, started = jax.enable_x64.value, time.time()
        settings, order = self._settings(), {cell: [started, place] for place, cell in enumerate(self._cells)}

        def prepare(group: Group, cell: Cell) -> Record:
            try:
                with jax.enable_x64(double):  # a new thread does not inherit it
                    return self._record(group, cell) | {"settings": settings, "order": order[cell]}
            except ValueError as error:
                raise ValueError(f"In the cell of {cell.name}: {error}") from error

        # One cell can be traced while others compile.
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
        try:
            futures = {cell: pool.submit(prepare, group, cell) for group in groups for cell in group.cells}
            records = {cell: futures[cell].result() for cell in bar.track(self._cells, description="Compiling")}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

        folders = {cell: Folder.of(root, cell.name) for cell in records} if root else {}
        latitudes = {cell: group.truth(cell).latitude for group in groups for cell in group.cells}
        for cell, folder in folders.items():
            _refuse(
                root, cell.name, disagreements(folder.record() or records[cell], records[cell], latitudes[cell])
            )
        for cell, folder in folders.items():
            # Another run may have claimed the cell in the meantime.
            _refuse(root, cell.name, disagreements(folder.claim(records[cell]), records[cell], latitudes[cell]))
        return {cell: Ledger(cell, records[cell], folders.get(cell), share, self.precision) for cell in records}

    def _record(self, group: Group, cell: Cell) -> Record:
        require_valid((cell.model, cell.statistic, cell.method))
        estimates, true_values = group.probe(cell)
        record = {
            "format": FORMAT,
            "name": cell.name._asdict(),
            "description": cell.description(),
            "versions": {"jaxcondu": __version__} | {name: version(name) for name in ("jax", "jaxlib", "numpy")},
            "probe": {"estimates": as_list(estimates)[:_PROBED], "truth": as_list(true_values)[:_PROBED]},
        }
        if isinstance(cell.statistic, Label):
            record["error_rate"] = dict(
                zip(("bayes", "limit", "reference_error"), as_list(group.error_floors(cell)))
            )
        if cell.at is not None:
            record["truth"] = as_list(truth_at(cell.statistic, cell.model, cell.at, cell.design.nodes, self.budget))
        return record


def _refuse(root: Path | None, name: Name, reasons: list[str]) -> None:
    if reasons:
        raise ValueError(
            f"{root} holds a different study. For {name}, {'; '.join(reasons[:4])}. Use another directory, or give "
            "what you changed a new name."
        )
