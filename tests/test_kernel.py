import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dpsjax import InputError, KernelRegression
from dpsjax.kernel import bandwidths
from dpsjax.kernel.criterion import Cells, Criterion
from tests import peer

FRAME, CASES = peer.table("np"), peer.output("np")["cases"]
X = FRAME[["wage", "income", "male"]]


@pytest.mark.parametrize("name", ["lc_ccu", "lc_mixed", "ll_ccu", "ll_mixed"])
def test_against_np(name):
    case = CASES[name]
    terms, y = FRAME[case["x"]], FRAME[case["y"]]
    shifted = terms[:40].assign(wage=terms.wage - 0.15, income=terms.income + 0.15)
    shape = "".join(case["types"]), int(case["regtype"] == "ll")
    for given in case["given"]:
        fit = KernelRegression(*shape, bandwidths=given["bw"]).fit(terms, y)
        assert fit.cv_error_ == pytest.approx(given["cv"], abs=1e-10)
        assert_allclose(fit.predict(terms), given["fitted"], atol=1e-10, rtol=0)
        assert_allclose(fit.predict(shifted.iloc[:, ::-1]), given["shifted"], atol=1e-10, rtol=0)
    assert KernelRegression(*shape).fit(terms, y).cv_error_ <= case["optimal"]["cv"]


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("degree", [0, 1])
def test_tied_weighted_rows_against_explicit_refits(degree, clustered):
    generator = np.random.default_rng(0)
    x, y = generator.integers([5, 2], size=(60, 2)) * 1.0, generator.normal(size=60)
    weight, group = generator.integers(1, 3, 60), np.arange(60) // (5 if clustered else 1)
    misses = []
    for row in range(60):
        kernel = np.exp(-((x[:, 0] - x[row, 0]) ** 2) / 2 / 0.8**2) * np.where(
            x[:, 1] == x[row, 1], 0.7, 0.3
        )
        root = np.sqrt(kernel * weight * (group != group[row]))
        misses.append(y[row] - np.polyfit(x[:, 0] - x[row, 0], y, degree, w=root)[-1])
    fit = KernelRegression("cu", degree, bandwidths=[0.8, 0.3])
    fit.fit(x, y, weight, group if clustered else None)
    assert fit.cv_error_ == pytest.approx(np.average(np.square(misses), weights=weight), rel=1e-10)


@pytest.mark.parametrize("degree", [0, 1])
def test_the_gradient_against_differences(degree):
    terms = FRAME[["wage", "income", "u", "o"]].round(0).to_numpy()
    criterion = Criterion(
        Cells.of(terms, FRAME.y.to_numpy(), np.ones(400), np.full(400, -1)), "ccuo", degree
    )
    at = np.array([2, 0.5, 1, 0.7])
    slopes = [
        (criterion(at + step)[0] - criterion(at - step)[0]) / 2e-5 for step in 1e-5 * np.eye(4)
    ]
    assert_allclose(criterion(at)[1], slopes, rtol=1e-5)


def test_far_points_take_their_nearest_rows():
    fit = KernelRegression(bandwidths=[0.01]).fit([[0.0], [1.0], [50.0]], [3.0, 4.0, 6.0])
    assert_allclose(fit.predict([[-1e6], [0.7], [40], [1e9]]), [3, 4, 6, 6])
    assert fit.cv_error_ == pytest.approx((1 + 1 + 4) / 3)
    linear = KernelRegression("ccu", 1, bandwidths=[0.01, 0.01, 0]).fit(X, FRAME.y)
    assert np.isfinite(linear.predict(X[:3].assign(wage=[-1e4, 9, 1e300], male=7))).all()


def test_units_order_and_spelling_change_nothing():
    fit = KernelRegression("ccu").fit(X, FRAME.y)
    other = pd.DataFrame(
        {"male": X.male.map({0: "f", 1: "m"}), "income": X.income * 1e5, "wage": X.wage + 1e3}
    )
    changed = KernelRegression("ucc").fit(other[::-1], FRAME.y[::-1] * 1e-4)
    assert_allclose(changed.bandwidths_[::-1] / [1, 1e5, 1], fit.bandwidths_, rtol=1e-4)
    assert_allclose(changed.predict(other) * 1e4, fit.predict(X), atol=1e-5)


def test_a_search_through_subsamples_ends_near_the_full_ones(monkeypatch):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(2000, 2))
    y = np.sin(2 * x[:, 0]) + 0.3 * x[:, 1] + generator.normal(0, 0.5, 2000)
    best = KernelRegression().fit(x, y).cv_error_
    monkeypatch.setattr(bandwidths, "EXPLORED", 200)
    assert best <= KernelRegression().fit(x, y).cv_error_ < best * (1 + 1 / 2000)
    monkeypatch.setattr(bandwidths, "MOST_CELLS", 500)
    rescaled = KernelRegression().fit(x, y).bandwidths_
    assert KernelRegression(bandwidths=rescaled).fit(x, y).cv_error_ < best * 1.02


def test_leaving_out_clusters_keeps_bandwidths_from_collapsing():
    generator, cluster = np.random.default_rng(0), np.repeat(np.arange(80), 10)
    x = generator.normal(size=(80, 1))[cluster]
    y = x[:, 0] + generator.normal(size=80)[cluster]
    assert KernelRegression().fit(x, y).bandwidths_[0] < 0.01
    assert KernelRegression().fit(x, y, groups=cluster).bandwidths_[0] > 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kinds": "cc"}, "each of 3 columns"), ({"kinds": "ccu", "bandwidths": [1, 1, 0.6]}, "0.5")],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        KernelRegression(**options).fit(X, FRAME.y)
