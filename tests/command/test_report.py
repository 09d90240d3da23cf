"""The report on simulated data: its text, its figures, and the page as a browser renders it."""

import base64
import json
import re
import shlex
import subprocess
import xml.etree.ElementTree as ET
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SMALL_TRAINING_OPTIONS, compute_cosine_similarities, save_choices, save_features, save_images

INJECTION_STRINGS = [
    "<script>document.title='hacked'<\\script>",
    "=1+1",
    '"><img src=x onerror=document.title=1>',
    "a&amp;b",
]
IDS = [f"{name}.png" for name in (*INJECTION_STRINGS, "<script>", "e")]

PROBE_PAGE = """<body><iframe src="out/report.html" width="{width}" height="800"></iframe><script>
onload = () => {{
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  const isClipped = text => {{
    const bounds = text.getBoundingClientRect(), box = text.ownerSVGElement.getBoundingClientRect();
    return bounds.left < box.left - 1 || bounds.right > box.right + 1;
  }};
  all("details").forEach(details => details.open = true);
  document.body.textContent = JSON.stringify({{
    title: page.title, scripts: all("script, [onerror]").length, overflow: page.documentElement.scrollWidth > {width},
    images: all("img").map(img => img.naturalWidth), clipped: all("svg text").filter(isClipped).length,
    links: all("[href], [src]").map(e => (e.getAttribute("href") || e.getAttribute("src"))[0]),
    texts: all("td, figcaption, h3").map(e => e.firstChild?.textContent),
  }});
}};
</script>"""


@pytest.fixture
def simulated_choices(kindred):
    """Choices simulated from good.npy. noisy.npy is a noisy copy of it, and noise.npy is unrelated."""
    rng = np.random.default_rng(0)
    good = save_features("good.npy", rng.normal(size=(6, 20)), IDS)
    save_features("noisy.npy", good + rng.normal(size=good.shape), IDS)
    save_features("noise.npy", rng.normal(size=good.shape), IDS)
    for path, name in zip(save_images("pictures", 6), IDS, strict=True):
        path.rename(path.with_name(name))
    return save_choices("choices.csv", good, IDS, participants=[*INJECTION_STRINGS, *"abcdefgh"])


def read_page_text(path):
    return unescape(re.sub("<[^>]*>", "", Path(path).read_text()))


@pytest.mark.parametrize(
    ("first", "second", "heading", "verb"),
    [
        ("noise", "good", "Where it helped", "rose"),
        ("good", "noise", "Where it did harm", "fell"),
        ("good", "good", "Where the result is unclear", "went, within its uncertainty,"),
    ],
)
def test_findings_and_figure_match_evaluation(kindred, simulated_choices, first, second, heading, verb):
    result = kindred.json("eval", "triplets", "choices.csv", f"a={first}.npy", f"b={second}.npy", "--report", "r.html")
    baseline, candidate = result["representations"]
    assert (
        f"{heading}\n\ntriplets: McFadden R² {verb} from {baseline['r2']:.3f} to {candidate['r2']:.3f}."
        in read_page_text("r.html")
    )
    table = pd.read_csv("r-figures/behaviour.csv")
    expected = [[entry["r2"], *entry["r2_interval"]] for entry in (baseline, candidate)]
    assert table[["value", "low", "high"]].to_numpy() == pytest.approx(np.array(expected))

    svg = ET.parse("r-figures/behaviour.svg")
    ticks = [tick for tick in svg.iterfind(".//{*}text") if re.fullmatch(r"−?[\d.]+", tick.text or "")]
    axis = np.polyfit(
        [float(tick.text.replace("−", "-")) for tick in ticks], [float(tick.get("x")) for tick in ticks], 1
    )
    dots = [path.get("d") for path in svg.iterfind(".//{*}g/{*}g/{*}path") if "a" in path.get("d")]
    assert [float(dot[1:].split()[0]) for dot in dots] == pytest.approx(np.polyval(axis, table.value), abs=0.3)
    embedded = re.search('href="data:text/csv;base64,([^"]*)', Path("r.html").read_text())[1]
    assert base64.b64decode(embedded) == Path("r-figures/behaviour.csv").read_bytes()


def predict_odd_image(triplet, similarity):
    """Returns the image whose removal from the set `triplet` leaves the most similar pair."""
    return max(triplet, key=lambda image: similarity.loc[*(triplet - {image})])


