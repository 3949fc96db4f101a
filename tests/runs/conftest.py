import pytest

from vggs.evaluation.synthetic import make_scene
from vggs.scene.saving import save_scene


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated") / "scene"
    save_scene(make_scene(3, 128, 96, points=5000), folder)
    return folder
