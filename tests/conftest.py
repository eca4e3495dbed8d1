import os
import pickle

import kinds
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from networks import reads_photos
from support import sources, write_map

from engine import api
from engine.demo.scenes import write_rgb_scene, write_spectral_scene

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "trained" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def heath(tmp_path_factory):
    return write_rgb_scene(tmp_path_factory.mktemp("heath"), 1200)


@pytest.fixture(scope="session")
def cube(tmp_path_factory):
    return write_spectral_scene(tmp_path_factory.mktemp("cube"))


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, work)` gives `work(folder)`, done once for all processes of this run."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "once"
    folder.mkdir(exist_ok=True)

    def once(name, work):
        done = folder / f"{name}.pickle"
        with FileLock(folder / f"{name}.lock"):
            if not done.exists():
                done.write_bytes(pickle.dumps(work(folder)))
        return pickle.loads(done.read_bytes())

    return once


@pytest.fixture(scope="session")
def trained(heath, cube, once):
    """Gives the scene and Train's result for a network."""

    def train(name):
        scene = heath if reads_photos(name) else cube
        options = {"model": name.split("-")[0], "epochs": 3}
        options |= {**sources(scene), "labels": scene.labels}
        return scene, once(name, lambda to: api.train(**options, out=to / f"{name}.calluna"))

    return train


@pytest.fixture(scope="session")
def rgb_model(trained):
    return trained("fast")[1]["model_file"]


@pytest.fixture(scope="session")
def cube_model(trained):
    return trained("fast-cube")[1]["model_file"]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The clean files of `kinds`, by role."""
    writers = {"image": kinds.IMAGES, "labels": kinds.LAYERS, "map": kinds.MAPS}
    files = {role: of["clean"](tmp_path_factory.mktemp(role)) for role, of in writers.items()}
    folder = tmp_path_factory.mktemp("site")
    model = folder / "m.calluna"
    api.train(image=files["image"], labels=files["labels"], epochs=3, out=model)
    return {**files, "field": "class", "model": model, "cloud": kinds.write_cloud(folder)}


@pytest.fixture(scope="session", autouse=True)
def small_yardstick():
    """Its hundred trees would take a third of each training. Child processes keep them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engine.evaluation.forest._TREES", 2)
        yield


@pytest.fixture(scope="module")
def no_frills():
    """On the tiny site, charts would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        yield


@pytest.fixture
def stripes(tmp_path):
    """60% heather, 30% grass and 10% rose, on 100 m x 100 m."""
    codes = np.repeat([1, 2, 3], [60, 30, 10])[None].repeat(100, 0)
    return write_map(tmp_path / "map.tif", codes, ["heather", "grass", "rose"])
