import pytest

from vggs.arguments.export import ExportParams
from vggs.export.request import check_export
from vggs.utils.errors import VggsError

POINTS = (0, 0, 0, 1, 1, 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.fbx", {}, "must end in .glb, .obj, .stl, .ply, .mp4"),
        ("a.ply", {"size": 10}, "--size has no effect on a .ply"),
        ("a.glb", {"splats": True}, "it is for .ply, .mp4"),
        ("a.stl", {"texture_size": 512}, "--texture_size has no effect"),
        ("a.ply", {"splats": True, "triangles": 500}, "not both"),
        ("a.glb", {"whole": True, "crop": POINTS}, "not both"),
        ("a.glb", {"size": 1, "between": POINTS, "distance": 1}, "not both"),
        ("a.glb", {"distance": 1}, "go together"),
        ("a.glb", {"between": (1, 2, 3) * 2, "distance": 1}, "are the same"),
        ("a.glb", {"crop": (0, 0, 0, 1, 1, 0)}, "must differ"),
        ("a.glb", {"crop": 5}, "six numbers"),
        ("a.glb", {"crop": (*POINTS[:5], float("inf"))}, "six numbers"),
        ("a.glb", {"size": float("nan")}, "--size must be a number"),
        ("a.glb", {"size": 0}, "--size must be a number"),
        ("a.glb", {"triangles": 1e5}, "--triangles must be a whole number"),
        ("a.glb", {"whole": "no"}, "True or False"),
    ],
)
def test_bad_options_are_named(tmp_path, name, options, message):
    with pytest.raises(VggsError, match=message):
        check_export(tmp_path / name, ExportParams(**options))


def test_inputs_and_the_runs_files_are_never_written_to(tmp_path):
    for folder in ("photos", "out/point_cloud", "folder.glb"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("clip.mp4", "photos/a.jpg", "out/earlier.glb"):
        (tmp_path / file).touch()
    (tmp_path / "link").symlink_to(tmp_path / "out")
    keep = [tmp_path / name for name in ("clip.mp4", "photos/a.jpg", "out/point_cloud", "out/mesh/mesh.ply")]
    refused = ["clip.mp4", "out/../clip.mp4", "link/point_cloud/a.ply", "out/mesh/mesh.ply", "photos/toy.obj"]
    for name in [*refused, "folder.glb", "clip.mp4/a.glb"]:
        with pytest.raises(VggsError, match="cannot export to"):
            check_export(tmp_path / name, ExportParams(), keep)
    for name in ("out/earlier.glb", "out/mesh/toy.ply", "photos/toy.glb", "new/deeper/toy.obj"):
        check_export(tmp_path / name, ExportParams(), keep)
