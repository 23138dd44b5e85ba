import base64
import io
import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from PIL import Image

import neurometa as nm
from neurometa.auditing.report import wording
from neurometa.auditing.report.charts import Chart, Series
from neurometa.auditing.report.thumbnails import thumbnail
from neurometa.errors import InputError
from tests.analysis.helpers import Lookup, classifier, with_expert

AWKWARD = ["<b>bold</b> & co", '"quoted" {{ 7 * 7 }}', "007", "red\x1b[31m", "猫" * 150]
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
# Added to a copy of the report, to say how the browser laid it out.
PROBE = """<script>onload = () => {
  const all = (query) => [...document.querySelectorAll(query)];
  const root = document.documentElement;
  document.title = JSON.stringify({
    height: root.scrollHeight,
    overflow: root.scrollWidth - root.clientWidth,
    first: document.body.innerText.trim().split("\\n")[0],
    words: all("td.word").map((cell) => cell.textContent),
    markup: all("td b, p b").length,
    images: all("img").map((image) => image.naturalWidth),
    charts: all("svg").map((chart) => chart.getBoundingClientRect().width),
  });
}</script>"""


@pytest.fixture(scope="module")
def audit():
    """1,000 classes, some awkwardly named, with ids and images."""
    names = [*AWKWARD, *(f"class {n}" for n in range(995))]
    ids = [f"<i>{n}</i>.png" for n in range(1500)]
    predictions, true = classifier(1500, classes=1000, ids=ids)
    predictions = with_expert(predictions, true, 0.8)
    named = nm.Predictions.from_logits(
        predictions.logits(), classes=names, ids=ids, context=predictions.context
    )
    images = np.random.default_rng(0).random((1500, 3, 8, 12))
    return nm.audit(named, true, nm.Corrector(nm.cues.Margin(), Lookup()), images=images)


def test_every_form_opens_with_the_verdict(audit):
    assert re.fullmatch(r"The correction helps: exact rose from .* broken\.", audit.summary)
    assert str(audit).splitlines()[0] == audit.summary
    body = audit._repr_html_().partition("</style>")[2]
    assert unescape(re.sub("<[^>]*>", "", body)).strip().startswith(audit.summary)
    assert "<html" not in audit._repr_html_()


def test_the_file_is_whole_and_self_contained(audit, tmp_path):
    audit.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"<script|<link|@import|url\(|https?:|href=|src=\"(?!data:)", page)
    for part in ("never", "always", "cue-gated (Margin)", "oracle-gated", "Gain against threshold"):
        assert part in page
    for part in ("Risk against coverage", "Reliability", "Detection", "Reassignment", "Broken"):
        assert part in page
    assert not re.search("<b>bold|<i>\\d", page)
    assert len(page) < 1_500_000


def test_the_terminal_text_is_short_and_has_no_control_characters():
    predictions, true = classifier(300, classes=5)
    named = nm.Predictions.from_logits(predictions.logits(), classes=AWKWARD)
    text = str(nm.audit(named, true, nm.Outcome.from_labels(named, true)))
    assert "red\\x1b[31m" in text
    assert text.replace("\n", "").isprintable()


def test_many_classes_do_not_lengthen_the_terminal_text(audit):
    assert len(str(audit).splitlines()) < 100


@pytest.mark.skipif(BROWSER is None, reason="there is no Chromium")
def test_in_a_narrow_browser(audit, tmp_path):
    path = tmp_path / "report.html"
    audit.to_html(path)
    path.write_bytes(path.read_bytes() + PROBE.encode())
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom window-size=500,900"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [
        BROWSER,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/user",
    ]
    dom = subprocess.run([*command, path.as_uri()], capture_output=True, check=True, timeout=120)
    seen = json.loads(unescape(re.search("<title>(.*?)</title>", dom.stdout.decode())[1]))
    assert seen["first"] == audit.summary
    assert set(AWKWARD) <= set(seen["words"])
    assert (seen["overflow"], seen["markup"]) == (0, 0)
    assert seen["height"] < 14_000
    assert set(seen["images"]) == {12}
    assert len(seen["charts"]) == 5
    assert min(seen["charts"]) > 300


def picture(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def test_thumbnails_take_the_usual_forms(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(10, 20, 3), dtype=np.uint8)
    pixels[0, :2] = [[0], [255]]
    Image.fromarray(pixels).save(tmp_path / "a.png")
    normalised = np.moveaxis(pixels, -1, 0) / 100 - 1
    for source in (pixels, normalised, Image.fromarray(pixels), tmp_path / "a.png", (pixels, 7)):
        assert np.array_equal(picture(thumbnail([source], 0)), pixels)
    assert picture(thumbnail(np.zeros((1, 16, 8, 8)), 0)).size == (128, 8)
    assert picture(thumbnail(np.zeros((1, 5, 1, 8, 8)), 0)).size == (40, 8)
    assert picture(thumbnail(np.zeros((1, 960, 960)), 0)).size == (96, 96)
    for bad, message in [(tmp_path / "absent.png", "Cannot read"), (np.zeros(64), "shape")]:
        with pytest.raises(InputError, match=f"(?=.*row 0).*{message}"):
            thumbnail([bad], 0)


def test_thumbnails_are_those_of_the_rows_named():
    predictions, true = classifier(250)
    images = np.broadcast_to(np.arange(250, dtype=np.uint8)[:, None, None], (250, 8, 8))
    corrector = nm.Corrector(reasoner=Lookup())
    audit = nm.audit(with_expert(predictions, true, 0.99), true, corrector, images=images)
    shown = re.findall(r'<img src="([^"]*)" alt="row (\d+)"', audit._repr_html_())
    assert len(shown) > 6
    assert all(picture(url).getpixel((0, 0)) == int(row) for url, row in shown)


@pytest.mark.parametrize(
    ("share", "text"),
    [(1, "100.0%"), (0.99996, "99.996%"), (0.9951, "99.51%"), (0.5, "50.0%"), (4e-5, "0.004%")],
)
def test_rounding_never_claims_all_or_none(share, text):
    assert wording.percent(share) == text


@pytest.mark.parametrize("y", [[0, 0], [-0.031, 0.12], [1, 1], [np.nan, 3e5], [np.nan] * 2])
def test_chart_axes_cover_the_data(y):
    chart = Chart("", "", "", [Series("", [0, 1], y)])
    finite = [value for value in y if np.isfinite(value)]
    assert all(chart.y.ticks[0] <= value <= chart.y.ticks[-1] for value in finite)
    assert 2 <= len(chart.y.ticks) <= 7
    assert len(chart.points(chart.series[0])) == len(finite)
