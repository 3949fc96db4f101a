"""How far the viewpoint moves through a clip, from corners that are tracked from frame to frame.

Lengths are in longer sides of the picture. Parallax is the motion that no turn or zoom explains.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.optimize import least_squares

from vggs.scene.pictures import resize_photo

TRACKING_SIDE = 384
"""The longer side, in pixels, of the frames to track in."""
_PIXEL = 1 / TRACKING_SIDE
"""About the error of a long track."""
_MOST_CORNERS = 200
"""Tracking takes time in proportion to them."""
_EASY_FLOW_PX = 6
"""While corners move less than this, frames are passed over, since tracking is the slow part."""
_LONGEST_STRIDE = 3
"""At least one frame in this many is tracked, so that a sudden move is not lost."""
_FEWEST_TRACKS = 16
"""To fit a motion to."""
_STEP_PARALLAX = 0.005
"""The parallax of one step: the least that is worth another frame."""
_STEP_SHIFT = 0.3
"""A shift of the whole picture by this much is a step too, so that neighbouring frames overlap."""
_JUMP_STEPS = 5
"""What a move counts for when tracking fails, as at a cut."""
_NEW_PICTURE = 3
"""The grey levels by which two thumbnails of different pictures differ, on average."""
_LEG_PARALLAX, _LEG_SHIFT = 0.01, 0.2
"""Motion is measured from the start of a leg, so that a shaking hand adds none. Either of these ends one."""
_LEG_BODY_MOTION = 0.012
"""Before a still camera, what moves is judged once it has gone this far."""
_TURNTABLE_STEPS = 2
"""What such a leg counts for, once a rigid subject has been seen to turn."""
_FALSE_PARALLAX = 0.02
"""The share of a shift that a rolling shutter and the tracks' drift turn into apparent parallax."""
_WIDEST_LENS = 3.0
"""The picture's longer side over the focal length, at an angle of view of 113 degrees."""
_MOVED_SHARE = 0.55
"""If fewer of the tracks have moved, the camera stands still."""
_RIGID_SHARE = 0.8
"""Tracks are of one rigid body if this share of them fits one epipolar geometry."""


@dataclass(frozen=True)
class _Motion:
    parallax: float = 0.0
    shift: float = 0.0
    is_of_body: bool = False
    """Whether it is that of something before a still camera."""
    least_steps: float = 0.0

    @property
    def ends_leg(self) -> bool:
        return self.is_of_body or self.parallax > _LEG_PARALLAX or self.shift > _LEG_SHIFT

    @property
    def certain_parallax(self) -> float:
        return max(0.0, self.parallax - _PIXEL - _FALSE_PARALLAX * self.shift)

    @property
    def steps(self) -> float:
        parallax = max(0.0, self.parallax - _FALSE_PARALLAX * self.shift)
        return max(parallax / _STEP_PARALLAX, self.shift / _STEP_SHIFT, self.least_steps)


class Odometer:
    """Takes a clip's frames in order, grey and TRACKING_SIDE long, and keeps only the last."""

    def __init__(self) -> None:
        self.jumps = 0
        """How often a frame with detail could not be followed into the next."""
        self.saw_detail = False
        self.stride = 1
        """How many frames later it wants the next."""
        self._legs: list[_Motion] = [_Motion()]
        self._steps_before_leg = 0.0
        self._frame = self._thumbnail = np.zeros((0, 0), np.uint8)
        self._corners: np.ndarray = np.zeros((0, 2), np.float32)
        self._starts = self._corners
        self._corners_at_start = 0
        self._saw_turntable = False

    @property
    def steps(self) -> float:
        """The way so far. It never falls."""
        return self._steps_before_leg + self._legs[-1].steps

    @property
    def has_parallax(self) -> bool:
        """A repeating pattern misleads a few tracks now and then, so a long pan needs more."""
        return sum(leg.certain_parallax for leg in self._legs) > _STEP_PARALLAX * (1 + self.shift)

    @property
    def shift(self) -> float:
        """How far the picture as a whole has moved, there and back."""
        return sum(leg.shift for leg in self._legs)

    def advance(self, frame: np.ndarray) -> None:
        thumbnail, last_thumbnail = resize_photo(frame, (32, 32)), self._thumbnail
        frame, self._thumbnail = _local_contrast(frame), thumbnail
        if len(self._corners) < _FEWEST_TRACKS:
            self._begin_leg(frame)
            return
        before = len(self._corners)
        self._follow_corners(frame)
        if len(self._corners) < max(_FEWEST_TRACKS, before / 4):
            # Corners on a sensor's noise are lost too, while the picture stays.
            if cv2.absdiff(thumbnail, last_thumbnail).mean() > _NEW_PICTURE:
                self.jumps += 1
                self._steps_before_leg += _JUMP_STEPS
            self._begin_leg(frame)
            return
        middle, side = np.array(frame.shape[::-1]) / 2, max(frame.shape)
        motion = _measure((self._starts - middle) / side, (self._corners - middle) / side)
        if motion.is_of_body:
            # Many of a turntable's legs fail the test of rigidity, and it has turned all the same.
            self._saw_turntable |= motion.certain_parallax > 0
            motion = replace(motion, least_steps=_TURNTABLE_STEPS * self._saw_turntable)
        self._legs[-1] = max(self._legs[-1], motion, key=lambda each: each.steps)
        if motion.ends_leg or len(self._corners) < self._corners_at_start / 2:
            self._begin_leg(frame)

    def _begin_leg(self, frame: np.ndarray) -> None:
        if self._legs[-1].steps:
            self._steps_before_leg = self.steps
            self._legs.append(_Motion())
        corners = cv2.goodFeaturesToTrack(frame, _MOST_CORNERS, qualityLevel=0.01, minDistance=12)
        self._starts = self._corners = self._corners[:0] if corners is None else corners[:, 0]
        self._frame, self._corners_at_start = frame, len(self._corners)
        self.saw_detail |= len(self._corners) >= _FEWEST_TRACKS

    def _follow_corners(self, frame: np.ndarray) -> None:
        """Keep the corners that lead back to where they were."""
        there, found = _flow(self._frame, frame, self._corners)
        back, found_back = _flow(frame, self._frame, there)
        inside = ((there > 4) & (there < np.array(frame.shape[::-1]) - 5)).all(1)
        kept = found & found_back & inside & (np.linalg.norm(back - self._corners, axis=1) < 0.5)
        flow_px = np.linalg.norm(there - self._corners, axis=1)[kept]
        speed = np.quantile(flow_px, 0.9) / self.stride if kept.mean() > 0.5 else np.inf
        self.stride = int(np.clip(_EASY_FLOW_PX / max(speed, 1), 1, _LONGEST_STRIDE))
        self._frame, self._starts, self._corners = frame, self._starts[kept], there[kept]


