"""Bringing cameras that are roughly right, or mostly right, to within a few pixels of their photos."""

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from vggs.cameras.adjustment import Leeway, adjust
from vggs.cameras.mapping import explained, extend
from vggs.cameras.matches import FEWEST, Matches
from vggs.cameras.refining import OWN_ZOOM, densified
from vggs.cameras.rig import Rig
from vggs.cameras.tracks import Bundle, Tracks, largest_group

_POSE = np.radians(0.7)
"""A network's or a phone's camera is off by about this angle, and its place as the subject sees it too."""
ROUGH_ZOOM = 0.04
"""And its focal length by this share."""
_SUSPECT = np.radians(5)
"""A match that such cameras miss by more is a suspect, as repeated texture gives many."""
_PER_PAIR = 60
"""Matches of each pair that a rough adjustment uses."""
_EVIDENCE = 4 * FEWEST
"""It takes this many matches to refute a camera."""


def rough_leeway(about: Rig, tracks: Tracks, zoom: np.ndarray | float = ROUGH_ZOOM) -> Leeway:
    depth = Bundle.triangulated(about, tracks.thinned(_PER_PAIR), _POSE * about.focals.max()).depth
    return Leeway(about, _POSE, _POSE * depth, OWN_ZOOM, zoom)


def refuted(matches: Matches, rig: Rig) -> np.ndarray:
    """(V,) bool: the views that are not of the largest group that fits, and whose matches with it say so."""
    views, tracks = len(rig.cameras), matches.verified.among(rig.placed)
    fitting = explained(rig, tracks)
    against = tracks.counts(views) - fitting
    wrong = _outvoted(fitting, against)
    if wrong.any():
        # Right cameras lead to more matches than repeated texture gives against them.
        wrong &= _outvoted(np.maximum(fitting, explained(rig, densified(matches, rig, tracks))), against)
    return wrong


def _outvoted(fitting: np.ndarray, against: np.ndarray) -> np.ndarray:
    ties = fitting * (fitting > np.maximum(against, FEWEST))
    labels, group = connected_components(ties > 0, directed=False)[1], largest_group(ties)
    # Groups stand or fall together. One view's ties to the rest must also outweigh what speaks against it.
    votes = np.bincount(labels, (against - fitting)[:, group].sum(1))[labels]
    wrong = ~group & (votes > _EVIDENCE)
    wrong |= group & ((against - 2 * fitting)[:, group].sum(1) > _EVIDENCE)
    return wrong | (~group & ((against - fitting).sum(1) > _EVIDENCE))


def mended(matches: Matches, leeway: Leeway) -> Rig:
    """The cameras of `leeway.about`, adjusted. Those that stay refuted are placed anew, or else unplaced."""
    about, focal = leeway.about, float(np.median(leeway.about.focals))
    tracks = matches.verified.thinned(_PER_PAIR)
    tracks = Bundle.triangulated(about, tracks, _POSE * focal).within(_SUSPECT * focal).tracks
    rig = adjust(about, tracks, leeway, (_POSE * focal, 3.0, 0.7)).rig
    if not (wrong := refuted(matches, rig)).any():
        return rig
    rig = replace(rig, unplaced=frozenset(np.flatnonzero(wrong).tolist()))
    rig = replace(rig, cameras=[about.cameras[v] if wrong[v] else c for v, c in enumerate(rig.cameras)])
    return extend(matches, rig, lambda rig: replace(leeway, about=about.posed_as(rig)))
