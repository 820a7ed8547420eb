"""What operators see, through the tools that they use."""

import html.parser
import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest
from conftest import HERE, eventually
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tandem

NAME = """../<img src=x onerror="alert(1)">'\\ {x="y"}"""


needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def get(url, **options):
    return (
        urllib.request.build_opener(urllib.request.ProxyHandler({}))
        .open(urllib.request.Request(url, **options))
        .read()
        .decode()
    )


@pytest.fixture
def busy(bare):
    """A job with an odd name, which has lost one of three workers and goes on."""
    bare.coordinator("log_format: JSON")
    workers = [bare.worker(name) for name in ("a", "<b>", "c")]
    bare.id = bare.submit(f"name={NAME}", "workers=3", "min_workers=2", "stop={seconds: 1000}")
    bare.job(lambda job: job["rounds"] > 0 and len(job["workers"]) == 3)
    workers[2].kill()
    steps = bare.job(lambda job: len(job["workers"]) == 2)["steps"]
    bare.job(lambda job: job["steps"] > steps + 300 and job["bottleneck"])
    bare.page = bare.status()["page"]
    return bare


@needs_promtool
def test_status_metrics_events_logs_and_trace(busy):
    assert "The bottleneck is" in busy.tandem("status")
    answer = subprocess.check_output(
        ["grpcurl", "-plaintext", busy.address, "tandem.Coordinator/Status"]
    )
    assert json.loads(answer)["jobs"][0]["name"] == NAME

    metrics = get(busy.page + "metrics")
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    escaped = NAME.replace("\\", "\\\\").replace('"', '\\"')
    assert (
        f'tandem_job_state{{job_id="{busy.id}",job_name="{escaped}",state="RUNNING"}} 1' in metrics
    )
    assert "tandem_job_checkpoint_age_seconds{" in metrics and 'worker="<b>"' in metrics

    busy.tandem("trace", busy.id, "--out", "trace.json")
    spans = [
        e
        for e in json.loads((busy.folder / "trace.json").read_text())["traceEvents"]
        if e["ph"] == "X" and e["pid"] == 1
    ]
    assert {"compute", "encode", "send", "merge"} <= {span["name"] for span in spans}
    sends, computes = (
        [span for span in spans if span["name"] == name] for name in ("send", "compute")
    )
    assert any(s["ts"] < c["ts"] < s["ts"] + s["dur"] for s in sends for c in computes)

    busy.tandem("cancel", busy.id)
    job = busy.job()
    events = EventAccumulator(str(busy.folder / "state/tensorboard" / busy.id))
    # The loss may fall to exactly 0, which stands for none, so its curve can end early.
    eventually(lambda: events.Reload().Scalars("speed/wait_fraction")[-1].step >= job["steps"] - 1)
    assert events.Scalars("test/accuracy")[-1].value == pytest.approx(job["metrics"]["accuracy"])
    assert any(NAME in json.loads(line)["message"] for line in busy.server.output.splitlines())
    assert sorted(path.name for path in (busy.folder / "state/jobs").iterdir()) == [busy.id]


@needs_promtool
def test_the_alert_rules_fire():
    subprocess.run(["promtool", "test", "rules", HERE / "alerts_test.yml"], check=True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(busy):
    class Page(html.parser.HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags, self.texts = [], []

        def handle_starttag(self, tag, attributes):
            self.tags.append(tag)

        def handle_data(self, data):
            self.texts.append(data)

    # Every name but the page's own fails to resolve.
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--no-proxy-server",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={busy.folder}/browser",
        "--virtual-time-budget=1500",
    ]
    page = Page()
    page.feed(
        subprocess.check_output(
            ["chromium", *flags, "--dump-dom", busy.page], text=True, timeout=120
        )
    )
    text = "|".join(page.texts)
    assert NAME in text and "|<b>|" in text and "img" not in page.tags
    assert page.tags.count("polyline") >= 4 and "train: loss" in text
    assert (
        "The bottleneck is" in text and "worker c is silent" in text and "Out of date" not in text
    )


def test_the_page_only_reads_and_only_for_localhost(cluster):
    page = cluster.status()["page"]
    for options, code in [({"data": b"x"}, 405), ({"headers": {"Host": "example.org"}}, 403)]:
        with pytest.raises(urllib.error.HTTPError) as refusal:
            get(page + "state.json", **options)
        assert refusal.value.code == code
    assert "no control characters" in cluster.submit('name="a\\nb"', check=False).stderr


def test_tools_reach_a_cluster_with_tls(bare):
    bare.tandem("init", "--hosts", "127.0.0.1")
    bare.tandem("issue", "viewer", "--role", "viewer")
    bare.env["TANDEM_CREDENTIALS"] = "viewer"
    bare.coordinator("credentials: 'cluster/hosts/127.0.0.1/server'")
    files = [
        f"-{flag}={bare.folder}/viewer/{name}.pem"
        for flag, name in [("cacert", "ca"), ("cert", "certificate"), ("key", "key")]
    ]
    assert b"epoch" in subprocess.check_output(
        ["grpcurl", *files, bare.address, "tandem.Coordinator/Status"]
    )
    client = tandem.Client(bare.address, credentials=bare.folder / "viewer")
    assert client.jobs() == []
    with pytest.raises(tandem.BadInput, match="lacks the right `submit`"):
        client.submit({})
    assert "lacks the right `submit`" in bare.script("waits", 0, 1).fails()
    bare.tandem("issue", "viewer", "--role", "guest")
    (bare.folder / "stop").touch()
    bare.script("waits", 0, 1).succeeds()


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_beyond_loopback_the_page_needs_a_reader_s_certificate(bare):
    bare.tandem("init", "--hosts", "127.0.0.1")
    server = "cluster/hosts/127.0.0.1/server"
    script = f"""
        ip link set lo up
        tandem-server --config {server}/server.txtpb --set http=0.0.0.0:7080 & trap "kill $!" EXIT
        until tandem ping --credentials {server}; do kill -0 $! || exit; done
        for name in kept lost; do tandem issue $name --role viewer --name $name; done
        tandem revoke lost --unseen --credentials cluster/admin
        for who in kept lost {server} ""; do python {HERE}/https_get.py cluster/admin/ca.pem $who; done"""
    output = bare.start("unshare", "--net", "sh", "-c", script).succeeds()
    assert [line for line in output.splitlines() if line.startswith("got")] == [
        "got metrics",
        "got refused",
        "got refused",
        "got refused",
    ]


def test_completion_offers_commands_and_flags(bare):
    def complete(*words):
        script = f'{bare.tandem("completion", "bash")}\nCOMP_WORDS=(tandem "$@"); COMP_CWORD=$#; _tandem; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", script, "bash", *words], text=True).split()

    assert complete("s") == ["submit", "status", "serve", "share"]
    assert complete("bench", "train", "job.txtpb", "--ra") == ["--rate"]
    assert complete("run", "") == []
