import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from evaluation import Evidence, InputError, Rule
from reduced_form import ForestEffects, HonestForest
from reduced_form.forest import grower, growing
from tests import peer
from tests.trials import COST, experiment, trial

TRAIN, TEST, GRF = peer.table("grf_train"), peer.table("grf_test"), peer.output("grf")
X = TRAIN[GRF["variables"]]


def test_against_grf():
    forest = HonestForest(500).fit(X, TRAIN.y)
    assert np.mean((forest.predict(TEST) - TEST.mu) ** 2) <= 1.05 * GRF["mse_mean"]
    assert_allclose(forest.feature_importances_, GRF["importance_mean"], atol=0.03)
    assert np.corrcoef(forest.predict(TEST), GRF["prediction_mean"])[0, 1] > 0.995


def test_one_tree_is_carts_when_it_fills_its_own_leaves():
    generator = np.random.default_rng(0)
    bins = generator.integers([2, 2, 7, 50], size=(600, 4))
    weight = generator.uniform(0.5, 2, 600)
    y = bins @ [3, -2, 0.8, 0.1] + generator.normal(0, 0.3, 600)
    nodes, leaves, rows = (
        np.empty((1200, 3), np.int32),
        np.empty((600, 2)),
        np.arange(600, dtype=np.uint32),
    )
    columns = (
        np.ascontiguousarray(bins.T, np.uint16),
        np.array([2, 2, 7, 50]),
        bins[:, :2].astype(np.uint8),
    )
    draws = 80, 1, np.array([4]), np.ones(1, np.uint64)
    stats, splits = np.column_stack([weight, weight * y]), np.zeros((4, 4))
    data = *columns, y, stats, rows[:0], rows, rows.copy()
    room = nodes, leaves, splits, None
    count = growing.grow(*data, *draws, *room)[1]
    cart = DecisionTreeRegressor(min_samples_split=81).fit(bins, y, weight)
    assert count > 8
    assert_allclose(np.sort(leaves[:count, 1] / leaves[:count, 0]), np.unique(cart.predict(bins)))


def test_continuous_columns_keep_steps_and_long_tails():
    x = np.random.default_rng(0).lognormal(size=(40_000, 1))
    forest = HonestForest(20).fit(x, x[:, 0] + 20 * (x[:, 0] > 1.234))
    at = np.array([0.3, 1.22, 1.25, 5, 15])
    assert_allclose(forest.predict(at[:, None]), at + 20 * (at > 1.234), rtol=0.02)


def test_threads_and_column_order_change_nothing():
    one = HonestForest(40, n_jobs=1).fit(X, TRAIN.y)
    shuffled = X.sample(frac=1, axis=1, random_state=0)
    many = HonestForest(40, n_jobs=3).fit(shuffled, TRAIN.y)
    assert_array_equal(one.predict(TEST), many.predict(TEST.iloc[:, ::-1]))
    assert pd.Series(many.feature_importances_, shuffled.columns)[X.columns].tolist() == list(
        one.feature_importances_
    )
    with pytest.raises(InputError, match="no column 'assets'"):
        one.predict(TEST.drop(columns="assets"))
    with pytest.raises(InputError, match="'age' has a gap"):
        one.predict(TEST.assign(age=np.nan))


def test_adjacent_seeds_are_unrelated():
    first, second, third, fourth = (
        HonestForest(20, random_state=x).fit(X, TRAIN.y).predict(TEST) for x in (0, 1, 1000, 5000)
    )
    assert np.std(first - second) == pytest.approx(np.std(third - fourth), rel=0.3)


def test_out_of_bag_predictions_never_saw_their_cluster():
    generator = np.random.default_rng(0)
    cluster = np.repeat(np.arange(300), 10)
    x, y = generator.normal(size=(300, 2))[cluster], generator.normal(size=300)[cluster]
    forest = HonestForest(200).fit(x, y, groups=cluster)
    assert abs(np.corrcoef(forest.predict_out_of_bag(), y)[0, 1]) < 0.2
    assert np.corrcoef(HonestForest(200).fit(x, y).predict_out_of_bag(), y)[0, 1] > 0.8
    changed = HonestForest(200).fit(x, np.where(cluster == 0, y.max() + 9, y), groups=cluster)
    assert_allclose(changed.predict_out_of_bag()[:10], forest.predict_out_of_bag()[:10])


def test_weights_tilt_the_mean():
    x, y = np.zeros((2000, 1)), np.tile([0.0, 1.0], 1000)
    assert HonestForest(100).fit(x, y, 1 + 2 * y).predict(x[:1]) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("size", [1, 8])
def test_the_variance_matches_the_spread_over_samples(size):
    at, cluster, predictions, variances = np.arange(4.0)[:, None], np.arange(800) // size, [], []
    for seed in range(60):
        generator = np.random.default_rng(seed)
        x = generator.integers(4, size=800 // size)[cluster]
        y = x + generator.normal(size=800 // size)[cluster]
        forest = HonestForest(400, random_state=seed).fit(x[:, None], y, groups=cluster)
        predictions.append(forest.predict(at))
        variances.append(forest.predict_variance(at))
    assert np.mean(variances) == pytest.approx(np.var(predictions, axis=0, ddof=1).mean(), rel=0.3)


def test_scikit_learns_checks():
    # As in scikit-learn's own forests, a weight of two is not two rows: those can be drawn apart.
    assert peer.failed_checks(HonestForest(30)) == {"check_sample_weight_equivalence_on_dense_data"}


@pytest.mark.parametrize("split", ["arms", "effect"])
def test_forest_effects_find_who_gains(split):
    def with_stage(frame):
        stage = pd.Series(np.where(frame.age >= 13, "teen", "child")).mask(frame.child % 50 == 0)
        return frame.assign(stage=stage, age=frame.age.mask(frame.child % 7 == 0))

    old, new = with_stage(trial(400, seed=1)), with_stage(trial(seed=2)).dropna()
    reference = experiment(old.assign(years=old.age, age=10), cluster="village")
    method = ForestEffects(["years", "stage", "male"], split, n_estimators=200)
    rows = new.assign(years=new.age, age=10)
    advice = Rule.from_method(method.fit(Evidence([reference]), COST)).advise(rows)
    assert_array_equal(advice.treat, new.age >= 13)
    effects = (advice.predictions.treated - advice.predictions.untreated).groupby(new.age >= 13)
    assert_allclose(effects.mean(), [0, 0.35], atol=0.04)
    assert "missing years" in method.importances.index
    assert advice.cautions == []
    (caution,) = method.cautions(rows.assign(years=rows.years + 8))
    assert caution.unsupported and "'years' for" in caution.text


def test_compacting_a_trees_rows_changes_nothing(monkeypatch):
    generator = np.random.default_rng(5)
    X = np.column_stack([generator.normal(size=(600, 3)), generator.integers(2, size=600)])
    y, weights = X[:, 0] * X[:, 3] + generator.normal(size=600), generator.uniform(1, 2, 600)
    expected = HonestForest(20).fit(X, y, weights).predict(X)
    monkeypatch.setattr(grower, "CACHED_BYTES", 0)
    assert (HonestForest(20).fit(X, y, weights).predict(X) == expected).all()
