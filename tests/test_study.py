"""A study's numbers, its files and its reports."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from study_job import REPLICATES, study

import jaxcondu as cu
from jaxcondu import _command
from jaxcondu import statistics as s
from jaxcondu import weights as w
from jaxcondu._study import running
from jaxcondu.models import HiddenMarkov, Regression
from jaxcondu.processes import Uniform

pytestmark = pytest.mark.usefixtures("quick_compiler")


def run(directory=None, shard=(0, 1), **options):
    return study(**options).run(directory, shard=shard, progress=False)


def stored_rows(directory):
    return sum(len(np.load(path)["replicate"]) for path in directory.rglob("*.npz"))


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_losses_are_risks_for_any_batch_size():
    grid, results = study(), run(r=[1, 2], batch_size=7)
    options = {"n": 40, "replicates": REPLICATES, "points": 16}
    for row in results.table.itertuples():
        weights = w.Window({"narrow": 0.1, "wide": 0.3}[row.weights])
        risk = cu.risk(grid.key("sine", 40), grid.models["sine"], s.Mean(), weights, r=row.r, **options)
        own = results.losses.query("weights == @row.weights and r == @row.r")
        np.testing.assert_allclose(own["loss"], risk.losses, rtol=1e-5)
        expected = risk.mean, risk.standard_error, risk.undefined
        np.testing.assert_allclose([row.risk, row.standard_error, row.undefined], expected, rtol=1e-4)


def test_cells_that_differ_in_a_number_share_their_samples_and_their_programs():
    traces = []

    def sample(key, n):
        traces.append(n)
        return tuple(jax.random.uniform(key, (2, n)))

    def h(y):
        traces.append("h")
        return y

    grid = {"models": {"own": cu.models.Custom(sample, truth=lambda *_: 0.5)}, "statistics": {"h": s.Custom(h, 1)}}
    run(**grid, weights={"one": w.Window(0.2)})
    before = len(traces)
    results = run(**grid, weights={str(radius): w.Window(radius) for radius in (2, 3, 0.1)}, replicates=50, seed=3)
    assert len(traces) == before
    assert results.differences.iloc[0][["difference", "standard_error"]].tolist() == [0, 0]


@pytest.mark.exhaustive
def test_rates_differences_and_points():
    """With Y independent of X, the mean of all n rows has variance 1/n, and that of one row has variance 1."""
    weights = {"all": w.Window(9), "one": cu.Estimator(lambda statistic, x, y, at: jnp.full(len(at), y[0]))}
    grid = study(models={"noise": Regression(Uniform(), 3)}, weights=weights, sizes=[20, 80], at=[0.2, 0.9])
    results = grid.run(progress=False)
    assert (abs(results.rates["rate"] - [-1, 0]) < 4 * results.rates["standard_error"]).all()
    assert results.rates["standard_error"].between(0.04, 0.08).all()
    gaps = results.differences
    assert (abs(gaps["difference"] - (1 - 1 / gaps["n"])) < 4 * gaps["standard_error"]).all()

    ours, theirs = (results.pointwise.query("weights == @name") for name in weights)
    assert (ours["truth"] == 3).all() and theirs["coverage"].isna().all()
    np.testing.assert_allclose(ours["variance"] * ours["n"], 1, rtol=0.25)
    assert ours["coverage"].between(0.92, 0.985).all()
    _, y = grid.sample("noise", 80, 17)
    row = results.estimates.query("n == 80 and replicate == 17 and point == 1")
    np.testing.assert_allclose(row["estimate"], [y.mean(), y[0]], rtol=1e-5)
    assert len(results.qq_plot().axes) == 2


@pytest.mark.exhaustive
def test_error_rates_and_tuned_weights():
    urns, urn = HiddenMarkov([[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]]), s.Label(lambda y: y, 1, 2)
    tuned = cu.Tuned(w.Window(1), gap=0)
    grid = study(models={"urns": urns}, statistics={"urn": urn}, weights={"tuned": tuned}, replicates=20)
    results = grid.run(progress=False)
    rate = cu.error_rate(grid.key("urns", 40), urns, urn, tuned, n=40, replicates=20, points=16)
    np.testing.assert_allclose(results.losses["loss"], rate.losses, rtol=1e-5)
    assert results.table["bayes"].item() == pytest.approx(0.2, rel=1e-4)
    assert len(results.tuned) == 20 and len(results.plot().axes) == 1


def test_only_what_is_new_is_computed(tmp_path):
    run(tmp_path, replicates=100, weights={"wide": w.Window(0.3)})
    for task in (2, 0):
        run(tmp_path, (task, 3))
    assert cu.load(tmp_path).table["replicates"].tolist() == [433, 400]
    pd.testing.assert_frame_equal(run(tmp_path).table, run().table)
    assert stored_rows(tmp_path) == 2 * REPLICATES
    files = snapshot(tmp_path)
    pd.testing.assert_frame_equal(run(tmp_path, replicates=50).table, run(replicates=50).table)
    assert snapshot(tmp_path) == files


def test_a_cell_stops_at_its_precision_however_it_is_run(tmp_path):
    table = run(precision=0.05).table
    assert (table["standard_error"] / table["risk"]).between(0.04, 0.05).all()
    assert table["replicates"].nunique() == 2
    run(tmp_path, replicates=45)
    pd.testing.assert_frame_equal(run(tmp_path, precision=0.05).table, table)


@pytest.mark.parametrize("pattern", ["*.npz", "cell.json"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_a_file_that_is_cut_short(tmp_path, pattern, share):
    run(tmp_path, replicates=200)
    cut = next(tmp_path.rglob(pattern))
    expected = run(tmp_path).table
    os.truncate(cut, int(share * cut.stat().st_size))
    assert cu.load(tmp_path).table["replicates"].sum() == 2 * REPLICATES - 200 * (cut.suffix == ".npz")
    pd.testing.assert_frame_equal(run(tmp_path).table, expected)
    if cut.suffix == ".npz":
        cut.unlink()
    assert stored_rows(tmp_path) == 2 * REPLICATES
    assert all(json.loads(path.read_text()) for path in tmp_path.rglob("cell.json"))


def test_a_write_that_fails(tmp_path, monkeypatch):
    calls = []

    def full_disk(_):
        calls.append(1)
        if len(calls) > 6:
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(running, "_SAVING", 0)
        patch.setattr(running, "_ROUND", 1e-6)
        patch.setattr(os, "fsync", full_disk)
        run(tmp_path, batch_size=1)
    assert stored_rows(tmp_path) == 4 and not list(tmp_path.rglob("*.tmp"))
    pd.testing.assert_frame_equal(run(tmp_path).table, run().table)
    assert stored_rows(tmp_path) == 2 * REPLICATES


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("`seed` was 0 and is now 1", {"seed": 1, "weights": {"other": w.Window(1)}}),
        ("`r` was", {"r": 1}),
        ("`weights.radius` was 0.3 and is now 0.4", {"weights": {"wide": w.Window(0.4)}}),
        ("`weights` was Window and is now Kernel", {"weights": {"wide": w.Kernel(0.3)}}),
        ("a function in the model", {"models": {"sine": Regression(Uniform(), lambda x: jnp.sin(1.01 * x))}}),
    ],
)
def test_a_different_study_is_refused(tmp_path, message, options):
    run(tmp_path, replicates=5)
    files = snapshot(tmp_path)
    with pytest.raises(ValueError, match=message):
        run(tmp_path, **options)
    assert snapshot(tmp_path) == files


def test_a_study_saved_in_format_1_opens_and_resumes(tmp_path):
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)
    np.testing.assert_allclose(cu.load(tmp_path).losses["loss"], run(replicates=5).losses["loss"], rtol=1e-4)
    run(tmp_path, replicates=8)
    assert stored_rows(tmp_path) == 16
    path = next(tmp_path.rglob("cell.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(ValueError, match="Upgrade jaxcondu"):
        cu.load(tmp_path)


def test_a_nan_loss_is_counted_and_shown():
    grid = study(models={"log": Regression(Uniform(), lambda x: jnp.log(x - 0.001))})
    with pytest.warns(UserWarning, match="Some losses are NaN"):
        results = grid.run(progress=False)
    assert results.table["risk"].isna().all() and results.table["nan"].between(10, 60).all()
    assert "NaN losses" in results.plot().axes[0].get_title()


def test_names_stay_text(tmp_path, monkeypatch, capsys):
    names = ["=1+1", "../a/b", 'x,"y"', "_$\\bad{_$", "[red]%&", "..A/B"]
    results = run(tmp_path / "study", weights={name: w.Window(0.2) for name in names}, replicates=3)
    assert len(list((tmp_path / "study/cells").iterdir())) == len(names) and len(list(tmp_path.iterdir())) == 1
    assert cu.load(tmp_path / "study").table["weights"].tolist() == names
    assert pd.read_csv(io.StringIO(results.to_csv()))["weights"].tolist() == ["'=1+1", *names[1:]]
    assert r"& \_\$\textbackslash{}bad\{\_\$ &" in results.to_latex()
    assert [text.get_text() for text in results.plot(tmp_path / "plot.pdf").legends[0].get_texts()] == names

    monkeypatch.setattr(sys, "argv", ["jaxcondu", "report", str(tmp_path / "study")])
    _command.main()
    printed = capsys.readouterr().out
    assert all(name in printed for name in names)
    assert (tmp_path / "study/risks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("`models` must be a dict", {"models": [Regression(Uniform(), 0)]}),
        ("`weights` must be an object", {"weights": {"h": lambda n: 0.3}}),
        ("`measure` is None", {"statistics": {"variance": s.Variance()}}),
        ("`measure` names", {"measure": {"variance": "joint"}}),
        ("`sizes` must", {"sizes": []}),
        ("`r` must", {"r": [2, 0.5]}),
        ("numbered from 0", {"shard": (3, 3)}),
        ("`precision` needs", {"shard": (0, 3), "precision": 0.1}),
        ("In the cell of .* n = 40: `count` is 50", {"weights": {"many": w.Nearest(50)}}),
    ],
)
def test_bad_input(message, options, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--plot", "absent/plot.png"], "--plot: must be"),
        (["--plot", "plot.txt"], "--plot: must be"),
        (["--replicates", "0"], "`replicates` must be"),
        (["report", "absent"], "holds no study"),
    ],
)
def test_the_command_refuses_bad_options_before_it_starts(monkeypatch, capsys, options, message):
    monkeypatch.setattr(sys, "argv", ["jaxcondu", *options])
    with pytest.raises(SystemExit):
        _command.main()
    assert message in capsys.readouterr().err
