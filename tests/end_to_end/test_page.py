"""The HTML report in headless Chromium."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest


def in_browser(script, *options):
    """Runs `script` on r.html once that has loaded, and gives what it returns."""
    browser = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or pytest.skip("there is no Chromium")
    )
    probe = f"<script>document.title = JSON.stringify((() => {{ {script} }})());</script></body>"
    Path("probed.html").write_text(Path("r.html").read_text().replace("</body>", probe))
    words = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--user-data-dir=profile",
        "--dump-dom",
    ]
    page = subprocess.check_output(
        [browser, *words, *options, Path("probed.html").resolve().as_uri()], text=True
    )
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", page)[1]))


def test_failures_come_first_with_their_evidence_and_filters_work(opcheck):
    wrong = opcheck.matmul("wrong_order_1", name="<img src=x> wrong")
    opcheck("run", opcheck.spec(opcheck.matmul(), wrong), "--html", "r.html", code=1)
    seen = in_browser("""
        const all = (kind) => [...document.querySelectorAll(kind)].map((each) => each.textContent);
        const seen = {cases: all("summary"), captions: all("figcaption"),
                      matrix: all("#matrix button"), images: all("img")};
        byId("search").value = "scaled";
        byId("search").dispatchEvent(new Event("input", {bubbles: true}));
        seen.found = all("summary");
        location.hash = document.querySelector("#cases a").hash;
        followLink();
        return {...seen, linked: all("details[open] summary")};""")
    assert seen["cases"][0].startswith("✗ failed<img src=x> wrong")
    assert seen["cases"][1].startswith("✓ passed")
    assert seen["images"] == []
    assert seen["matrix"] == ["✗ 1 failed, order 1", "✓ 1, order 3"]
    for caption in ("Error divided by the budget", "Histogram of", "finite difference"):
        assert caption in " ".join(seen["captions"])
    assert seen["found"] == seen["linked"] == seen["cases"][:1]


def test_implementations_stand_side_by_side_and_one_element_gets_no_chart(opcheck):
    dims = {"M": 1, "N": 1, "K": 20}
    cases = [opcheck.matmul(each, dims=dims, order=0) for each in ("forward", "one_percent")]
    opcheck("run", opcheck.spec(*cases), "--html", "r.html", code=1)
    rows, charts, titles = in_browser("""
        const all = (kind) => [...document.querySelectorAll(kind)];
        return [all("#matrix tbody tr").map((row) => [...row.cells].map((x) => x.textContent)),
                all("svg").length, all("h3").map((x) => x.textContent)];""")
    assert rows == [["matmul", "f32", "✗ 1 failed, order 0", "✓ 1, order 0"]]
    assert charts == 0
    assert "Input x: f32 [1, 20]" in titles


def test_ten_thousand_cases_are_drawn_a_page_at_a_time(opcheck):
    case = {"op": "relu", "inputs": {"x": [4]}, "order": 0, "sweep": {"seed": list(range(10_000))}}
    opcheck("run", opcheck.spec(case), "--html", "r.html")
    count, nodes = in_browser(
        'return [byId("count").textContent, document.querySelectorAll("*").length];'
    )
    assert count == "100 shown of 10000 matching, of 10000"
    assert nodes < 1000


def test_one_bad_element_stays_visible_and_the_size_does_not_grow(opcheck):
    sizes = []
    for n in (96, 960):
        spec = opcheck.spec(opcheck.matmul("one_nan", dims={"M": n, "N": n, "K": 1}, order=0))
        opcheck("run", spec, "--html", "r.html", code=1)
        sizes.append(Path("r.html").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]
    assert in_browser('return document.querySelectorAll("circle.dot").length;') == 1


def test_only_the_first_failures_of_many_have_plots(opcheck):
    opcheck("run", opcheck.spec(opcheck.matmul("one_percent")), "--json", "r", code=1)
    report = json.loads(Path("r").read_text())
    report["cases"] = [report["cases"][0] | {"id": str(i)} for i in range(300)]
    Path("r").write_text(json.dumps(report))
    opcheck("report", "r", "--html", "page", code=1)
    data = Path("page").read_text().split('type="application/json">')[1].split("</script>")[0]
    plotted = [any("heat_map" in k for k in c["checks"]) for c in json.loads(data)["cases"]]
    assert plotted == [True] * 200 + [False] * 100


DOTS = """
    const dots = [...document.querySelectorAll("circle.link")];
    dots.find((each) => each.classList.contains("hot")).dispatchEvent(new Event("click"));
    followLink();
    const all = (kind) => [...document.querySelectorAll(kind)].map((each) => each.textContent);
    return {dots: dots.length, answer: all(".answer"), images: all("img"),
            linked: all("details[open] summary .id")};"""


def test_the_dot_of_a_wrong_layer_leads_to_its_evidence(opcheck):
    opcheck("report", opcheck.root / "tests/golden/model_report.json", "--html", "r.html", code=1)
    seen = in_browser(DOTS)
    assert seen["dots"] > 10 and seen["linked"] == ["blocks.1.act@Blocks"]
    assert seen["answer"][0].startswith("The first wrong layer is blocks.1.act")


def test_the_dot_of_a_wrong_comparison_leads_to_its_evidence(opcheck):
    opcheck("report", opcheck.root / "tests/golden/audit_report.json", "--html", "r.html", code=1)
    seen = in_browser(DOTS)
    # The right comparison and the wrong one fall on the same spot.
    assert seen["dots"] == 1 and seen["linked"] == ["test_silu.py::test_silu[<img src=x>]#1"]
    assert seen["answer"][0].startswith("3 comparisons: 1 right") and seen["images"] == []