def _local_contrast(frame: np.ndarray) -> np.ndarray:
    """The frame over its local mean, so that a change of exposure does not move the corners."""
    return cv2.divide(frame, cv2.blur(frame, (21, 21)).clip(16), scale=128)


def _flow(first: np.ndarray, second: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        first, second, corners, corners.copy(), winSize=(15, 15), maxLevel=4
    )
    return moved, found[:, 0] > 0


def _measure(starts: np.ndarray, ends: np.ndarray) -> _Motion:
    """The motion of tracks (N, 2), given from the picture's middle."""
    lengths = np.linalg.norm(ends - starts, axis=1)
    if (moved := lengths > _PIXEL).mean() < _MOVED_SHARE:
        if moved.sum() < _FEWEST_TRACKS or np.median(lengths[moved]) < _LEG_BODY_MOTION:
            return _Motion()
        return _Motion(_parallax_within_body(starts[moved], ends[moved]), is_of_body=True)
    shift = float(np.linalg.norm(np.median(ends - starts, axis=0)))
    # A high quantile, since a subject before a far background has few of the tracks.
    parallax = float(np.quantile(_left_by_turning(starts, ends), 0.85))
    return _Motion(parallax, shift)


def _parallax_within_body(starts: np.ndarray, ends: np.ndarray) -> float:
    """Of what moves before a still camera: a subject on a turntable has some, and passers-by have none."""
    _, fitting = cv2.findFundamentalMat(starts / _PIXEL, ends / _PIXEL, cv2.FM_RANSAC, 0.7, 0.99, 200)
    if fitting is None or (rigid := fitting[:, 0] > 0).mean() < _RIGID_SHARE:
        return 0.0
    return float(np.median(_left_by_turning(starts[rigid], ends[rigid])))


def _left_by_turning(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(N,) how far each track ends from where the best turn and zoom, through the best lens, puts it."""
    squared_radii = [(points**2).sum(1, keepdims=True) for points in (starts, ends)]

    def misses(values: np.ndarray) -> np.ndarray:
        x, y, roll, zoom, width, radial = values  # `width` is 1 / f, so that a long lens is in reach too.
        before, after = (1 + radial * each for each in squared_radii)
        turn = cv2.Rodrigues(np.array([-y * width, x * width, roll]))[0]
        turned = starts * (before * width) @ turn[:, :2].T + turn[:, 2]
        return (turned[:, :2] / turned[:, 2:] * (zoom / width) / after - ends).ravel()

    similarity = cv2.estimateAffinePartial2D(starts / _PIXEL, ends / _PIXEL, method=cv2.LMEDS)[0]
    (cosine, _, x), (sine, _, y) = np.eye(2, 3) if similarity is None else similarity * (1, 1, _PIXEL)
    guess = [x, y, np.arctan2(sine, cosine), np.hypot(sine, cosine), 0.8, 0]
    bounds = [-1, -1, -np.pi, 0.5, 0.01, -0.3], [1, 1, np.pi, 2, _WIDEST_LENS, 0.3]
    fit = least_squares(
        misses,
        np.clip(guess, *bounds),
        bounds=bounds,
        loss="cauchy",
        f_scale=_PIXEL / 4,
        ftol=1e-3,
        max_nfev=20,
    )
    return np.linalg.norm(fit.fun.reshape(-1, 2), axis=1)
