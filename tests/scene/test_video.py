"""Picking frames from generated clips, whose viewpoints are known."""

import tracemalloc
from functools import cache

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.scene.folders import load, refusal, small_scene, write_photos
from vggs.arguments.scene import SceneParams
from vggs.evaluation.synthetic import orbit_camera, trace
from vggs.scene.video import choose_frames, find_video, pick_frames
from vggs.utils.errors import VggsError

WIDTH, HEIGHT = 256, 192
TEXTURE = cv2.normalize(
    sum(
        cv2.GaussianBlur(np.random.default_rng(0).normal(size=(700, 700, 3)), (0, 0), sigma) * sigma
        for sigma in (1, 3, 8)
    ),
    None,
    0,
    255,
    cv2.NORM_MINMAX,
    cv2.CV_8U,
)


def painted(xy):
    return cv2.remap(TEXTURE, (350 + xy).astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)


@cache
def around(degrees):
    """The balls on their floor, from this azimuth."""
    camera = orbit_camera(degrees, WIDTH, HEIGHT)
    points = camera.unproject(trace(camera)[0])
    return painted(150 * (points[..., :2] + points[..., 2:]))


def panned(degrees, focal=220, distortion=0.0):
    xy = (np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), -1) + 0.5 - (128, 96)) / focal
    x, y = (xy * (1 + distortion * (xy**2).sum(-1, keepdims=True))).transpose(2, 0, 1)
    return painted(focal * np.dstack([np.arctan(x) + np.radians(degrees), y / np.hypot(x, 1)]))


def noisy(frames):
    rng = np.random.default_rng(0)
    return (cv2.add(frame, rng.integers(0, 12, frame.shape, np.uint8)) for frame in frames)


def write_clip(path, frames, rotation=0, mirrored=False, codec="libx264", pixels="yuv420p", aspect=1):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, options={"crf": "16", "preset": "superfast", "g": "12"})
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, pixels
        stream.codec_context.sample_aspect_ratio = aspect
        stream.set_display_rotation(rotation, hflip=mirrored)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def pick(clip, most=20):
    paths = pick_frames(clip, clip.parent / "frames", SceneParams(video_frames=most))
    assert paths == sorted((clip.parent / "frames").iterdir())
    return {int(path.stem[6:]): np.asarray(Image.open(path)) for path in paths}


def grey_error(frame, expected):
    return np.abs((frame - expected.astype(int)) @ (0.299, 0.587, 0.114)).mean()


def complaint(clip):
    with pytest.raises(VggsError, match=clip.name) as caught:
        pick(clip)
    assert not (clip.parent / "frames").exists()
    return str(caught.value)


def test_frames_are_spread_by_viewpoint_and_not_by_time(tmp_path):
    """The camera waits, creeps, trembles on the spot, and then hurries."""
    angles = np.r_[[0] * 40, np.arange(0, 10, 0.5), [10, 10.5] * 20, np.arange(12, 61, 2)]
    picked = angles[list(pick(write_clip(tmp_path / "a.mp4", map(around, angles)), 7))]
    np.testing.assert_allclose(picked, np.linspace(0, 60, 7), atol=4)


def test_at_most_twenty_frames_load_as_photos(tmp_path):
    frames = pick(write_clip(tmp_path / "a.MOV", map(around, range(0, 61, 2))))
    assert 17 <= len(frames) == len(load(tmp_path / "frames")) <= 20


def test_a_short_way_gives_few_frames(tmp_path):
    assert 3 <= len(pick(write_clip(tmp_path / "a.mp4", map(around, np.arange(0, 5, 0.5).repeat(3))))) <= 6


@pytest.mark.parametrize("blur", [(7, 1), (5, 5)])
def test_sharp_frames_are_preferred_and_a_blurred_stretch_is_passed_over(tmp_path, blur):
    sharp = {0, 3, 7, 10, 22, 26, 30}
    frames = [around(2 * n) if n in sharp else cv2.blur(around(2 * n), blur) for n in range(31)]
    picked = set(pick(write_clip(tmp_path / "a.mp4", frames), 7))
    assert picked <= sharp
    assert len(picked) >= 5


def test_frames_too_blurred_to_track_do_not_count_as_motion(tmp_path):
    angles = np.r_[[0] * 30, np.arange(0, 31)]
    frames = [cv2.GaussianBlur(around(a), (0, 0), 6) if n % 2 else around(a) for n, a in enumerate(angles)]
    picked = list(pick(write_clip(tmp_path / "a.mp4", frames), 4))
    np.testing.assert_allclose(angles[picked], [0, 10, 20, 30], atol=4)


@pytest.mark.parametrize(
    ("rotation", "mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True)]
)
def test_frames_are_turned_as_a_player_turns_them(tmp_path, rotation, mirrored):
    clip = write_clip(tmp_path / "a.mov", map(around, range(0, 12, 2)), rotation, mirrored)
    for number, frame in pick(clip).items():
        expected = np.rot90(around(2 * number), rotation // 90)[:, :: -1 if mirrored else 1]
        assert grey_error(frame, expected) < 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mov", {"codec": "libx265", "pixels": "yuv420p10le"}),
        ("a.mkv", {}),
        ("a.avi", {}),
        ("a.mts", {}),
        ("a.mp4", {"aspect": 2}),
    ],
)
def test_each_file_holds_the_frame_that_it_is_named_after(tmp_path, name, options):
    clip = write_clip(tmp_path / name, map(around, range(0, 61, 2)), **options)
    for number, frame in pick(clip, 6).items():
        expected = around(2 * number).repeat(options.get("aspect", 1), 1)
        assert grey_error(frame, expected) < 3


