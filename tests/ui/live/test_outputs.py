"""Which of a run's files the live page shows and sends, and which it never does."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import cloudrl
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.root import Damaged
from cloudrl.state.locate import Locator
from cloudrl.ui.live import output_list
from cloudrl.ui.live.dashboard_state import code
from cloudrl.ui.live.files import confine
from tests.ui.live.client import MARKUP, get, parts, run_names, shown

pytestmark = pytest.mark.slow

SECRET = "madeUp7Qx2Lr9Vb4"


def output(url, run, name, **headers):
    return get(f"{url}file?run={run}&name={code(name)}", **headers)


@pytest.mark.parametrize("in_bucket", [False, pytest.param(True, marks=pytest.mark.long)])
def test_every_output_is_sent_as_a_download_and_nothing_else_is(study, serve, request, in_bucket):
    store = f"s3://{request.getfixturevalue('stack').bucket}" if in_bucket else None
    private = study.write("../private/notes.mp4", "private words")
    study.write("code.mp4", "no output")
    study.script(f"""
        for name in ("clip.mp4", "page.html", "picture.svg", 'é "\\r\\n.txt', "../above.txt"):
            Path(name).write_text("0123456789")
        Path("empty").touch()
        os.symlink("clip.mp4", "latest.mp4")
        os.symlink({str(private)!r}, "linked.mp4")
        os.symlink({str(private.parent)!r}, "folder")
        os.mkfifo("pipe.mp4")
    """)
    cloudrl.submit(seeds=1, store=store)
    (run,) = run_names(url := serve())

    kinds = dict.fromkeys(("page.html", "picture.svg", 'é "\r\n.txt', "cloudrl-above/above.txt"))
    for name, kind in (kinds | {"clip.mp4": "video/mp4", "latest.mp4": "video/mp4"}).items():
        sent = output(url, run, name)
        assert sent.body == b"0123456789"
        assert sent.getheader("Content-Type") == (kind or "application/octet-stream")
        assert re.fullmatch(r"attachment; [\w*='%.-]+", sent.getheader("Content-Disposition"))
        assert "sandbox" in sent.getheader("Content-Security-Policy")
        assert sent.getheader("X-Content-Type-Options") == "nosniff"
    assert output(url, run, "empty", Range="bytes=0-0").status == 200
    for span, body in {"2-4": b"234", "7-": b"789", "-2": b"89", "8-99": b"89"}.items():
        assert output(url, run, "clip.mp4", Range=f"bytes={span}").body == body
    assert output(url, run, "clip.mp4", Range="bytes=10-").status == 416
    for name in ("linked.mp4", "folder/notes.mp4", "code.mp4", "pipe.mp4", "../1/log.txt"):
        assert output(url, run, name).status == 404
    assert re.search(r"linked.mp4\s*</td><td>a link", shown(url, "run", run=run))


def test_no_link_leads_out_of_the_store(study, serve):
    private = study.write("../private/notes.mp4", "private words")
    study.script(f"os.symlink({str(private)!r}, 'linked.mp4')")
    attempt = Path(cloudrl.submit(seeds=1).runs[0].path).with_name("1")
    for name in ("log.txt", "metrics.jsonl"):
        (attempt / name).unlink(missing_ok=True)
        (attempt / name).symlink_to(private)
    (run,) = run_names(url := serve())
    reader = Locator().open_to_read(None)
    confine(reader.records)
    (view,) = reader.read().values()

    with pytest.raises(Damaged, match="leads out of the store"):
        RunFiles(reader.records, view.run).output(1, "linked.mp4")
    shown(url, "head", "metrics.jsonl leads out of the store")
    assert "private words" not in shown(url, "run", run=run)


def test_a_file_is_sent_only_once_its_secrets_are_masked(study, serve, monkeypatch):
    study.script("""
        secret = os.environ["HUB"]
        Path("notes.txt").write_text(f"I was given {secret}")
        Path("args.bin").write_bytes(b"\\0" + secret.encode())
        Path("model.bin").write_bytes(b"\\0weights")
        Path("clip.mp4").write_bytes(b"\\0frames")
        tell("began")
        wait_for("go")
    """)
    with monkeypatch.context() as shell:  # which the page is not started from
        shell.setenv("HUB", SECRET)
        submit = study.start("submit", "--seeds", "1", "--secret", "HUB")
    study.wait_until_told("began")
    (run,) = run_names(url := serve())

    assert b"not masked" in output(url, run, "notes.txt").body
    assert b"not been checked" in output(url, run, "args.bin").body
    assert output(url, run, "clip.mp4").body == b"\0frames"

    study.open("go")
    study.finish(submit)
    shown(url, "runs", "succeeded")

    assert re.fullmatch(rb"I was given x\w+_hidden_+", output(url, run, "notes.txt").body)
    assert b"warned that it may hold a secret" in output(url, run, "args.bin").body
    assert output(url, run, "model.bin").body == b"\0weights"


def test_what_an_earlier_release_left_unmasked_is_not_sent(study, serve, monkeypatch):
    study.script("log(step=1, reward=1)")
    files = Path(cloudrl.submit(seeds=1).runs[0].path)
    (report,) = study.root.glob(".cloudrl/**/*.1.succeeded")
    report.write_text(json.dumps(json.loads(report.read_text()) | {"stepless": None}))
    (files / "settings.env").write_text("HF_TOKEN=madeUpStored\n")
    (files / "args.bin").write_bytes(b"\0" + SECRET.encode())
    (files / f"by-{SECRET}.txt").write_text("harmless")
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    (run,) = run_names(url := serve())

    assert output(url, run, "metrics.jsonl").body == (files / "metrics.jsonl").read_bytes()
    assert [output(url, run, name).status for name in ("settings.env", "args.bin")] == [409, 409]
    assert SECRET not in output(url, run, f"by-{SECRET}.txt").getheader("Content-Disposition")
    assert "by-***.txt" in shown(url, "run", run=run)
    assert SECRET not in json.dumps(parts(url, run=run))


def test_thousands_of_files_are_a_row_and_are_listed_once(study, serve, monkeypatch):
    study.script("pass")
    files = Path(cloudrl.submit(seeds=1).runs[0].path)
    (files / "v2").mkdir(parents=True)
    for number in range(2000):
        (files / f"v2/step_{number}.h5").touch()
    listings, outputs = [], output_list.outputs
    monkeypatch.setattr(output_list, "outputs", lambda run: listings.append(run) or outputs(run))
    (run,) = run_names(url := serve())

    panel = shown(url, "run", "v2/step_*.h5</button> <small>2,000 files", run=run)
    series = re.search(r'data-series="(\w+)"', panel)[1]
    for count in (2, 3):
        unfolded = shown(url, "run", run=run, series=series, files=count)
        assert re.findall(r"step_(\d+)", unfolded) == ["1999", "1998", "1997"][:count]
    assert len(listings) == 1


def test_pictures_and_videos_are_shown_or_else_offered_with_the_reason(study, serve, page):
    study.script(f"""
        import cv2, numpy
        frames = numpy.random.default_rng(0).integers(0, 255, (20, 32, 48, 3), "uint8")
        for name, codec in (("play.webm", "VP80"), ("opencv.mp4", "mp4v"), ("half.mp4", "mp4v")):
            video = cv2.VideoWriter(name, cv2.VideoWriter_fourcc(*codec), 10, (48, 32))
            for frame in frames:
                video.write(frame)
            video.release()
        os.truncate("half.mp4", os.path.getsize("half.mp4") // 2)
        for width in (2, 9, 10):
            cv2.imwrite(f"plot-{{width}}.png", frames[0, :, :width])
        cv2.imwrite("policy.jpg", frames[0])
        Path("page.png").write_text("<script>document.title = 'ran'</script>")
        Path({MARKUP.replace("/", "")!r}).write_text("text")
    """)
    files = Path(cloudrl.submit(seeds=1).runs[0].path)
    page.goto(serve())
    page.locator("tr[data-run]").click()

    def media(name):
        return page.locator(".media", has_text=name)

    expect(media("play.webm").locator("video")).to_have_js_property("videoWidth", 48)
    expect(media("policy.jpg").locator("img")).to_have_js_property("naturalWidth", 48)
    expect(media("plot-").locator("img")).to_have_js_property("naturalWidth", 10)
    expect(media("half.mp4")).to_contain_text("only partly written")
    expect(media("page.png")).to_contain_text("no PNG despite its name")
    expect(media("opencv.mp4")).to_contain_text("cannot play its codec, mp4v")
    page.get_by_label("Which of plot-*.png").fill("0")
    expect(media("plot-").locator("img")).to_have_js_property("naturalWidth", 2)
    expect(media("opencv.mp4").locator("video")).to_be_hidden()
    expect(media("play.webm").locator(".unshown")).to_be_hidden()
    expect(page.locator("#files")).to_contain_text(MARKUP.replace("/", ""))

    with page.expect_download() as saving:
        media("opencv.mp4").get_by_text("Download it").click()
    assert saving.value.suggested_filename == "opencv.mp4"
    assert saving.value.path().read_bytes() == (files / "opencv.mp4").read_bytes()
    assert page.title() != "ran"
