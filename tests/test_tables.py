"""Reading tables, expressions over them, and the model-free estimates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit

from evaluation import Expression, InputError, read_table
from reduced_form import cell_effect, cell_means_loglik
from reduced_form.logit import logit_loglik
from tests import logit

FRAME = pd.DataFrame({"a": [1, 2, 3, np.nan], "b": [0, 1, 1, 0], "state": ["x", "y", None, "x"]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 < a <= 2", [0, 1, 0, np.nan]),
        ("(a > 1) + (a > 2) - b", [0, 0, 1, np.nan]),
        ("not b or a == 3", [1, 0, 1, np.nan]),
        ("state == 'x' and -b ** 2 == 0", [1, 0, np.nan, 1]),
        ("2 ** -b", [1, 0.5, 0.5, 1]),
    ],
)
def test_expressions(text, expected):
    assert_allclose(Expression(text).on_table(FRAME), expected)


@pytest.mark.parametrize(
    "text",
    ["a.real", "open('f')", "__import__('os')", "f'{a.real}'", "(c := 1)",
     "a is b", "a[0]", "lambda: 1", "[x for x in a]", "a >", "a & b", "b == 'x'",
     "state * 2", "c", pytest.param("a" + "+a" * 900, id="deep")],
)  # fmt: skip
def test_expressions_refuse_all_else(text):
    with pytest.raises(InputError):
        Expression(text).on_table(FRAME)


def test_rows_keep_their_spreadsheet_numbers(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"\xef\xbb\xbfa, b \r\n1,2\r\n\r\n3,4\r\n,\r\n")
    assert read_table(tmp_path / "t.csv").to_dict() == {"a": {2: 1, 4: 3}, "b": {2: 2, 4: 4}}


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2,3\n4,5,6\n", b"a,a\n1,2\n"])
def test_ambiguous_files_are_refused(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"t\.csv"):
        read_table(tmp_path / "t.csv")


def test_cell_effect_and_its_error_against_the_jackknife():
    frame = logit.people(6000)

    def by_hand(rows):
        means = rows.groupby(["x", "z"])["y"].mean().unstack()
        return np.average(means[1] - means[0], weights=rows.groupby("x").size())

    found = cell_effect(frame, "y", "z", ["x"], cluster="group")
    assert_allclose(found.estimate, by_hand(frame))
    left_out = [by_hand(frame[frame["group"] != group]) for group in range(30)]
    assert_allclose(found.std_error, np.sqrt(29 * np.var(left_out)), rtol=0.02)
    repeated = frame.loc[frame.index.repeat(frame["weight"])]
    weighted = cell_effect(frame, "y", "z", ["x"], frequency="weight")
    assert_allclose(weighted, cell_effect(repeated, "y", "z", ["x"]))


def test_static_logliks_against_scikit_learn():
    frame = logit.people()
    x, z, y, weight = (frame[name].to_numpy(float) for name in ("x", "z", "y", "weight"))
    a, b, c = logit.textbook(frame, weight)[0]
    expected = weight @ log_expit((2 * y - 1) * (a + b * x + c * z))
    assert_allclose(logit_loglik(np.array([x, z, x + z, 0 * x]), y, weight), (expected, 3))
    assert_allclose(cell_means_loglik(frame, "y", ["z"], weight), logit_loglik(z[None], y, weight))