def test_examples_list_nearest_images_and_changed_triplets(kindred, simulated_choices):
    result = kindred.json("eval", "triplets", "choices.csv", "noisy.npy", "good.npy", "--pictures", "pictures")
    examples = result["examples"]
    similarities = {
        stage: pd.DataFrame(compute_cosine_similarities(np.load(f"{name}.npy")), IDS, IDS)
        for stage, name in (("before", "noisy"), ("after", "good"))
    }
    for entry in examples["neighbours"]:
        for stage, similarity in similarities.items():
            assert entry[stage] == list(similarity[entry["query"][0]].nlargest(5).index[1:])
    shown_ids = simulated_choices[["image1", "image2", "image3"]].to_numpy()
    changes = []
    chosen_ids = pd.Series(shown_ids[range(len(shown_ids)), simulated_choices.choice - 1])
    for triplet, odd in chosen_ids.groupby([frozenset(t) for t in shown_ids], sort=False):
        predictions = [predict_odd_image(triplet, similarity) for similarity in similarities.values()]
        before, after = (list(odd.mode()) == [prediction] for prediction in predictions)
        changes.append(after - before)
    assert (examples["gained"]["count"], examples["lost"]["count"]) == (changes.count(1), changes.count(-1))
    assert examples["gained"]["count"] > 0


def test_train_and_icl_reports_contain_curves(kindred, photo_features):
    run = kindred.json(
        "train",
        "photos.npy",
        *SMALL_TRAINING_OPTIONS,
        "--steps",
        30,
        "--check-every",
        10,
        "-o",
        "it's.safetensors",
        "--report",
        "t.html",
    )
    curve = pd.read_csv("t-figures/training.csv")
    assert list(curve.step) == [0, 10, 20, 30]
    assert list(curve.value) == pytest.approx([100 * check["accuracy"] for check in run["history"]])
    assert "it's.safetensors" in shlex.split(re.search("kindred train.*", read_page_text("t.html"))[0])
    result = kindred.json("eval", "icl", "it's.safetensors", "photos.npy", "--report", "t.html")
    curve = pd.read_csv("t-figures/in-context.csv").query("series == 'feedback'")
    assert list(curve.value / 100) == pytest.approx(result["conditions"][0]["accuracy_by_trial"])
    assert not Path("t-figures/training.svg").exists()
    kindred.assert_fails(
        "train", "photos.npy", "-o", "m.safetensors", "--report", "photos.npy", expected_messages=[".html"], exit_code=2
    )


def inspect_in_chromium(width):
    Path("probe.html").write_text(PROBE_PAGE.format(width=width))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--user-data-dir=profile"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *flags, *offline, "--dump-dom", Path("probe.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_user_text_is_escaped_in_chromium_and_tables(kindred, simulated_choices, photo_features):
    title = "</title><script>document.title='hacked'</script>"
    training = {"images": "photos.npy", "allow-small": True, "trials": 16, "width": 16, "heads": 2, "steps": 3}
    evaluation = {"measure": "triplets", "data": "choices.csv", "images": "noisy.npy", "pictures": "pictures"}
    study = {"title": title, "about": title, "training": training, "tasks": {"t": {"latents": 24, "active": 2}}}
    study |= {
        "learners": dict.fromkeys([*INJECTION_STRINGS, "../../x"]),
        "evaluations": {"=2+2": evaluation | {"about": title}},
    }
    Path("study.yaml").write_text(json.dumps(study))
    kindred("run", "study.yaml", "-o", "out")
    for width in (360, 1200):
        page = inspect_in_chromium(width)
        assert (page["title"], page["scripts"], page["overflow"], page["clipped"]) == (title, 0, False, 0)
        assert {*INJECTION_STRINGS, *IDS, "=2+2"} <= set(page["texts"])
        assert set(page["images"]) == {96}
        assert set(page["links"]) == {"#", "d"}
    for path in Path("out/figures").glob("*.svg"):
        assert {node.tag.split("}")[1] for node in ET.parse(path).iter()} <= {
            "svg",
            "title",
            "g",
            "path",
            "text",
            "polygon",
            "polyline",
        }
    for path in ("scores.csv", "figures/ablations.csv", "tables/_2_2.seed0.csv"):
        cells = {cell for cell in pd.read_csv(f"out/{path}").to_numpy().flat if isinstance(cell, str)}
        assert {"'=1+1", INJECTION_STRINGS[0]} <= cells
        assert not any(cell.startswith("=") for cell in cells)
    assert len(list(Path("out/models").iterdir())) == 5


def test_demo_recovers_concepts_and_labels_outputs_as_simulated(release_command):
    result = release_command.json("demo", "-o", "demo")
    assert result["simulated"]
    assert result["comparisons"][0]["accuracy_difference_interval"][0] > 0.08
    assert result["comparisons"][0]["pxp"] > 0.99
    for path in (result["report"], "demo/scores.csv", *Path("demo/figures").iterdir()):
        assert "simulated" in Path(path).read_text()[:5000].lower()
    Path("demo/simulated_study.yaml").unlink()
    release_command.assert_fails("demo", "-o", "demo", expected_messages=["not the demo's"])
