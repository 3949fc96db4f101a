"""The dense adjustment: from cameras within a few pixels to ones that fit all that the photos share."""

from dataclasses import replace

import numpy as np

from vggs.cameras.adjustment import Leeway, adjust, deserved_trust, loss, spreads_deg
from vggs.cameras.matches import FIT_PX, Matches
from vggs.cameras.placement import Placement
from vggs.cameras.rig import Rig
from vggs.cameras.tracks import Bundle, Tracks

NOISE_PX = 0.15
"""No match is taken to be better than this."""
OWN_ZOOM = 0.0005
"""Focusing changes a lens's focal length by about this share from photo to photo."""
_RADIAL = 0.1
"""A lens's distortion k is about this large."""
_RADIAL_GAIN = 2.0
"""Distortion is kept if it lowers the loss by this much: removing it resamples and crops the photos."""
_ASPECT, _ASPECT_VIEWS = 0.001, 5
"""Resizing to whole pixels stretches a photo by about this share. It takes so many views to tell."""
_PER_PAIR = 250
"""Matches of each pair that go into an adjustment."""
_POINT_PARALLAX = np.radians(1.0)
"""A point whose rays part by less has no depth worth keeping."""
_POINT_PX = 1.0
"""Nor has one that misses a match by more."""
_MOST_POINTS = 20_000
"""A placement keeps no more."""


def densified(matches: Matches, rig: Rig, tracks: Tracks, view: int | None = None) -> Tracks:
    """All the matches that follow from the cameras, and from those of the `tracks` that about fit them."""
    return matches.guided(Bundle.triangulated(rig, tracks.among(rig.placed), FIT_PX).within(2 * FIT_PX), view)


def fitted(rig: Rig, tracks: Tracks, leeway: Leeway) -> Bundle:
    """All the tracks, with the cameras adjusted on a sample of them."""
    return Bundle.triangulated(
        adjust(rig, tracks.thinned(_PER_PAIR), leeway, (1.0, NOISE_PX)).rig, tracks, FIT_PX
    )


def refined(matches: Matches, rig: Rig, leeway: Leeway) -> tuple[Bundle, np.ndarray]:
    """Match densely and adjust, twice: the first round closes loops that the second then fills.

    The shape of the lenses is free too. Returns the matches that fit, and the views' `spreads_deg`.
    """
    straight = replace(leeway, aspect=_ASPECT if len(rig.placed) >= _ASPECT_VIEWS else 0.0)
    first = fitted(rig, densified(matches, rig, matches.verified), replace(straight, radial=_RADIAL))
    tracks = densified(matches, first.rig, first.tracks)
    if not len(tracks):
        return Bundle.triangulated(rig, tracks, FIT_PX), np.full(len(rig.cameras), np.degrees(leeway.turn))
    straight = replace(straight, trust=deserved_trust(first.within(FIT_PX), NOISE_PX))
    curved = replace(straight, radial=_RADIAL)
    bent = fitted(first.rig, tracks, curved)
    flat = fitted(replace(bent.rig, radial=leeway.about.radial), tracks, straight)
    gain = loss(flat, straight, NOISE_PX) - loss(bent, curved, NOISE_PX)
    bundle, leeway = (bent, curved) if gain > _RADIAL_GAIN else (flat, straight)
    bundle = bundle.within(FIT_PX)
    return bundle, spreads_deg(bundle, leeway, NOISE_PX)


def sure(bundle: Bundle) -> Bundle:
    """The points whose depth can be relied on: those of three views, wherever a view has enough of them."""
    bundle = bundle.subset((bundle.errors < _POINT_PX) & (bundle.parallax > _POINT_PARALLAX))
    tracks, views = bundle.tracks, len(bundle.rig.cameras)
    thrice = np.bincount(tracks.point)[tracks.point] > 1
    plenty = np.bincount(tracks.source, thrice, views) > 0.5 * np.bincount(tracks.source, minlength=views)
    return bundle.subset(thrice | ~plenty[tracks.source])


def point_cloud(matches: Matches, bundle: Bundle) -> Placement:
    """The `sure` points, coloured."""
    bundle = sure(bundle)
    firsts = bundle.tracks.firsts
    sources, pixels = bundle.tracks.source[firsts], bundle.tracks.pixels[firsts]
    colors = np.zeros((len(firsts), 3), np.uint8)
    for view, photo in enumerate(matches.photos):
        colors[sources == view] = matches.at(photo.image, view, pixels[sources == view])
    step = len(firsts) // _MOST_POINTS + 1
    return Placement(points=bundle.points[::step], colors=colors[::step])
