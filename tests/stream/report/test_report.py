"""End-to-end tests of `consense report`, including rendering in a browser."""

import json
import os
import re
import subprocess
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from deployment_fixture import DeploymentFixture, require_program
from helpers import generate_synthetic_messages, make_answer, make_assessment, run_consense, write_lines

from consense.stream.report.labels import format_label

SCRIPT = "<script>document.title='ran'</script>"
IMAGE = '"></svg><img src=leak>'
NAMES = ["<script>f()</script>", IMAGE, "東京大学", "$x$", r"$\frac$", "{{ 7*7 }}"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.svg_texts = set(), [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        (self.svg_texts if self.lasttag == "text" else self.texts).append(data)


def run_report(directory, answers, *arguments, **options):
    run_consense("report", write_lines(directory / "runs", answers), *arguments, cwd=directory, **options)
    return Page((directory / "report.html").read_text())


@pytest.fixture
def base_url(tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def load_in_browser(base_url, name, directory):
    """Return the rendered DOM, the URLs that the page requested, and the console messages."""
    log = directory / "network.json"
    command = [
        "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--enable-logging=stderr",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={directory / f'{name}.profile'}", f"--log-net-log={log}", "--dump-dom", f"{base_url}/{name}",
    ]  # fmt: skip
    process = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True)
    events = [event.get("params", {}) for event in json.loads(log.read_text())["events"]]
    requests = {event["url"] for event in events if event.get("initiator") == base_url}
    return (
        Page(process.stdout),
        requests,
        [line for line in process.stderr.splitlines() if ":CONSOLE" in line],
    )


def test_a_browser_fetches_nothing_and_shows_markup_as_text(tmp_path, base_url):
    require_program("chromium")
    answers = [
        make_answer(SCRIPT if n % 2 else IMAGE, name, 0.5, entity=SCRIPT) for n, name in enumerate(NAMES)
    ]
    key = write_lines(tmp_path / "key", [make_assessment(SCRIPT, True, entity=SCRIPT)])
    run_report(tmp_path, answers, "--key", key)
    page, requests, console = load_in_browser(base_url, "report.html", tmp_path)
    # The Content Security Policy logs each blocked request to the console.
    assert (requests, console) == (set(), [])
    assert not page.tags & {"script", "img"}
    assert page.texts.count(SCRIPT) >= 2 and set(NAMES) <= set(page.texts)
    assert set(NAMES) <= set(page.svg_texts)

    # Control cases: the policy blocks unescaped markup, and without the policy the checks above detect it.
    unescaped = (tmp_path / "report.html").read_text().replace("<h1>", f"{SCRIPT}<img src=leak><h1>")
    (tmp_path / "with_policy.html").write_text(unescaped)
    page, requests, console = load_in_browser(base_url, "with_policy.html", tmp_path)
    assert "ran" not in page.texts and not requests and console
    (tmp_path / "without_policy.html").write_text(re.sub("<meta http-equiv.*", "", unescaped))
    page, requests, _ = load_in_browser(base_url, "without_policy.html", tmp_path)
    assert "ran" in page.texts and requests == {f"{base_url}/leak"}


@pytest.mark.parametrize("answers", [[], [make_answer(None)]], ids=["empty", "only NIL"])
def test_input_without_fillers_renders_an_empty_report(tmp_path, answers):
    key = write_lines(tmp_path / "key", [make_assessment("Oslo", True)])
    assert "Nothing to report" in run_report(tmp_path, answers, "--key", key).text


def test_single_system_without_statistics(tmp_path):
    key = write_lines(tmp_path / "key", [make_assessment("OSLO", True)])
    text = run_report(tmp_path, [make_answer("Oslo")], "--frozen", "--key", key, "--lenient").text
    assert "Only one system" in text and "Verdicts 1.000 1.000 1.000" in text


def test_assessed_entities_are_excluded_from_scoring(tmp_path):
    key = write_lines(tmp_path / "key", [make_assessment("Oslo", True)])
    text = run_report(tmp_path, [make_answer("Oslo")], "--key", key, "--assessments", key).text
    assert "Left out: 1 entity" in text and "nothing to score" in text and "F1" not in text


def test_thousands_of_systems_and_slots_are_capped(tmp_path):
    (tmp_path / "slots.toml").write_text("".join(f'[slots.s{n}]\nvalues = "list"\n' for n in range(1000)))
    answers = [
        make_answer(f"f{n % 3}", f"system {n}", slot=f"s{n // 2}", entity=f"e{n // 20}") for n in range(2000)
    ]
    key = write_lines(
        tmp_path / "key", [make_assessment("f0", True, f"s{n * 10}", f"e{n}") for n in range(100)]
    )
    text = run_report(tmp_path, answers, "--schema", "slots.toml", "--key", key).text
    for note in ("200 of 2,000 systems", "100 largest of 1,000 slots", "60 of 2,000", "500 best of 2,000"):
        assert note in text
    assert (tmp_path / "report.html").stat().st_size < 600_000


@pytest.mark.parametrize("target", ["runs/a", "empty", "key", "config.toml"])
def test_no_input_is_overwritten(tmp_path, target):
    (tmp_path / "runs").mkdir()
    write_lines(tmp_path / "runs/a", [make_answer("Oslo")])
    write_lines(tmp_path / "key", [make_assessment("Oslo", True)])
    write_lines(tmp_path / "empty", [])
    (tmp_path / "config.toml").write_text("frozen = true")
    before = (tmp_path / target).read_bytes()
    arguments = "runs", "empty", "--key", "key", "--config", "config.toml", "-o", target
    assert "choose another name" in run_consense("report", *arguments, status=1, cwd=tmp_path).stderr
    assert (tmp_path / target).read_bytes() == before


def test_report_is_replaced_despite_invalid_rows(tmp_path):
    run_report(tmp_path, [])
    assert "1 Answers" in run_report(tmp_path, [make_answer("Oslo"), {"entity": "e"}], status=1).text


def test_labels_are_escaped_and_truncated():
    assert format_label("a\nb\u202e") == r"a\nb\u202e"
    assert format_label("system-number-1", 9) == "syst…er-1"
    assert format_label("東京大学の抽出器", 9) == "東京…出器"


def test_deployment_report_matches_file_report(broker, prefix, tmp_path):
    answers, gold_labels = generate_synthetic_messages(6)
    key = write_lines(tmp_path / "key", gold_labels)
    assessments = write_lines(
        tmp_path / "assessments", [label for label in gold_labels if label.entity == gold_labels[0].entity]
    )
    expected = run_report(tmp_path, answers, "--frozen", "--assessments", assessments, "--key", key)
    deployment = DeploymentFixture(broker, prefix, tmp_path)
    deployment.run_command("replay", tmp_path / "runs", "--assessments", assessments, "--partitions", 2)
    deployment.run_until_idle("--frozen", "--partitions", 2)
    actual = Page(deployment.run_command("report", "--key", key, "-o", "-").stdout)
    assert f"deployment {prefix}" in actual.text and "Left out: 1 entity" in actual.text
    assert actual.text.partition("· method")[2] == expected.text.partition("· method")[2]
    assert actual.svg_texts == expected.svg_texts
