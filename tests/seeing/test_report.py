import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from tests.meshing.scenes import ball_maps, fused
from vggs.evaluation.synthetic import make_scene, trace
from vggs.report.content import Report, ViewReport
from vggs.report.page import write_report

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script></title>&amp; é"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def pictures(self, caption):
        sources = [a["src"] for tag, a in self.elements if tag == "img" and a["alt"].startswith(caption)]
        files = (io.BytesIO(base64.b64decode(source.partition(",")[2])) for source in sources)
        return [np.asarray(Image.open(file), int) for file in files]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    views = []
    for view in make_scene(points=3).views:
        depth, normals = trace(view.camera)
        maps = view.image / 255, depth, normals, view.prior.depth[::2, ::2]
        anchors, unreliable = np.array([[0.75, 0.25]]), view.camera.rays()[..., 0] < 0
        views.append(
            ViewReport(MARKUP, view.camera, view.image, *maps, anchors, unreliable, {MARKUP: MARKUP})
        )
    steps = np.arange(1000)
    losses = {
        MARKUP: (steps, np.where(steps == 5, np.nan, 1 / (1 + steps))),
        "none": ([], []),
        "one": ([3], [1]),
    }
    tables = {MARKUP: MARKUP, "nested": {MARKUP: [MARKUP]}}
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(
        path, Report(MARKUP, views, fused(ball_maps()), losses, {MARKUP: 1.5}, [MARKUP], tables, tables)
    )
    return Page(path)


def test_every_view_has_every_picture(page):
    for caption in ("photo", "render", "depth", "normals", "prior", "anchors: 1", "unreliable region: 50%"):
        assert [picture.shape for picture in page.pictures(caption)] == [(300, 400, 3)] * 3
    for caption in ("colour", "shape", "confidence"):
        assert [(picture < 240).mean() > 0.2 for picture in page.pictures(caption)] == [True, True]


def test_overlays_are_in_the_right_place(page):
    anchors, unreliable = page.pictures("anchors")[0], page.pictures("unreliable")[0]
    assert anchors[75, 300, 0] - anchors[75, 300, 2] > 100 > np.ptp(anchors[225, 100])
    redness = unreliable[..., 0] - unreliable[..., 1]
    assert redness[:, :190].min() > 60 > redness[:, 210:].max()


def test_curves_skip_what_is_not_finite(page):
    lines = [attributes["points"] for tag, attributes in page.elements if tag == "polyline"]
    assert len(lines) == 2
    x, y = np.array([point.split(",") for point in lines[0].split()], float).T
    assert (np.diff(x) > 0).all()
    assert y[0] < y[1] < y[-1]


def test_markup_stays_text_and_nothing_is_loaded(page):
    # Title, heading, warning, stage; two tables of four; three view names.
    assert page.texts.count(MARKUP) == 4 + 2 * 4 + 3
    for tag, attributes in page.elements:
        assert tag not in ("script", "link")
        assert not {"href", "onerror"} & set(attributes)
        assert attributes.get("src", "data:").startswith("data:")


def test_a_bare_report_with_an_undecodable_name(tmp_path):
    view = make_scene(1, points=1).views[0]
    write_report(tmp_path / "a.html", Report("run", [ViewReport("caf\udce9", view.camera, view.image)]))
    page = Page(tmp_path / "a.html")
    assert "caf?" in page.texts
    assert len(page.pictures("")) == 1
