"""`rules/` can be handed on: it holds nobody's values, and opening it touches no other file."""

import contextlib
import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    PolynomialFeatures,
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

import dpsjax
from dpsjax.commands.study import evaluate_rules
from dpsjax.schooling.wages import WageEquation
from dpsjax.studies import sealed
from dpsjax.studies.frozen import freeze
from dpsjax.studies.rules_folder import write_rules
from evaluation import Context, Cost, Evidence, Experiment, InputError, best_tree, recommend
from evaluation.cuts import short_cuts
from evaluation.privacy import Private
from reduced_form import ForestEffects, RegressorEffects, recipes

STORED = Path("tests/stored/rules-format-1")
SECRETS = ["income", "latitude", "score", "log_wage"]
COVARIATES = ["age", "income", "latitude"]
STUDY = """
cost_blind = true
[columns]
id = "child"
outcome = "{outcome}"
treatment = "treated"
cluster = "village"
[reference]
path = "old.csv"
[target]
path = "new.csv"
[cost]
per_person = 0.05
"""
REDUCED_FORMS = """
[methods]
cells = { kind = "strata", by = ["age", "male", "zone"] }
arms = { kind = "forest", trees = 40, covariates = COLUMNS, budget = 0.01 }
effect = { kind = "forest", trees = 40, covariates = COLUMNS, split = "effect" }
line = { kind = "regressor", regressor = "LinearRegression", covariates = COLUMNS, tree = COLUMNS }
boosted = { kind = "regressor", regressor = "HistGradientBoostingRegressor", covariates = COLUMNS }
near = { kind = "regressor", regressor = "KNeighborsRegressor", covariates = COLUMNS }
deep = { kind = "regressor", regressor = "DecisionTreeRegressor", covariates = COLUMNS }
both = { kind = "average", of = ["line", "near"] }
teens = { kind = "expert", treat = "age >= 13" }
sps = { kind = "sps", offer = "log_wage", other_income = "income", grant = 0.1 }
""".replace("COLUMNS", json.dumps(COVARIATES))
STRUCTURAL = """
[methods.dps]
kind = "dps"
[estimation]
starts = 2
[schooling]
types = 1
taste = ["latitude"]
pass_rates = 0.85
wage = { log_level = "log_wage", age_slope = 0.05 }
grant = { by = "age", all = { 6 = 60 } }
"""
NEED_ROWS = {"near", "deep", "both", "sps"}


