"""Writing a scene in the authors' layout."""

from pathlib import Path

import numpy as np

from vggs.scene.colmap import write_colmap
from vggs.scene.loading import in_threads
from vggs.scene.names import MASK_FOLDERS
from vggs.scene.normalization import to_user_frame
from vggs.scene.prior_files import write_priors
from vggs.scene.views import Scene, View
from vggs.utils.files import write_json
from vggs.utils.pictures import save_png


def save_scene(scene: Scene, folder: Path, *, keep_alpha: bool = False) -> None:
    """Write `scene`, in the user's frame, into a folder that holds no other scene.

    `load_scene` gives back its photos, masks, priors and points bit for bit, and its poses to rounding.
    With `keep_alpha`, a photo that is masked by its alpha stays so, and gets no mask file.
    """
    scene = to_user_frame(scene)
    views = scene.views + scene.test_views

    def save_pictures(view: View) -> None:
        path = folder / "images" / f"{view.name}.png"
        if keep_alpha and view.alpha is not None:
            save_png(path, np.dstack([view.image, view.alpha]))
            return
        save_png(path, view.image)
        if view.mask is not None:
            save_png(folder / MASK_FOLDERS[0] / f"{view.name}.png", view.mask * np.uint8(255))

    in_threads(save_pictures, views)
    write_priors(folder, {view.name: view.prior for view in views if view.prior})
    if scene.test_views:
        train, test = ([view.name for view in group] for group in (scene.views, scene.test_views))
        write_json(folder / "split.json", {"train": train, "test": test})
    if scene.bounds is not None:
        write_json(folder / "transforms.json", {"aabb_range": scene.bounds.T.tolist()})
    write_colmap(folder / "sparse" / "0", views, scene.points, scene.colors)
