"""Whom the server answers, and what survives when it is killed."""

import http.client
import json
import shutil
import subprocess
import threading
import time
import urllib.parse

import imagecodecs
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.helpers import (
    THV_COMMAND,
    make_environment,
    read_csv,
    read_json,
    snapshot_directory,
    write_dicom,
)
from tests.phantoms import make_oct_frames, write_oct_dicom
from tests.viewer.drivers import Client
from thv_jax.io.files import write_json
from thv_jax.io.inputs import open_sequence
from thv_jax.results.record import read_record
from thv_jax.workflows.review import review

ACCEPT = {"kind": "judge", "first": 1, "last": 1, "verdict": "accepted"}


def send_request(address, path, body=None, **headers):
    """The status and content. The path goes as it is written."""
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(address).netloc, timeout=60)
    headers = {"Content-Type": "application/json"} | {
        k.replace("_", "-"): v for k, v in headers.items()
    }
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def test_guard_requires_key_and_same_origin(output_directory, open_page):
    (output_directory / "private").mkdir()
    (output_directory / "private/report.html").write_text("private")
    before = snapshot_directory(output_directory)
    with review(output_directory) as address, review(output_directory) as other:
        root = urllib.parse.urlsplit(address).path
        assert address.startswith("http://127.0.0.1:") and len(root) > 30 and root not in other
        version = json.loads(send_request(address, f"{root}cases/pullback/changes")[1])["version"]
        edits = f"{root}cases/pullback/edits?version={version}"
        for path in ("/", "/cases/pullback/", urllib.parse.urlsplit(other).path, f"{root[:-2]}/"):
            assert send_request(address, path)[0] == 403
        for headers in (
            {"Host": "example.org"},
            {"Host": "127.0.0.1.example.org"},
            {"Origin": "http://example.org"},
            {"Origin": "null"},
            {"Sec_Fetch_Site": "cross-site"},
        ):
            assert (
                send_request(address, root, **headers)[0]
                == send_request(address, edits, ACCEPT, **headers)[0]
                == 403
            )
        assert send_request(address, edits, ACCEPT, Content_Type="text/plain")[0] == 415
        for path in (
            "private/",
            "private/report.html",
            "../",
            "%2e%2e/",
            "pullback/case.json",
            "pullback/images/12",
        ):
            assert send_request(address, f"{root}cases/{path}")[0] == 404

        # In a browser: a page of another origin has the key, and still can neither read nor edit.
        page = open_page(f"{other.rsplit('/', 2)[0]}/").page
        expect(page.locator("body")).to_contain_text("lacks the key")
        blank = page.context.new_page()
        outcome = blank.evaluate(
            "([to, body]) => fetch(to, {method: 'POST', body}).then((r) => r.status, () => 0)",
            [urllib.parse.urljoin(address, edits), json.dumps(ACCEPT)],
        )
        assert outcome == 0
    assert {
        path: content for path, content in snapshot_directory(output_directory).items() if content
    } == {path: content for path, content in before.items() if content}


def test_server_kill_loses_at_most_pending_edit(output_directory):
    command = [*THV_COMMAND, "review", str(output_directory), "--no_browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=make_environment()
    ) as server:
        try:
            address = server.stdout.readline().strip()
            case, saved = f"{urllib.parse.urlsplit(address).path}cases/pullback/", 0
            version = json.loads(send_request(address, f"{case}changes")[1])["version"]
            with pytest.raises((OSError, http.client.HTTPException)):
                while True:
                    ruler = {"kind": "ruler", "frame": 1, "ends": [[0, 0], [40 + saved, 0]]}
                    version = json.loads(
                        send_request(address, f"{case}edits?version={version}", ruler)[1]
                    )["version"]
                    if (saved := saved + 1) == 5:
                        threading.Timer(0.05, server.kill).start()
        finally:
            server.kill()
    ruler_count = len(read_record(output_directory / "pullback").case.rulers)
    assert (
        saved >= 5
        and ruler_count in (saved, saved + 1)
        and not (output_directory / "pullback/rulers.csv").exists()
    )
    with review(output_directory):  # the next start brings the files up to date
        pass
    lengths = [
        float(row["length_mm"]) for row in read_csv(output_directory / "pullback/rulers.csv")
    ]
    assert lengths == pytest.approx(0.025 * (40 + np.arange(ruler_count)))


