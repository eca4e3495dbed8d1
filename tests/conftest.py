import functools

import pytest
from hypothesis import settings
from support import sources

from engine import api
from engine.demo.scenes import write_rgb_scene, write_spectral_scene

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def heath(tmp_path_factory):
    return write_rgb_scene(tmp_path_factory.mktemp("heath"), 1200)


@pytest.fixture(scope="session")
def cube(tmp_path_factory):
    return write_spectral_scene(tmp_path_factory.mktemp("cube"))


@pytest.fixture(scope="session")
def trained(heath, cube, tmp_path_factory):
    """Gives the scene and Train's result for a network, training each once."""
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def train(name):
        scene = heath if name in ("plantgraphnet", "fast-texture") else cube
        options = {"model": name.split("-")[0], "epochs": 10 if name == "plantgraphnet" else 3}
        return scene, api.train(
            **sources(scene), labels=scene.labels, out=folder / f"{name}.calluna", **options
        )

    return train


@pytest.fixture(scope="session")
def rgb_model(trained):
    return trained("fast-texture")[1]["model_file"]


@pytest.fixture(scope="session")
def cube_model(trained):
    return trained("fast-spectral")[1]["model_file"]
