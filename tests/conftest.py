import jax
import pytest

from benchmarks import progresa


@pytest.fixture
def progresa_data():
    if not (progresa.folder() / "children.csv").exists():
        pytest.skip("DPSJAX_DATA does not name a folder with the PROGRESA data")


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles anything."""
    seen = []

    def listener(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
