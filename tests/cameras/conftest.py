import pytest

from vggs.evaluation.synthetic import make_scene


@pytest.fixture(scope="session")
def views():
    """Four views, 20 degrees apart, with masks."""
    return make_scene(views=4, width=240, height=180, points=1).views
