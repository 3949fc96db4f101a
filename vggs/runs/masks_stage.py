"""The training views' masks. A run keeps them, so that it can be meshed again without its scene."""

from collections.abc import Callable, Sequence

import numpy as np

from vggs.runs.folder import RunFolder
from vggs.runs.record import Inputs
from vggs.runs.run import Run
from vggs.scene.pictures import read_mask
from vggs.scene.views import View
from vggs.utils.errors import VggsError
from vggs.utils.log import log
from vggs.utils.pictures import save_png


def store_masks(run: Run, views: Sequence[View], inputs: Inputs) -> None:
    if run.record.is_finished("masks") and all(path.exists() for path in run.record.files("masks")):
        return
    with run.record.writing("masks", inputs) as into:
        for view in views:
            if view.mask is not None:
                save_png(into.mask(view.name), view.mask * np.uint8(255))


def stored_masks(
    run: Run, names: Sequence[str], reload: Callable[[], dict[str, View]]
) -> dict[str, np.ndarray]:
    """By view. Those that have been deleted from the run come from its scene, by `reload`."""
    folder: RunFolder = run.folder
    masks = {name: read_mask(folder.mask(name)) for name in names if folder.mask(name).exists()}
    lost = [path for path in run.record.files("masks") if not path.exists()]
    # A run with no record of its masks may have had some.
    if lost or (not run.record.is_finished("masks") and len(masks) < len(names)):
        try:
            views = reload()
        except VggsError as error:
            if lost:
                raise VggsError(f"{lost[0]} is missing, and the scene cannot supply it: {error}") from error
            if not folder.scene.exists():
                log.warning(f"any masks are gone with {folder.scene}, and the scene cannot tell: {error}")
            return masks
        masks = {name: mask for name in names if (mask := views[name].mask) is not None} | masks
    return masks
