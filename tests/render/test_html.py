"""The page as headless Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch
from support import call, randn

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# The page allows no script, so one around it looks in.
_PROBE = """<iframe src="report.html" width="1200"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document;
  const colours = image => {
    const [width, height] = [image.naturalWidth, image.naturalHeight];
    const canvas = new OffscreenCanvas(width, height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    const counts = {}, pixels = canvas.getImageData(0, 0, width, height).data;
    for (let at = 0; at < pixels.length; at += 4) {
      const key = pixels.slice(at, at + 3).join();
      counts[key] = (counts[key] || 0) + 1;
    }
    return counts;
  };
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    tags: [...page.querySelectorAll("*")].map(element => element.localName),
    images: [...page.images].map(colours),
  });
};
</script>"""


@pytest.fixture
def browse(tmp_path):
    if BROWSER is None:
        pytest.skip("needs chromium on PATH")

    def browse():
        (tmp_path / "probe.html").write_text(_PROBE)
        flags = [*_FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = [BROWSER, *flags, (tmp_path / "probe.html").as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))

    return browse


def test_page_leads_with_the_verdict_and_explains_each_failure(recorded, browse):
    call("-w", recorded("9.1.0/rmsnorm_divisor"), "--html", "report.html")
    page = browse()
    assert page["text"].startswith("FAIL: 1 of 4")
    for words in ("Last pass before it: 1_square", "0.75 (3/4)", "total * (1.0 / 128)", "worst at"):
        assert words in page["text"]
    assert (page["tags"].count("circle"), page["tags"].count("rect")) == (1, 4)
    assert len(page["images"]) == 12


def test_one_bad_element_and_one_nan_stay_visible(work, browse):
    golden = randn(2000, 1500)
    actual = golden.clone()
    actual[1234, 567] += 0.01
    actual[5, 5] = torch.nan
    work.pair(actual, golden).call("--html", "report.html")
    ours, theirs, error = browse()["images"]
    assert sorted(error.values())[:-1] == [1, 1]
    assert (ours.get("0,0,0"), theirs.get("0,0,0"), error.get("0,0,0")) == (1, None, 1)


def test_names_stay_text(work, browse):
    name = "1_<img src=x onerror=alert(1)><script>\"'&amp;{{ 7 }}"
    work.pair(-randn(4, 6), randn(4, 6), name).call("--html", "report.html")
    page = browse()
    assert name in page["text"]
    assert "script" not in page["tags"]
    assert page["tags"].count("img") == 3


def test_page_of_many_failures_is_small_and_self_contained(work, tmp_path):
    for number in range(120):
        work.pair(randn(128, 128, seed=number + 1), randn(128, 128), f"{number}_x")
    work.call("--html", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert len(page) < 4_000_000
    assert {link[:1] for link in re.findall(r'(?:src|href)="(?!data:)(.*?)"', page)} == {"#"}
