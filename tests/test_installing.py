import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import matplotlib
import pytest
import typer.core

import dpsjax
from dpsjax.cli import app
from tests.commands import invoke, results
from tests.manual import ROOT
from tests.test_studies import NEW, write  # noqa: F401

PACKAGES = "dpsjax", "evaluation", "reduced_form"
EFFECT = "effect", "new.csv", "--outcome", "enrolled", "--treatment", "treated"
CACHES = "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"
COMPILES = """
from dpsjax.cli import _command
with _command("progress", None):
    import jax
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    for size in 2, 3:
        jax.jit(jax.numpy.sin)(jax.numpy.zeros(size))
"""
NUMBA = """
from reduced_form.forest.compiling import compiled
twice = compiled(lambda x: 2 * x)
print(twice(2), len(twice.stats.cache_hits))
"""


@pytest.fixture
def python(tmp_path):
    """Runs it in an empty folder, with no settings for caches but those that are given."""

    def run(*arguments, root=ROOT, **given):
        inherited = {x: y for x, y in os.environ.items() if x not in (*CACHES, "MPLCONFIGDIR")}
        path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
        environment = inherited | {x: str(y) for x, y in given.items()} | {"PYTHONPATH": path}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize("home", ["read-only", "unknown"])
def test_it_runs_where_no_cache_can_be_written(python, tmp_path, home):
    """A file stands where each folder would be, since permissions do not stop an administrator."""
    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in "reduced_form/forest/__pycache__", "__pycache__", "home":
        (tmp_path / path).touch()
    NEW.to_csv(tmp_path / "new.csv", index=False)
    script = "import pathlib\n"
    if home == "unknown":
        script += "def none(): raise RuntimeError('No home')\npathlib.Path.home = none\n"
    script += f"import reduced_form.forest.regressor{COMPILES}{NUMBA}"
    (tmp_path / "script.py").write_text(script + "from dpsjax.cli import app; app()")
    done = python("script.py", *EFFECT, root=tmp_path, HOME=tmp_path / "home")
    assert done.returncode == 0, done.stderr
    assert "compilation cache" not in done.stderr


def test_a_cut_off_entry_of_jax_is_replaced(python, tmp_path):
    python("-c", COMPILES, XDG_CACHE_HOME=tmp_path)
    cut, sound = tmp_path.glob("dpsjax/jit_sin-*-cache")
    written = sound.stat().st_mtime_ns
    cut.write_bytes(cut.read_bytes()[:50])
    assert "cache" not in python("-c", COMPILES, XDG_CACHE_HOME=tmp_path).stderr
    assert cut.stat().st_size > 50 and sound.stat().st_mtime_ns == written


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
def test_a_cut_off_entry_of_numba_is_replaced(python, tmp_path, kind):
    (tmp_path / "script.py").write_text(NUMBA)
    python("script.py")
    (cut,) = tmp_path.glob(f"__pycache__/*.{kind}")
    cut.write_bytes(cut.read_bytes()[:50])
    assert [python("script.py").stdout.strip() for _ in range(2)] == ["4 0", "4 1"]


@pytest.mark.parametrize(
    ("own", "arguments"),
    [
        ("evaluation.py", ["-c", "import dpsjax"]),
        ("evaluation.py", ["-c", "from reduced_form import HonestForest"]),
        ("reduced_form.py", ["-c", "from dpsjax.cli import app"]),
        ("evaluation/__init__.py", ["-m", "dpsjax", "demo"]),
    ],
)
def test_a_users_namesake_is_named_and_not_run(python, tmp_path, own, arguments):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("print('It ran')")
    done = python(*arguments)
    assert done.returncode and not done.stdout
    assert f"{own.split('/')[0]} hides the package" in done.stderr.splitlines()[-1]
    assert ("Traceback" in done.stderr) == (arguments[0] == "-c")


def test_a_folder_of_data_with_our_name_does_no_harm(python, tmp_path):
    (tmp_path / "evaluation").mkdir()
    assert python("-m", "dpsjax", "--version").returncode == 0


@pytest.mark.parametrize("backend", ["jupyters_own", "svg"])
def test_reports_need_no_backend_and_leave_the_callers(python, write, backend):  # noqa: F811
    script = (
        "import os, dpsjax; dpsjax.run_study('study.toml', 'out'); import matplotlib; "
        "print(os.environ['MPLBACKEND'], matplotlib.get_backend(auto_select=False))"
    )
    write()
    done = python("-c", script, MPLBACKEND=backend)
    assert done.stdout.split() == [backend, "svg" if backend == "svg" else "None"], done.stderr


def test_reports_ignore_the_users_style_and_leave_it(write, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(write().parent)
    style = {"text.usetex": True, "font.size": 30.0, "savefig.bbox": "tight"}
    for folder, settings in ("plain", {}), ("styled", style):
        with matplotlib.rc_context(settings):
            dpsjax.run_study("study.toml", f"{folder}/study")
            invoke(*EFFECT, "--controls", "age,male", "--out", f"{folder}/effect")
            assert all(matplotlib.rcParams[key] == value for key, value in settings.items())
    for name in "study", "effect":
        assert any(Path("plain", name, "figures").iterdir())
        plain, styled = (Path(x, name, "report.html").read_bytes() for x in ("plain", "styled"))
        assert plain == styled


def test_a_pattern_of_columns_is_not_expanded_as_on_windows(tmp_path, monkeypatch):
    class Windows:
        name = "nt"

        def __getattr__(self, key):
            return getattr(os, key)

    monkeypatch.chdir(tmp_path)
    NEW.to_csv("new.csv", index=False)
    Path("agenda.txt").touch()
    monkeypatch.setattr(typer.core, "os", Windows())
    monkeypatch.setattr(sys, "argv", ["dpsjax", *EFFECT, "--always", "age*"])
    with pytest.raises(SystemExit, match="0"):
        app()
    assert results(Path("results"))["selected"] == ["age"]


def test_the_tests_import_without_what_windows_lacks(python):
    """The libraries are imported first, since they choose by the system's name."""
    script = (
        "import distributed, jax, sklearn.ensemble, pytest, pkgutil, signal, sys, tests\n"
        "vars(signal).pop('SIGKILL', None); sys.modules['resource'] = None\n"
        "for each in pkgutil.iter_modules(tests.__path__, 'tests.'):\n"
        "    if '.test_' in each.name: __import__(each.name)"
    )
    done = python("-c", script)
    assert done.returncode == 0, done.stderr


def test_commands_that_fit_limit_the_libraries_that_threadpoolctl_cannot(python, tmp_path):
    script = (
        "import os, sys; from dpsjax.cli import _command; assert 'numpy' not in sys.modules\n"
        "with _command('study', None):\n"
        "    print(os.environ['MKL_NUM_THREADS'], os.environ['VECLIB_MAXIMUM_THREADS'])"
    )
    done = python("-c", script, MKL_NUM_THREADS=4, XDG_CACHE_HOME=tmp_path)
    assert done.stdout.split() == ["1", "1"], done.stderr


def test_every_import_is_declared_with_a_lowest_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["dask"]
    declared = {re.match(r"([\w-]+)>=", each)[1] for each in wanted}
    imported = set()
    for path in (x for name in PACKAGES for x in (ROOT / name).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {each.name.split(".")[0] for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    sources = metadata.packages_distributions()
    for name in imported - {*PACKAGES, *sys.stdlib_module_names}:
        assert {x.lower().replace("_", "-") for x in sources.get(name, [name])} & declared, name
