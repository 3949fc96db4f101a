"""Everything before training: cameras, priors, their dense calibration, and the training size."""

from math import ceil, sqrt

from vggs.runs.folder import Rig, RunCamera
from vggs.runs.run import Run
from vggs.scene.camera import Camera
from vggs.surfaces.calibration import calibrate_priors
from vggs.training.views import load_photo
from vggs.utils.errors import VggsError
from vggs.utils.log import log
from vggs.utils.pictures import save_png
from vggs.utils.tensor_files import save_tensors

_LARGEST_DIVISOR = 32
_SMALLEST_SIDE = 8


def _render_size(run: Run, camera: Camera) -> tuple[int, int]:
    model = run.settings.model
    if not model.resolution:
        megapixels = model.gpu_megapixels if run.device.type == "cuda" else model.cpu_megapixels
        divisor = float(ceil(sqrt(camera.width * camera.height / max(megapixels * 1e6, 1))))
    else:
        divisor = camera.width / model.resolution if model.resolution > _LARGEST_DIVISOR else model.resolution
    reduced = camera.reduced(max(divisor, 1))
    if min(reduced.width, reduced.height) < _SMALLEST_SIDE:
        raise VggsError(f"{reduced.width}x{reduced.height} pixels are too few to train on; use a smaller -r")
    return reduced.width, reduced.height


def calibrate(run: Run) -> None:
    """Ends by writing cameras.json, which marks the stage as done."""
    if run.folder.cameras.exists():
        return
    _ = run.loaded
    with run.timed("priors"):
        prepared = run.prepared
    scene, views = prepared.scene, prepared.scene.views + prepared.scene.test_views
    sizes = [_render_size(run, view.camera) for view in views]
    cameras = [view.camera for view in views]
    if run.settings.matching.dense_calibration:
        log.info("calibrating the priors against the photos")
        with run.timed("calibration"):
            tensors = {}
            for index, surface in enumerate(calibrate_priors(scene, run.settings.matching, run.device)):
                cameras[index] = surface.camera.resized(cameras[index].width, cameras[index].height)
                photo = load_photo(views[index], surface.camera, run.device)
                tensors[f"color.{index}"] = photo.mul_(255).round_().byte()
                tensors[f"depth.{index}"] = surface.depth
                tensors[f"normal.{index}"], tensors[f"weight.{index}"] = (
                    surface.normal.half(),
                    surface.weight.half(),
                )
            save_tensors(run.folder.surfaces, tensors)
    for view in scene.views:
        if view.mask is not None:
            save_png(run.folder.mask(view.name), view.mask.astype("uint8") * 255)

    shown = ", ".join(dict.fromkeys(f"{width}x{height}" for width, height in sizes))
    log.info(f"{len(scene.views)} views at {shown} on {run.device.type}; prior: {prepared.prior_source}")
    run.save_metrics(prior=prepared.prior_source, cameras=prepared.cameras_source, views=len(scene.views))
    entries = [
        RunCamera(view.name, scene.frame.camera_to_user(camera), size, held_out=index >= len(scene.views))
        for index, (view, camera, size) in enumerate(zip(views, cameras, sizes, strict=True))
    ]
    run.folder.write_rig(Rig(entries, scene.frame, scene.bounds))
