import sys

import numpy as np
import pytest

from purerl.training.reporting import Progress


def display(capsys):
    progress = Progress(1_000, shown=True)
    progress.compiling()
    progress.begin(0)
    for steps in range(10, 1_001, 10):
        progress.show(steps, np.array([1.0, np.nan, 3.0]))
    progress.close()
    return capsys.readouterr()


def test_plain_lines_where_the_output_is_not_a_terminal(capsys):
    first, *lines = display(capsys).err.split("\n")[:-1]
    assert (first, len(lines)) == ("compiling", 10)
    assert lines[-1].startswith("1.00k/1.00k steps, ")
    assert lines[-1].endswith("steps/s, 00:00 left, return 2 (1 to 3)")


@pytest.mark.parametrize("in_notebook", [False, True])
def test_one_line_that_updates_in_a_terminal_or_a_notebook(capsys, monkeypatch, in_notebook):
    if in_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    else:
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    text = display(capsys)[not in_notebook]
    assert text.startswith("\rcompiling")
    assert text.count("\n") == 1
    assert text.rpartition("\r")[2].startswith("100%|")