def people(seed, count=601):
    """Each of the `SECRETS` has so many digits that no other number meets it by chance."""
    generator = np.random.default_rng(seed)
    child, age = np.arange(count), generator.integers(6, 17, count)
    rows = pd.DataFrame({"child": child + 1000 * seed, "village": child // 10, "age": age})
    rows["treated"], rows["grade"] = rows.village % 2, (age - 6) // 2
    rows["male"], rows["zone"] = generator.integers([[2], [8]], size=(2, count))
    rows["income"] = generator.lognormal(8, 0.5, count)
    rows["latitude"] = generator.uniform(14, 32, count)
    rows["log_wage"] = generator.normal(5, 0.3, count)
    rows["score"] = 20 + rows.treated * (rows.latitude - 23) / 4 + generator.normal(size=count)
    return rows.assign(enrolled=(generator.random(count) < 1.3 - age / 20) * 1)


OLD, NEW, LATER = people(1), people(2), people(3)
EVIDENCE = Evidence([Experiment(OLD, outcome="score", treatment="treated")])


@pytest.fixture(autouse=True)
def one_thread():
    """Threads only slow such small fits down."""
    with threadpool_limits(1):
        yield


def studied(folder, outcome, methods):
    OLD.to_csv(folder / "old.csv", index=False)
    NEW.to_csv(folder / "new.csv", index=False)
    (folder / "study.toml").write_text(STUDY.format(outcome=outcome) + methods)
    found = dpsjax.run_study(folder / "study.toml", folder / "out")
    assert not found.failures
    return folder / "out", found


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return studied(tmp_path_factory.mktemp("study"), "score", REDUCED_FORMS)


@pytest.fixture
def received(study, tmp_path):
    for name in "rules", "private":
        shutil.copytree(study[0] / name, tmp_path / name)
    return tmp_path


def numbers_in(content):
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return np.concatenate([numbers_in(archive.read(x)) for x in archive.namelist()])
    if content.startswith(b"\x93NUMPY"):
        array = np.load(io.BytesIO(content))
        if array.dtype.kind == "f":
            return array.ravel().astype(float)
        content = " ".join(array.ravel()).encode() if array.dtype.kind == "U" else array.tobytes()
    return np.array(re.findall(rb"\d+\.\d+(?:e[-+]?\d+)?", content), dtype=float)


def secrets_among(numbers):
    """The columns of which a value is there, in double or single precision, or as that prints."""
    numbers, found = np.sort(np.abs(numbers)), set()
    for name in SECRETS:
        exact = np.r_[OLD[name], NEW[name]]
        single = exact.astype(np.float32)
        values = np.r_[exact, single, single.astype(str).astype(float)]
        low, high = (np.searchsorted(numbers, values * (1 + x)) for x in (-1e-13, 1e-13))
        # A single-precision value can print as a short number, which may be there by chance.
        if ((low < high) & (values != values.round(3))).any():
            found.add(name)
    return found


def leaks(paths):
    found = {str(x): secrets_among(numbers_in(x.read_bytes())) for x in paths if x.is_file()}
    return {name: columns for name, columns in found.items() if columns}


def shared(out):
    return [x for x in out.rglob("*") if x.relative_to(out).parts[0] != "private"]


def test_nothing_but_the_private_folder_holds_a_persons_values(study):
    out = study[0]
    assert set().union(*leaks((out / "private").iterdir()).values()) == set(SECRETS)
    assert {"arrays.npz", "frozen.json", "report.html", "results.json"} <= {
        x.name for x in shared(out)
    }
    assert leaks(shared(out)) == {}


def test_the_dynamic_model_needs_no_rows(tmp_path):
    out, _ = studied(tmp_path, "enrolled", STRUCTURAL)
    assert leaks(shared(out)) == {}
    assert not (out / "private").exists()


def test_a_wage_equation_tells_no_lone_earners_pay():
    generator, place = np.random.default_rng(0), np.r_[np.arange(200) % 4, 7, 8, 8]
    earners = pd.DataFrame({"household": range(203), "locality": place.astype(str)})
    earners["age"], earners["male"] = generator.integers([[10], [0]], [[60], [2]], (2, 203))
    earners["earnings"] = np.exp(place + generator.normal(0, 0.1, 203))
    equation = WageEquation.fit(earners.assign(province="a", industry="farming"), 8, 18)
    assert equation.locality and not {"a/7", "a/8"} & set(equation.locality)


def test_reopened_rules_advise_new_people_as_they_did(study):
    reopened = dpsjax.load_rules(study[0]).rules
    for name, rule in study[1].recommendation.rules.items():
        assert_array_equal(reopened[name](LATER), rule(LATER), name)


def test_a_rerun_gives_the_same_hash(study, tmp_path):
    again = dpsjax.run_study(study[0].parent / "study.toml", tmp_path, evaluate=False)
    assert again.sha256 == study[1].sha256


def test_without_the_private_folder_only_new_people_are_lost(study, received):
    shutil.rmtree(received / "private")
    reopened, found = dpsjax.load_rules(received / "rules", study[1].sha256).rules, study[1]
    for name, rule in found.recommendation.rules.items():
        advice, before = reopened[name].advise(NEW), found.recommendation.advice[name]
        assert_array_equal(advice.treat, before.treat)
        assert advice.unsupported == before.unsupported
        if name.partition(":")[0] in NEED_ROWS:
            with pytest.raises(InputError, match=r"only its frozen picks.*folder `private`"):
                reopened[name](LATER)
        else:
            assert_array_equal(reopened[name](LATER), rule(LATER))
    judged = evaluate_rules(study[0].parent / "study.toml", received, received / "new", None, None)
    pd.testing.assert_frame_equal(judged.comparison.contrasts, found.comparison.contrasts)


def test_a_changed_private_file_is_refused(received):
    path = next((received / "private").iterdir())
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n", 1))
    with pytest.raises(InputError, match=f"{path.name} has changed"):
        dpsjax.load_rules(received)


@contextlib.contextmanager
def resealing(folder):
    """Whoever sends rules can edit them, and seal them again."""
    manifest = json.loads((folder / "frozen.json").read_bytes())
    yield manifest
    text = json.dumps(manifest).encode()
    (folder / "frozen.json").write_bytes(text)
    (folder / "seal.json").write_text(json.dumps({"sha256": sealed.digest("frozen.json", text)}))


@pytest.mark.parametrize("name", ["../other.csv", "../private/../other.csv", "ROOT/other.csv"])
def test_a_manifest_names_no_file_elsewhere(received, name):
    (received / "other.csv").write_bytes(b"other")
    with resealing(received / "rules") as manifest:
        manifest["files"][name.replace("ROOT", str(received))] = sealed.digest("", b"other")
    with pytest.raises(InputError, match="no file of frozen rules"):
        dpsjax.load_rules(received)


@pytest.mark.parametrize("name", ["rules/teens.csv", "rules/seal.json", "rules", "private"])
def test_links_are_not_followed(received, name):
    moved = (received / name).rename(received / "elsewhere")
    try:
        (received / name).symlink_to(moved, moved.is_dir())
    except OSError:
        pytest.skip("this system allows no links")
    with pytest.raises(InputError, match="by a link"):
        dpsjax.load_rules(received)


def fitted(method, rows=OLD):
    return method.fit(Evidence([Experiment(rows, outcome="score", treatment="treated")]), Cost())


def stored_numbers(state):
    arrays = {}
    text = json.dumps(sealed.packed(state["fits"], arrays, {}))
    return np.r_[numbers_in(text.encode()), numbers_in(sealed.npz(arrays))]


@pytest.mark.parametrize("split", ["arms", "effect"])
def test_a_forests_leaves_and_edges_give_nobody_away(split):
    method = fitted(ForestEffects(COVARIATES, split, n_estimators=20))
    assert not secrets_among(stored_numbers(method.state()))
    for trees in method.fits.values():
        assert max(len(f"{x:.15g}") for x in np.concatenate(trees.edges)) <= 10
    # A leaf that holds the one outlier shows how many people share it.
    rows = OLD.assign(score=OLD.score + 1e6 * (OLD.index == 0))
    trees = fitted(ForestEffects(COVARIATES, split, n_estimators=200), rows).fits
    leaves = trees["untreated" if split == "arms" else "effect"].leaves
    assert np.max(leaves[:, 1] / leaves[:, 0]) == pytest.approx(1e6 / 3, rel=0.05)


def test_a_forest_with_smaller_leaves_is_private_and_one_with_none_is_refused():
    method = fitted(ForestEffects(COVARIATES, n_estimators=4, min_leaf_size=1))
    assert isinstance(method.state(), Private)
    with pytest.raises(InputError, match="more rows"):
        fitted(ForestEffects(COVARIATES, n_estimators=4), OLD.iloc[8:12])


@pytest.mark.parametrize("scale", [1e-300, 1e-7, 1, 3e11, 1e300])
def test_short_cuts_part_any_neighbours(scale):
    values = np.unique(np.r_[OLD.latitude - 20, 0.3, 0.1 + 0.2] * scale)
    cuts = short_cuts(values[:-1], values[1:])
    assert np.all((values[:-1] <= cuts) & (cuts < values[1:]))
    assert np.sum(cuts == values[:-1]) <= 1


def test_a_printed_tree_does_not_cut_at_somebodys_income():
    tree = best_tree(pd.DataFrame({"income": [48213, 48790]}), [1, -1], ["income"])
    assert str(tree).startswith("Is income at most 48500?")


@pytest.mark.parametrize(
    "regressor",
    [
        LinearRegression(),
        DummyRegressor(),
        linear_model.PoissonRegressor(solver="newton-cholesky"),
        make_pipeline(MinMaxScaler(), SVR(kernel="linear")),
        make_pipeline(StandardScaler(), PCA(2), PolynomialFeatures(3), linear_model.LassoCV()),
        make_pipeline(
            StandardScaler(), MLPRegressor(hidden_layer_sizes=(5,), solver="lbfgs", tol=0.1)
        ),
        GridSearchCV(DecisionTreeRegressor(), {"min_samples_leaf": [5, 20]}),
        ensemble.RandomForestRegressor(30, min_samples_leaf=3, oob_score=True),
        ensemble.ExtraTreesRegressor(5, min_samples_leaf=3),
        ensemble.GradientBoostingRegressor(n_estimators=10, min_samples_leaf=3, subsample=0.5),
        ensemble.HistGradientBoostingRegressor(max_iter=10, loss="poisson"),
    ],
    ids=lambda x: type(x).__name__,
)
def test_what_a_regressor_learned_is_kept_without_its_rows(regressor):
    method = fitted(RegressorEffects(regressor, COVARIATES))
    state, seen = method.state(), EVIDENCE.pooled(COVARIATES, Cost())
    controls = seen.rows.assign(score=seen.outcome)[~seen.treated]
    assert not isinstance(state, Private)
    assert not secrets_among(stored_numbers(state))
    own = method.regressor.fit(controls[COVARIATES], controls.score).predict(controls[COVARIATES])
    assert_allclose(RegressorEffects.from_state(state).predict(controls).untreated, own, rtol=1e-9)
    for step in state["fits"]["untreated"]["steps"]:
        if step["form"] == "trees":
            assert max(len(f"{x:.15g}") for x in step["numbers"][step["links"][:, 0] >= 0]) <= 9


@pytest.mark.parametrize(
    "regressor",
    [
        KNeighborsRegressor(),
        SVR(),
        KernelRidge(kernel="rbf"),
        GaussianProcessRegressor(alpha=0.1),
        DecisionTreeRegressor(min_samples_leaf=2),
        DecisionTreeRegressor(min_samples_leaf=9, criterion="absolute_error"),
        DummyRegressor(strategy="median"),
        linear_model.QuantileRegressor(alpha=0),
        ensemble.BaggingRegressor(),
        make_pipeline(MinMaxScaler(), PolynomialFeatures(), Ridge()),
        make_pipeline(QuantileTransformer(n_quantiles=50), Ridge()),
        make_pipeline(SplineTransformer(), Ridge()),
    ],
    ids=lambda x: type(x).__name__,
)
def test_any_other_regressor_is_private(regressor):
    method = fitted(RegressorEffects(regressor, COVARIATES))
    assert isinstance(method.state(), Private)
    reopened = RegressorEffects.from_state(method.state())
    assert_array_equal(reopened.predict(LATER), method.predict(LATER))


@pytest.mark.parametrize("members", [1, 2])
def test_a_slope_for_a_person_or_two_is_private(members):
    rows = OLD.assign(chief=OLD.index < members)
    method = fitted(RegressorEffects(Ridge(), ["age", "chief"]), rows)
    assert isinstance(method.state(), Private)


@pytest.mark.parametrize("regressor", [Ridge(), KNeighborsRegressor()])
def test_a_reopened_fit_must_repeat_the_frozen_one(regressor):
    state = fitted(RegressorEffects(regressor, COVARIATES)).state()
    state["fits"]["treated"]["probe"] += 1e-4
    with pytest.raises(InputError, match="does not repeat"):
        RegressorEffects.from_state(state)


@pytest.mark.parametrize(
    ("at", "value"), [((0, 0), 99), ((0, 2), 0), ((0, 2), 10**8), ((-1, 2), 10**8)]
)
def test_a_forest_whose_paths_lead_astray_is_refused(at, value):
    state = fitted(ForestEffects(COVARIATES, n_estimators=4)).state()
    state["fits"]["treated"]["nodes"][at] = value
    with pytest.raises(InputError, match="damaged"):
        ForestEffects.from_state(state)


@pytest.mark.parametrize("value", [0, 10**8])
def test_a_regressors_tree_whose_paths_lead_astray_is_refused(value):
    regressor = DecisionTreeRegressor(min_samples_leaf=20)
    state = fitted(RegressorEffects(regressor, COVARIATES)).state()
    state["fits"]["treated"]["steps"][0]["links"][0, 1:] = value
    with pytest.raises(InputError, match="cannot be rebuilt"):
        RegressorEffects.from_state(state)


@pytest.mark.parametrize("last", [Ridge(), KNeighborsRegressor()])
def test_a_pipelines_cache_is_not_frozen(tmp_path, last):
    cache, target = tmp_path / "marker", Context(NEW, id="child")
    regressor = make_pipeline(StandardScaler(), last, memory=str(cache))
    reference = Experiment(OLD, outcome="score", treatment="treated")
    methods = {"cached": RegressorEffects(regressor, COVARIATES)}
    found = recommend(methods, target=target, reference=reference)
    write_rules(freeze(found, target, {"methods": {}}), tmp_path / "rules", final=True)
    shutil.rmtree(cache)
    rule = dpsjax.load_rules(tmp_path).rules["cached"]
    assert_array_equal(rule(LATER), found.rules["cached"](LATER))
    assert not cache.exists()


def estimator(name, **options):
    return {"estimator": [name, {"dict": options}]}


def pipeline(first, last, **options):
    parts = {"first": first, "last": last}
    steps = [{"tuple": [{"plain": name}, each]} for name, each in parts.items()]
    return estimator("Pipeline", steps={"list": steps}, **options)


@pytest.mark.parametrize("nested", [False, True])
def test_format_1_opens_whole_without_its_cache(tmp_path, nested):
    folder, cache = shutil.copytree(STORED / "rules", tmp_path / "rules"), tmp_path / "marker"
    with resealing(folder) as manifest:
        manifest["rules"] = {"ridge": manifest["rules"]["ridge"]}
        state, same = manifest["rules"]["ridge"]["rule"]["state"], estimator("FunctionTransformer")
        options = {"memory": {"plain": str(cache)}, "of_another_release": {"plain": "auto"}}
        first, options = (pipeline(same, same, **options), {}) if nested else (same, options)
        state["regressor"] = pipeline(first, state["regressor"], **options)
    rule, rows = dpsjax.load_rules(folder).rules["ridge"], pd.read_csv(STORED / "rows.csv")
    assert not cache.exists()
    assert_array_equal(rule(rows.assign(child=-1)), pd.read_csv(folder / "ridge.csv").treat)


def test_a_search_cannot_set_a_cache(tmp_path):
    inner = pipeline(estimator("StandardScaler"), estimator("Ridge"))
    grid = {"dict": {"last__memory": {"list": [{"plain": str(tmp_path / "marker")}]}}}
    outer = pipeline(estimator("StandardScaler"), inner)
    search = recipes.built(estimator("GridSearchCV", estimator=outer, param_grid=grid))
    search.fit(OLD[COVARIATES], OLD.score)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "regressor",
    [
        make_pipeline(CountVectorizer(input="filename", dtype=None), Ridge()),
        GridSearchCV(Pipeline([("last", Ridge())]), {"words__input": ["filename"]}),
        linear_model.QuantileRegressor(solver_options={"write_solution_to_file": True}),
    ],
)
def test_settings_that_could_name_a_file_are_refused(regressor):
    assert recipes.recipe_of(regressor) is None
    with pytest.raises(InputError, match="could name a file"):
        recipes.built(recipes._recipe(regressor))


def test_a_recipe_starts_no_processes():
    assert recipes.built(estimator("BaggingRegressor", n_jobs={"plain": 64})).n_jobs is None
