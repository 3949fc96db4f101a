"""The start, losses, anchors, learning rates and densification. Lengths are in the normalised frame."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OptimizationParams:
    iterations: int = 3000
    """Training steps; each renders one view. With dense_calibration, 0 fuses the calibrated prior alone."""
    near_plane: float = 0.2
    """Gaussians closer to a camera than this are not drawn."""

    # The start.
    surface_start: bool = False
    """Start from flat Gaussians on the calibrated prior, not round ones on the scene's points."""
    surface_spacing: float = 2.5
    """Their distance from each other on the subject, in training pixels."""
    surface_opacity: float = 0.8
    """Their opacity."""
    surface_tolerance: float = 1.0
    """Training corrects the calibrated prior for the mesh by at most this many widths of its pixel."""
    start_opacity: float = 0.1
    """The opacity of round starting Gaussians."""
    min_start_points: int = 5000
    """With fewer points than this, more come from the prior, fitted to them: our stand-in for MASt3R-SfM."""
    dense_start_points: int = 90_000
    """How many are then taken."""

    # Losses.
    lambda_dssim: float = 0.2
    """L_rgb = (1 - this) * L1 + this * (1 - SSIM)."""
    scale_loss_weight: float = 100.0
    """L_s, which flattens the Gaussians in view."""
    geometry_from_iter: int = 1000
    """The warm-up ends here: L_svgeom, L_normal, L_RDC, anchors and exposure compensation begin."""
    single_view_weight: float = 0.015
    """L_svgeom, between the blended normal and the depth's."""
    weight_normal: float = 3.0
    """L_normal, against the prior's normals, as a multiple of single_view_weight."""
    weight_rdc: float = 2.0
    """L_RDC, which keeps the prior's depth order."""
    max_range: int = 16
    """The largest component of L_RDC's random offset, in pixels."""
    rdc_margin: float = 1e-4
    """How far apart L_RDC wants two depths."""
    weight_depth: float = 0.5
    """L_depth, against each view's target."""
    weight_ncc: float = 0.0
    """L_ncc, between each rendered plane's patch and a neighbour's photo. The paper has none."""
    least_ncc: float = 0.3
    """A patch that correlates less is taken to be hidden, and does not count."""
    exposure_compensation: bool = False
    """Let L1 see each view through a learnt gain and offset."""
    exposure_lr: float = 0.001
    """Their learning rate."""
    exposure_beta2: float = 0.99
    """Adam's second beta for them."""
    exposure_min_ssim: float = 0.5
    """They apply only to a render with a higher SSIM, over the pixels that L_rgb counts."""

    # Comparing two views, for the anchors and for L_ncc.
    multi_view_num: int = 8
    """A view is checked against one of this many nearest cameras."""
    multi_view_max_angle: float = 45.0
    """The largest angle between the optical axes of neighbours, in degrees."""
    ncc_radius: int = 3
    """Patches reach this many pixels from their centre."""

    # Anchor-calibrated depth. With dense_calibration, that gives the targets instead.
    anchor_interval: int = 500
    """Steps between updates of the anchors and targets."""
    max_reprojection_error: float = 1.0
    """Consistency is 0 from this round-trip error, in pixels."""
    ncc_scale: float = 0.5
    """The anchors' patches are compared at the training size divided by this."""
    depth_conf_thrsh: float = 2.0
    """tau: anchors need a higher prior confidence."""
    depth_conf_thrsh_2: float = 2.0
    """tau2: so do the pixels of L_depth."""
    topk: int = 15
    """K1: the most consistent pixels, which are all anchors."""
    cddt_k: int = 15
    """K2: the next most consistent, which are candidates."""
    fpsk: int = 5
    """Kf: how many candidates are added by farthest-point sampling."""
    rde_k: int = 6
    """K3 = max(this - step // anchor_interval, 1) anchors set the offset of unreliable pixels."""

    # Adam.
    position_lr_init: float = 1.6e-4
    """The means' first rate, times the extent."""
    position_lr_final: float = 1.6e-6
    """Their last rate; it falls log-linearly."""
    min_extent: float = 0.0
    """The extent is at least this share of the subject's depth, or a narrow baseline freezes the means."""
    feature_lr: float = 2.5e-3
    """The base colour's rate."""
    feature_rest_lr: float = 1.25e-4
    """The higher harmonics' rate."""
    opacity_lr: float = 0.05
    """The opacity logits' rate."""
    scaling_lr: float = 5e-3
    """The log scales' rate."""
    rotation_lr: float = 1e-3
    """The quaternions' rate."""
    added_lr: float = 1e-3
    """The rate of added parameters whose owner has no `learning_rate`."""
    adam_beta1: float = 0.9
    """The decay of Adam's first moment."""
    adam_beta2: float = 0.999
    """The decay of its second moment."""
    adam_epsilon: float = 1e-15
    """Added to the root of the second moment."""
    max_scale: float = 0.5
    """No Gaussian grows past this, or a faint one can veil the scene and bend its depth. 0: no limit."""
    sh_interval: int = 1000
    """Steps between rises of the harmonics' degree."""

    # Densification.
    densify_from_iter: int = 500
    """Densify only after this step."""
    densify_until_iter: int = 15_000
    """Densify, trim and reset opacity only before this step."""
    densification_interval: int = 100
    """Steps between densifications."""
    densify_grad_threshold: float = 2e-4
    """Clone or split at this mean screen gradient."""
    densify_abs_grad_threshold: float = 8e-4
    """Also split large Gaussians at this mean absolute gradient."""
    abs_split_radii2D_threshold: float = 20.0
    """Large means a screen radius over this many pixels."""
    max_abs_split_points: int = 50_000
    """The most that are split that way at once."""
    percent_dense: float = 0.001
    """Gaussians up to this share of the extent are cloned, and larger ones split."""
    split_shrink: float = 1.6
    """Splitting divides the scales by this."""
    opacity_cull_threshold: float = 0.005
    """Fainter Gaussians are dropped."""
    max_all_points: int = 6_000_000
    """The most Gaussians."""
    trim_interval: int = 1000
    """Steps between trims of rarely observed Gaussians."""
    trim_min_views: int = 2
    """A trim drops those observed in fewer views."""
    opacity_reset_interval: int = 3000
    """Steps between resets of the opacity."""
    reset_opacity: float = 0.01
    """A reset lowers every opacity to this."""
