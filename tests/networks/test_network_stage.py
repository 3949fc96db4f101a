"""What the network is shown, and what is done with its answer."""

from dataclasses import replace

import numpy as np
import pytest

from tests.scene.folders import load, save_picture, small_scene, write_text_model
from vggs.arguments.priors import PriorParams
from vggs.priors.network import run_network, with_network_priors

SCENE = small_scene()
PRIOR = replace(SCENE.views[1].prior, normal=None, origin="vggt")


def test_transparency_is_blended_over_white_and_a_mask_file_is_not(tmp_path, monkeypatch):
    write_text_model(tmp_path)
    image = SCENE.views[0].image
    alpha = np.broadcast_to(np.linspace(0, 255, image.shape[1]).astype(np.uint8), image.shape[:2])
    save_picture(tmp_path / "images" / "0000.png", np.dstack([image, alpha]))
    save_picture(tmp_path / "mask" / "0001.png", SCENE.views[1].mask)
    shown = []

    def predict(images, *_):
        shown.extend(images)
        return [PRIOR] * 3, [view.camera for view in SCENE.views]

    monkeypatch.setattr("vggs.priors.vggt.inference.predict", predict)
    run_network(load(tmp_path), PriorParams(vggt_weights=__file__), "cpu")
    np.testing.assert_allclose(shown[0], 255 + alpha[..., None] / 255 * (image - 255.0), atol=1)
    np.testing.assert_array_equal(shown[1], SCENE.views[1].image)


@pytest.mark.parametrize(
    ("change", "cause", "is_kept"),
    [
        ({"confidence": np.ones_like(PRIOR.confidence)}, "confidence of 0001 is nowhere above 1.5", True),
        ({"depth": np.ones_like(PRIOR.depth)}, "depth of 0001 is constant", False),
        ({"depth": 1 / PRIOR.depth}, "prior of 0001 falls as distance grows", False),
    ],
)
def test_the_networks_priors_are_checked_as_files_are(change, cause, is_kept, caplog):
    bare = replace(SCENE, views=[replace(view, prior=None) for view in SCENE.views])
    guess = [SCENE.views[0], replace(SCENE.views[1], prior=replace(PRIOR, **change)), SCENE.views[2]]
    checked = with_network_priors(bare, guess, tau=1.5)
    assert [view.prior is not None for view in checked.views] == [True, is_kept, True]
    assert cause in caplog.text
