"""The saved files, the page in a browser, and the commands."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from planted import burner
from support import numbers, run_script

import feedline as ds
from feedline import cli

MARKUP = '<img src=x onerror="alert(1)"> & $\\frac{ \udcff'
SAMPLE = Path(__file__).parents[1] / "data" / "profile-v1"
SCRIPT = """
    import sys, time
    import feedline as ds

    def augment(x):
        time.sleep(0.005)
        return x

    rows = ds.NumpySlicesDataset(list(range(40)))
    print(len(list(rows.map(augment, python_multiprocessing="processes" in sys.argv))))
"""


@pytest.fixture
def profile():
    ds.config.set_monitor_sampling_interval(20)
    with ds.profile() as profile:
        list(ds.zip((numbers(40).map(burner(0.002, MARKUP)), numbers(40).rename("x", "<b>y"))).batch(4))
    return profile


def test_the_page_opens_offline_and_names_stay_text(profile, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("chromium is not on PATH")
    report, notebook = profile.save(tmp_path), tmp_path / "notebook.html"
    notebook.write_text('<meta charset="utf-8">' + profile._repr_html_(), errors="backslashreplace")
    flags = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=flags, chromium_sandbox=os.geteuid() != 0)
        page, problems, requests = browser.new_page(viewport={"width": 1280, "height": 800}), [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert page.inner_text(".verdict").startswith(f"map({MARKUP[:-1]}")
        assert MARKUP[:-1] in page.inner_text(".step.limit") and MARKUP[:-1] in page.inner_text(".wide .legend")
        assert (page.locator("img, script").count(), page.locator("figure svg").count()) == (0, 5)
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.goto(notebook.as_uri())
        assert page.frame_locator("iframe").locator(".verdict").inner_text().startswith("map(<img")
    assert len(backgrounds) == 2 and not problems and requests == [report.as_uri(), notebook.as_uri()]


def test_the_trace_holds_every_span_in_order(profile, tmp_path):
    profile.save(tmp_path)
    events = json.loads((tmp_path / "trace-0.json").read_text())["traceEvents"]
    spans = [event for event in events if event["name"] == f"map({MARKUP})"]
    assert sum(span["args"]["rows"] for span in spans) == 40 and sum(span["dur"] for span in spans) >= 79_000
    assert [span["ts"] for span in spans] == sorted(span["ts"] for span in spans)
    assert {event["ph"] for event in events} == {"X", "M", "C"} and "wait" in {event["name"] for event in events}


def test_everything_but_the_charts_is_saved_without_matplotlib(profile, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    page = profile.save(tmp_path / "new" / "folder").read_text()
    assert "feedline[report]" in page and "<svg" not in page and "limits the rate" in page
    assert sorted(os.listdir(tmp_path / "new" / "folder")) == ["profile-0.json", "report.html", "trace-0.json"]


def test_ranks_share_a_report_and_an_older_job_stays_out(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        report = profile.save(tmp_path)
    assert "which waited most of 2" in report.read_text()
    monkeypatch.delenv("WORLD_SIZE"), monkeypatch.delenv("RANK")
    with ds.profile() as later:
        list(numbers(3))
    assert "waited most" not in later.save(tmp_path).read_text()


def test_a_stored_profile_of_version_1(tmp_path, capsys):
    folder = shutil.copytree(SAMPLE, tmp_path / "profile")
    assert cli.main(["report", str(folder)]) == 0
    assert "map(augment) at train.py:" in capsys.readouterr().out
    assert "<svg" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:200], "profile-0.json is not valid JSON"),
        (lambda text: "[" * 100_000, "profile-0.json is not valid JSON"),
        (lambda text: "[]", "not a feedline profile"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "has version 2"),
        (lambda text: text.replace('"steps"', '"other"'), "is damaged"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, capsys, spoil, message):
    (tmp_path / "profile-0.json").write_text(spoil((SAMPLE / "profile-0.json").read_text()))
    assert cli.main(["report", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err


def test_missing_inputs_are_named(tmp_path, capsys):
    assert cli.main(["report", str(tmp_path)]) == cli.main(["profile", str(tmp_path / "train.py")]) == 1
    errors = capsys.readouterr().err
    assert "holds no profile" in errors and "train.py" in errors


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(3)", 3), ("1 / 0", 1), ("raise KeyboardInterrupt", 130)])
def test_the_command_saves_however_the_script_ends(tmp_path, monkeypatch, capsys, ending, status):
    monkeypatch.setattr(sys, "argv", []), monkeypatch.setattr(sys, "path", list(sys.path))
    script = tmp_path / "train.py"
    script.write_text(f"if __name__ == '__main__':{SCRIPT}    print(sys.argv[1:])\n    {ending}")
    assert cli.main(["profile", "-o", str(tmp_path / "out"), str(script), "--epochs", "2"]) == status
    out, err = capsys.readouterr()
    assert out.startswith("40\n['--epochs', '2']\n") and "map(augment) at train.py:" in out
    assert out.endswith(f"Report: {tmp_path / 'out' / 'report.html'}\n")
    assert ("ZeroDivisionError" in err) == (status == 1) and "runpy" not in err


def test_the_command_reads_a_saved_pipeline(photos, tmp_path, capsys):
    saved = str(tmp_path / "pipeline.json")
    ds.serialize(ds.ImageFolderDataset(str(photos)).map(ds.vision.Decode(), "image"), saved)
    assert cli.main(["profile", "--seconds", "0.2", "-o", str(tmp_path), saved]) == 0
    assert "map(Decode)" in capsys.readouterr().out


@pytest.mark.parametrize("host", ["inline", "processes"])
def test_the_variable_profiles_an_unchanged_script(tmp_path, host):
    source = SCRIPT + "    print('ray' in sys.modules)"
    done = run_script(source, tmp_path, host, env={**os.environ, "FEEDLINE_PROFILE": "out"})
    assert done.stdout == "40\nFalse\n" and "map(augment)" in done.stderr and done.stderr.count("Report:") == 1
    record = json.loads((tmp_path / "out" / "profile-0.json").read_text())
    assert ("worker" in {one["role"] for one in record["nodes"][0]["processes"]}) == (host == "processes")