def test_image_route_serves_only_unchanged_source(run_thv, segmented_directory, tmp_path):
    source, output_directory = (
        shutil.copy(segmented_directory / "cine.dcm", tmp_path),
        tmp_path / "out",
    )
    shutil.copytree(segmented_directory / "out/cine", output_directory / "cine")
    run_thv("segment", source, "--model=valve", f"--out={output_directory}")
    frames = list(open_sequence(tmp_path / "cine.dcm", "valve"))
    with Client(output_directory) as client:
        assert np.array_equal(
            imagecodecs.png_decode(client.get("cases/cine/images/2").data), frames[2]
        )
    write_dicom(source, np.array(frames)[:, ::-1])
    with Client(output_directory) as client:
        assert "has changed" in client.get("cases/cine/images/2").json["error"]
        (tmp_path / "cine.dcm").unlink()
        assert "no longer at" in client.get("cases/cine/images/2").json["error"]
        assert client.get("cases/cine/previews/2/1").json[0]["image"]
        client.apply_edit("cine", "presence", verdict="none")
        assert "Its source has moved" in client.get("").text
    assert read_json(output_directory / "cine/summary.json")["present"] is False


def test_case_list_shows_legacy_failed_and_escaped_cases(run_thv, output_directory, tmp_path):
    odd = write_oct_dicom(tmp_path / "<b> é#?.dcm", make_oct_frames([1.5]))
    run_thv("segment", odd, tmp_path / "gone.dcm", "--model=lumen", f"--out={output_directory}")
    (output_directory / "old").mkdir()
    write_json(
        output_directory / "old/summary.json", {"input_id": "0", "task": "lumen", "frames": 3}
    )
    (output_directory / "old/report.html").write_text("a legacy report")
    with Client(output_directory) as client:
        states = {case.name: case.state for case in client.case_list.list_entries()}
        assert (states["old"], states["gone"]) == ("earlier release", "failed")
        assert client.get("cases/old/").text == "a legacy report"
        for path in ("", f"cases/{urllib.parse.quote(odd.stem)}/"):
            assert "&lt;b&gt;" in client.get(path).text and "<b> é" not in client.get(path).text
    with Client(output_directory / "cine") as single_client:
        assert (
            single_client.get("cases/pullback/").status_code
            == single_client.get("cohort.csv").status_code
            == 404
        )


def test_case_list_separates_failed_input_with_same_name(run_thv, output_directory, tmp_path):
    for patient in "ab":
        (tmp_path / patient).mkdir()
        (tmp_path / patient / "pullback.dcm").write_text("damaged")
        run_thv(
            "segment",
            tmp_path / patient / "pullback.dcm",
            "--model=lumen",
            f"--out={output_directory}",
        )
    with Client(output_directory) as client:
        listed = [case for case in client.case_list.list_entries() if case.name == "pullback"]
    assert [case.state for case in listed] == ["not reviewed", "failed", "failed"]
    assert not listed[0].error


def test_server_shutdown_waits_for_compilation(output_directory, monkeypatch):
    """Python aborts if it exits while another thread is inside JAX."""
    steps = []

    def prepare_edits(_):
        steps.append("started")
        time.sleep(1)
        steps.append("finished")

    monkeypatch.setattr("thv_jax.lumen.task.LumenTask.prepare_edits", prepare_edits)
    with review(output_directory) as address:
        send_request(address, f"{urllib.parse.urlsplit(address).path}cases/pullback/changes")
    assert steps == ["started", "finished"]


def test_review_command_reports_user_errors(run_thv, output_directory, tmp_path):
    assert "holds no results" in run_thv("review", tmp_path / "nothing")[1]
    with review(output_directory) as address:
        port = urllib.parse.urlsplit(address).port
        assert "cannot be used" in run_thv("review", output_directory, f"--port={port}")[1]
