import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.meshing.scenes import ball_maps, fused
from tests.seeing.browser import chromium
from vggs.evaluation.synthetic import make_scene, orbit_camera, trace
from vggs.report.content import Report, ViewReport
from vggs.report.keys import BAD, GOOD, css
from vggs.report.page import write_report

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script></title>&amp; é"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.path, self.elements, self.texts = path, [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def pictures(self, caption):
        sources = [a["src"] for tag, a in self.elements if tag == "img" and a["alt"].startswith(caption)]
        files = (io.BytesIO(base64.b64decode(source.partition(",")[2])) for source in sources)
        return [np.asarray(Image.open(file).convert("RGBA"), int) for file in files]


NAMES = [MARKUP, "IMG_20240612_101500_BURST001_COVER", "c"]
VERDICT = {
    "grade": "doubtful",
    "sentence": f"doubtful: {MARKUP}",
    "confirmed": 0.4,
    "at_fault": ["c"],
    "photos": NAMES,
    "pairs": [[0, 0.5, 0.01], [0.4, 0, 0.02], [0, 0, 0]],
    "seen_through": [[0, 0, 0], [0, 0, 0.3], [0, 0, 0]],
}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    views = []
    for name, view in zip(NAMES, make_scene(points=3).views, strict=True):
        depth, normals = trace(view.camera)
        maps = view.image / 255, depth, normals, view.prior.depth[::2, ::2]
        anchors, unreliable = np.array([[0.75, 0.25]]), view.camera.rays()[..., 0] < 0
        views.append(ViewReport(name, view.camera, view.image, *maps, anchors, unreliable, {MARKUP: MARKUP}))
    steps = np.arange(1000)
    losses = {
        MARKUP: (steps, np.where(steps == 5, np.nan, 1 / (1 + steps))),
        "none": ([], []),
        "l1": ([3], [1]),
    }
    mesh = fused(ball_maps())
    mesh.confidence[:] = np.where(mesh.vertices[:, 1] < 0, 0, 3)
    folder = Path("/home/someone/scans/2024/the toy/out")
    report = Report(
        MARKUP,
        views,
        mesh,
        losses,
        {MARKUP: 1.5, "surfaces": 1234.5},
        [MARKUP],
        {MARKUP: MARKUP, "cameras": "colmap", "triangles": 12345678, "train_psnr": 31.25},
        {MARKUP: MARKUP, "nested": {MARKUP: [MARKUP]}, "multi_view_geo_weight_from_iter": 1.6e-5},
        VERDICT,
        folder / "mesh/tsdf_fusion_post.ply",
        folder,
        {"spare": orbit_camera(60, 160, 120)},
    )
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(path, report)
    return Page(path)


def test_it_opens_with_the_verdict_the_result_and_what_not_to_trust(page):
    text = "".join(page.texts)
    said = ["Doubtful: ", "out/mesh/tsdf_fusion_post.ply", "-m '/home/someone/scans/2024/the toy/out'"]
    said += ["these photos: c", "60% of the subject", "no scale", "Warning: ", "The cameras from above"]
    places = [text.index(each) for each in said]
    assert places == sorted(places)
    assert "total1236.0 s" in text
    assert "Colour error (L1)" in text


def test_the_plan_joins_the_photos_that_agree_and_those_that_conflict(page):
    cameras = [attributes for tag, attributes in page.elements if tag == "g"]
    assert [each["class"].split()[1:] for each in cameras] == [[], [], ["at-fault"], ["held-out"]]
    places = np.array([each["transform"][10:-1].split() for each in cameras], float)
    assert (np.diff(places[:, 0]) > 0).all() and places.min() > 0 and places.max() < 400
    lines = [(a["stroke"], float(a["x1"]), float(a["x2"])) for tag, a in page.elements if tag == "line"]
    assert lines == [(css(GOOD), *places[:2, 0]), (css(BAD), *places[1:3, 0])]


def test_every_view_has_every_picture(page):
    for caption in ("photo", "render", "depth", "normals", "prior", "anchors: 1", "what other photos"):
        assert [picture.shape for picture in page.pictures(caption)] == [(300, 400, 4)] * 3
    for caption in ("colour", "shape", "confidence"):
        assert [(picture[..., 3] > 0).mean() > 0.2 for picture in page.pictures(caption)] == [True, True]


def test_red_is_bad_and_blue_is_good_in_every_picture(page):
    def redness(caption):
        return np.subtract(*page.pictures(caption)[0].transpose(2, 0, 1)[[0, 2]])

    for caption in ("what other photos", "confidence"):
        left, right = np.array_split(redness(caption), 2, axis=1)
        assert np.median(left) > 60 and np.median(right) < -60
    assert redness("anchors")[75, 300] < -100
    assert all(np.abs(redness(caption)).max() < 20 for caption in ("depth", "prior", "normals"))


def test_curves_skip_what_is_not_finite(page):
    lines = [attributes["points"] for tag, attributes in page.elements if tag == "polyline"]
    assert len(lines) == 2
    x, y = np.array([point.split(",") for point in lines[0].split()], float).T
    assert (np.diff(x) > 0).all()
    assert y[0] < y[1] < y[-1]


def test_markup_stays_text_and_nothing_is_loaded(page):
    # Title, heading, the plan's list, stage, view; a metric and its name; two settings and theirs.
    assert page.texts.count(MARKUP) == 5 + 2 + 4
    for tag, attributes in page.elements:
        assert tag not in ("script", "link")
        assert "onerror" not in attributes
        assert all(attributes.get(name, "data:").startswith("data:") for name in ("src", "href"))


def test_a_bare_report_with_an_undecodable_name(tmp_path):
    view = make_scene(1, points=1).views[0]
    write_report(tmp_path / "a.html", Report("run", [ViewReport("caf\udce9", view.camera, view.image)]))
    page = Page(tmp_path / "a.html")
    assert "caf?" in page.texts
    assert len(page.pictures("")) == 1
    assert any("no verdict" in text for text in page.texts)


BROKEN_WORDS = r"""() => {
    const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[\w.,%]+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1) broken.push(word[0]);
    }
    return broken;
}"""


def test_on_a_phone_nothing_overflows_or_breaks_and_the_dark_theme_is_dark(page):
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 390, "height": 800})
        tab.goto(page.path.as_uri())
        tab.click("summary")
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        # Only what is wider than its column may break.
        assert all(word in MARKUP + NAMES[1] for word in tab.evaluate(BROKEN_WORDS))
        for scheme, (least, most) in {"light": (180, 255), "dark": (0, 70)}.items():
            tab.emulate_media(color_scheme=scheme)
            tab.evaluate("scrollTo(0, 0)")
            shot = np.asarray(Image.open(io.BytesIO(tab.screenshot())).convert("L"))
            assert least < shot.mean() < most and np.ptp(shot) > 180
