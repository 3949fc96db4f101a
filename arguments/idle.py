"""Settings that cannot act, given the others. A run names those that were asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

from vggs.arguments import Settings
from vggs.arguments.optimization import OptimizationParams
from vggs.utils.log import log


def _section(first: str, last: str) -> list[str]:
    names = [field.name for field in fields(OptimizationParams)]
    return names[names.index(first) : names.index(last) + 1]


def _recurs(params: OptimizationParams, interval: int, after: int = 0) -> bool:
    end = min(params.iterations, params.densify_until_iter)
    return interval > 0 and (after // interval + 1) * interval < end


def renews_anchors(params: OptimizationParams) -> bool:
    """Whether any step is due an update of the anchors."""
    interval, first = params.anchor_interval, max(params.geometry_from_iter, 1)
    return interval > 0 and -(-first // interval) * interval < params.iterations


def _rules(settings: Settings, own_strategy: bool) -> Iterator[tuple[bool, str, Sequence[str]]]:
    """Whether a rule holds, its reason, and the settings that it makes idle."""
    params, dense, mesh = settings.optimization, settings.matching.dense_calibration, settings.mesh
    anchors, on_surface = _section("anchor_interval", "rde_k"), dense and params.surface_start
    geometry = _section("single_view_weight", "rde_k")
    steps = f"in {params.iterations} steps"

    yield not params.iterations, "no step is done", _section("lambda_dssim", "reset_opacity")
    yield (
        params.geometry_from_iter > params.iterations,
        f"geometry_from_iter is not reached {steps}",
        geometry,
    )
    yield (
        not dense,
        "dense_calibration is off",
        [
            *_section("surface_start", "surface_tolerance"),
            *settings.flat("matching").keys() - _ALSO_FOR_STEREO,
        ],
    )
    yield (
        dense,
        "with dense_calibration, the calibrated prior is the target, and there are no anchors",
        anchors,
    )
    yield (
        not dense and not renews_anchors(params),
        f"no anchors are chosen {steps}",
        [*anchors, "weight_depth"],
    )
    yield on_surface, "surface_start is on", _section("start_opacity", "dense_start_points")
    yield not on_surface, "surface_start is off", ["surface_spacing", "surface_opacity"]
    yield not params.single_view_weight, "it multiplies single_view_weight, which is 0", ["weight_normal"]
    yield not params.weight_ncc, "weight_ncc is 0", ["least_ncc", *(["ncc_radius"] if dense else [])]
    yield not params.weight_rdc, "weight_rdc is 0", ["max_range", "rdc_margin"]
    yield (
        not params.exposure_compensation,
        "exposure_compensation is off",
        _section("exposure_lr", "exposure_min_ssim"),
    )
    yield (
        params.sh_interval >= params.iterations or not settings.model.sh_degree,
        f"the harmonics' degree does not rise {steps} (see sh_interval)",
        ["feature_rest_lr", "sh_interval"],
    )
    if not own_strategy:
        yield (
            not _recurs(params, params.densification_interval, params.densify_from_iter),
            f"nothing is densified {steps} (see densify_from_iter)",
            [*_section("densify_from_iter", "max_all_points")],
        )
        yield (
            not _recurs(params, params.trim_interval),
            f"no trim is due {steps}",
            _section("trim_interval", "trim_min_views"),
        )
        yield (
            not _recurs(params, params.opacity_reset_interval),
            f"no reset is due {steps}",
            _section("opacity_reset_interval", "reset_opacity"),
        )
    for name in ("save_iterations", "test_iterations"):
        late = [step for step in getattr(settings.runtime, name) if not 0 < step <= params.iterations]
        yield bool(late), f"there is no step {', '.join(map(str, late))}", [name]
    yield bool(settings.model.resolution), "resolution is set", ["cpu_megapixels", "gpu_megapixels"]
    yield settings.priors.prior == "stereo", "the prior is stereo", ["vggt_weights", "vggt_size"]
    yield settings.priors.normal_prior == "depth", "normal_prior is depth", ["metric3d_weights"]
    yield bool(mesh.voxel_size), "voxel_size is set", ["bounds_voxels", "max_triangles"]
    yield bool(mesh.max_depth), "max_depth is set", ["cut_background"]
    yield bool(mesh.num_cluster), "num_cluster is set", ["floater_vertices", "fragment_vertices"]
    yield not mesh.use_depth_filter, "use_depth_filter is off", ["depth_filter_angle"]


_ALSO_FOR_STEREO = {"dense_calibration", "stereo_megapixels", "match_neighbours"}
"""The matching settings that act without dense calibration."""


def idle_settings(settings: Settings, own_strategy: bool = False) -> dict[str, str]:
    """The reason for each setting that was given and cannot act. Switching something off always can.

    A user's `own_strategy` of densification may read any setting, at any step.
    """
    values, idle = settings.flat(), dict[str, str]()
    for holds, reason, names in _rules(settings, own_strategy):
        for name in sorted(settings.given.intersection(names)) if holds else ():
            if values[name] not in (0, None) or name.endswith("_iter"):
                idle.setdefault(name, reason)
    return idle


def report_idle(idle: dict[str, str]) -> None:
    for reason in dict.fromkeys(idle.values()):
        names = [name for name in idle if idle[name] == reason]
        log.warning(f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect: {reason}")
