import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from qa_samples import ROWS, add_photo, make_clean_dataset, make_concrete

from datatools import Dataset, Finding, Sample, qa
from datatools.checks.issues import Issue
from datatools.checks.registry import TITLES
from datatools.commands.qa.report import write_report
from datatools.core.objects import Objects
from datatools.ingest.loader import OpenedDataset
from datatools.report import charts

MARKUP = "</script><img src=x onerror=\"document.title='run'\">&'"
CHINESE = "裂缝"
PROBE_SCRIPT = """<script>
const shown = (facet, value) => {
  form.reset();
  form.elements[facet].value = value;
  form.dispatchEvent(new Event("change"));
  return [...document.querySelectorAll(".card")].filter((card) => card.offsetParent)
    .map((card) => card.querySelector("li").textContent);
};
const seen = {
  title: document.title,
  text: document.body.innerText,
  planted: document.querySelectorAll("img").length,
  sources: [...document.querySelectorAll("[src], [href]")]
    .map((node) => (node.getAttribute("src") ?? node.getAttribute("href"))[0]),
  overflows: document.documentElement.scrollWidth > innerWidth,
  byKind: shown("kind", "dark-image"),
  byClass: shown("class", %s),
  bySplit: shown("split", "val"),
};
document.body.replaceChildren(JSON.stringify(seen));
</script>"""


@pytest.fixture(scope="module")
def probe_result(tmp_path_factory):
    """The result of running `PROBE_SCRIPT` on the report in a real browser."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    directory = tmp_path_factory.mktemp("page")
    root = make_clean_dataset(directory / "data", (MARKUP, CHINESE))
    add_photo(root, "train", "暗&amp;'", make_concrete(100) // 8, "1 .5 .5 .2 .2")
    add_photo(root, "train", "tiny", make_concrete(101), ROWS + "0 .5 .5 .005 .005")
    add_photo(root, "val", "thin", make_concrete(102), ROWS + "1 .5 .5 .5 .004")
    page = qa(root, report=directory / "qa.html").report
    with page.open("a", encoding="utf-8") as file:
        file.write(PROBE_SCRIPT % json.dumps(MARKUP).replace("<", r"\u003c"))
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, f"--user-data-dir={directory / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.mark.slow
def test_names_are_escaped(probe_result):
    assert (probe_result["title"], probe_result["planted"]) == ("Dataset check: data", 0)
    assert all(name in probe_result["text"] for name in (MARKUP, CHINESE, "images/train/暗&amp;'.jpg"))


def test_report_is_self_contained_and_fits_the_window(probe_result):
    assert set(probe_result["sources"]) == {"#", "d"}  # anchors and data URLs
    assert not probe_result["overflows"]


def test_findings_filter_by_kind_class_and_split(probe_result):
    assert probe_result["byKind"] == ["images/train/暗&amp;'.jpg"]
    assert probe_result["byClass"] == ["labels/train/tiny.txt"]
    assert probe_result["bySplit"] == ["labels/val/thin.txt"]


@pytest.mark.slow
def test_report_size_is_bounded(tmp_path):
    random = np.random.default_rng(0)
    add_photo(tmp_path, "train", "grain", random.integers(0, 256, (200, 200, 3), np.uint8))
    corners = random.uniform(0, 100, (80, 2))
    boxes = Objects.from_boxes(np.hstack([corners, corners + 90]), np.arange(80))
    path = tmp_path / "images/train/grain.jpg"
    samples = [Sample(str(i), 200, 200, boxes, str(path), file=f"{i:0200}") for i in range(500)]
    files = tuple(sample.file for sample in samples)
    issues = [Issue(Finding(kind, "error", files, "long " * 500), samples[i:]) for kind in TITLES for i in range(200)]
    dataset = Dataset(tuple(f"class {i}" for i in range(2000)), tuple(samples))
    page = write_report(tmp_path / "qa.html", OpenedDataset(tmp_path, dataset, [], "yolo"), issues, "", 640)
    assert page.stat().st_size < 10_000_000


def test_charts_escape_labels_and_accept_empty_data():
    rendered = [
        charts.render_line_chart({MARKUP: ([0, 1], [0.5, np.nan]), "none": ([], [])}, MARKUP, MARKUP),
        charts.render_histogram([MARKUP], [0], MARKUP, MARKUP),
        charts.render_bar_chart([MARKUP], {MARKUP: [0], "other": [0]}),
        charts.render_heat_map([[0, 3]], [MARKUP], [MARKUP, CHINESE], x_label=MARKUP),
    ]
    for chart in rendered:
        assert "&lt;img" in chart
        assert not re.search(r"<img|onerror=\"|nan", chart)
