"""The README's and the docs' examples run, and the study reports what it should."""

import re
import sys
from pathlib import Path

import pytest

from jaxcondu import _consistency

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md", "docs/extending.md"])
def test_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": __name__})


def test_the_study_prints_a_table_and_saves_a_plot(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(_consistency, "SIZES", (50, 800))
    monkeypatch.setattr(_consistency, "WEIGHTS", {"Window": _consistency.WEIGHTS["Window"]})
    monkeypatch.setattr(sys, "argv", ["jaxcondu", "--replicates", "20", "--plot", str(tmp_path / "[a].png")])
    _consistency.main()
    small, large = map(float, re.findall(r"Window\W+\d+\W+(\d\.\d+)", capsys.readouterr().out))
    assert 0 < large < small / 3
    assert (tmp_path / "[a].png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("options", [["--plot", "absent/plot.png"], ["--plot", "plot.txt"], ["--replicates", "1"]])
def test_the_study_refuses_bad_options_before_it_starts(monkeypatch, capsys, options):
    monkeypatch.setattr(sys, "argv", ["jaxcondu", *options])
    with pytest.raises(SystemExit):
        _consistency.main()
    assert f"{options[0]} must be" in capsys.readouterr().err