def zoom(factor):
    return cv2.getRotationMatrix2D((127.5, 95.5), 0, factor)


def with_swaying_leaves(number):
    frame = around(0).copy()
    for leaf, phases in enumerate(np.random.default_rng(0).uniform(0, 7, (12, 2))):
        y, x = (12 + 5 * np.sin(phases + number / 3) + np.multiply(divmod(leaf, 4), 42)).astype(int)
        frame[y : y + 32, x : x + 32] = TEXTURE[40 * leaf :][:32, :32]
    return frame


def with_passer_by(number):
    frame = around(0).copy()
    frame[40:150, 10 + 4 * number : 90 + 4 * number] = TEXTURE[:110, :80]
    return frame


@pytest.mark.parametrize(
    ("frame", "turns"),
    [
        (lambda number: around(0), False),
        (lambda number: panned(np.sin(number * 1.7)), False),
        (lambda number: (around(0) * (1 - number / 80)).astype(np.uint8), False),
        (lambda number: cv2.warpAffine(panned(0), zoom(1 + number / 100), (WIDTH, HEIGHT)), False),
        (lambda number: around(0) // 100 + 30, False),
        (with_passer_by, False),
        (with_swaying_leaves, False),
        (lambda number: panned(2 * number), True),
        (lambda number: panned(2 * number, 160, 0.08), True),
        (lambda number: panned(number / 4, 1500), True),
    ],
    ids=[
        "tripod",
        "shaking",
        "fading",
        "zoom",
        "all noise",
        "passer-by",
        "leaves",
        "pan",
        "wide pan",
        "long lens",
    ],
)
def test_a_camera_that_does_not_move_is_told_so(tmp_path, frame, turns):
    message = complaint(write_clip(tmp_path / "a.mp4", noisy(map(frame, range(40)))))
    assert "the camera does not move" in message
    assert not turns or "only turns" in message


def test_a_subject_that_turns_before_a_still_camera_counts_as_motion(tmp_path):
    cameras = {angle: orbit_camera(angle, WIDTH, HEIGHT) for angle in range(0, 61, 2)}
    radii = {angle: np.hypot(*each.unproject(trace(each)[0]).T[:2]).T for angle, each in cameras.items()}
    frames = [np.where(radius[..., None] < 0.5, around(angle), panned(0)) for angle, radius in radii.items()]
    np.testing.assert_allclose(list(pick(write_clip(tmp_path / "a.mp4", frames), 4)), [0, 10, 20, 30], atol=4)


def test_a_slide_show_gives_its_photos(tmp_path):
    picked = pick(write_clip(tmp_path / "a.mp4", map(around, np.repeat([0, 60, 120, 180, 240], 6))))
    assert {number // 6 for number in picked} == {0, 1, 2, 3, 4}


def test_memory_does_not_grow_with_the_clip(tmp_path):
    peaks = []
    for laps in 1, 1, 5:
        folder = tmp_path / str(len(peaks))
        folder.mkdir()
        clip = write_clip(folder / "a.mp4", map(around, [*range(0, 14, 2), *range(14, 0, -2)] * laps))
        tracemalloc.start()
        pick_frames(clip, folder, SceneParams(video_frames=2))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 5 * WIDTH * HEIGHT


def test_bad_clips_are_named(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [np.full((HEIGHT, WIDTH, 3), 90, np.uint8)] * 5)
    assert "enough detail" in complaint(clip)
    for content in clip.read_bytes()[:-900], b"", b"some text":
        clip.write_bytes(content)
        assert "cannot read" in complaint(clip)


def test_a_clip_is_found_only_where_there_is_nothing_else(tmp_path):
    clip, notes = tmp_path / "a.MP4", tmp_path / "notes.txt"
    clip.touch()
    notes.touch()
    assert find_video(clip) == find_video(tmp_path) == find_video([clip, notes]) == clip
    (tmp_path / "b.mov").touch()
    assert find_video(tmp_path) is None
    assert "give one clip" in refusal(tmp_path)
    (tmp_path / "b.mov").unlink()
    write_photos(tmp_path, small_scene())
    assert find_video(tmp_path) is find_video(sorted(tmp_path.iterdir())) is None
    assert find_video(clip) == clip


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 30), st.floats(1, 100)), min_size=1, max_size=60), st.integers(2, 20))
def test_the_choice_is_in_order_and_never_repeats_a_viewpoint(frames, most):
    moves, sharpness = np.array([(0, 50), *frames, (1, 50)]).T
    chosen = choose_frames(moves.cumsum(), sharpness, most)
    assert 1 <= len(chosen) <= most
    assert (np.diff(moves.cumsum()[chosen]) > 0).all()


def test_a_real_clip(shared, tmp_path):
    clip = find_video(shared / "data" / "inputs" / "video")
    assert len(pick_frames(clip, tmp_path, SceneParams())) == 20
