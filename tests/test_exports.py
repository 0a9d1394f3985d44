import base64
import csv
import json
from contextlib import closing
from dataclasses import replace

import jsonschema
import pympi
import pytest
import yaml
from mcap.reader import make_reader

from jointgaze import Group
from jointgaze.capture.pushed import Pushed
from jointgaze.outputs.exports import FORMATS
from jointgaze.pipeline.step import Step
from media import call, read_lines
from serving import RESULT, START
from test_viewer import photograph

NAME, ZONE = '=cmd|"é", <i>', "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, match):
    folder = tmp_path_factory.mktemp("exports")
    zones = [
        {
            "name": ZONE,
            "polygon": [[0.3, 0.1], [0.7, 0.1], [0.7, 0.9], [0.3, 0.9]],
            "dwell_seconds": 0.5,
        }
    ]
    (folder / "c.yaml").write_text(
        yaml.safe_dump({"sources": [{"url": str(match), "name": NAME}], "zones": zones})
    )
    flags = [word for suffix in FORMATS for word in ("--export", folder / f"a{suffix}")]
    assert (
        call(
            "run",
            "--config",
            folder / "c.yaml",
            "--events",
            folder / "e",
            "--frames",
            folder / "f",
            *flags,
        )
        == 0
    )
    return folder


@pytest.fixture(scope="module")
def ends(folder):
    found = [
        e for e in read_lines(folder / "e") if (e["type"], e.get("phase")) == ("episode", "end")
    ]
    assert len(found) == 4
    return found


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def export(path, steps, name="a"):
    with closing(FORMATS[path.suffix](path, Pushed(name=name))) as sink:
        for step in steps:
            sink.write(step)
    return path


def test_tables_match_the_messages(folder, ends):
    rows = table(folder / "a.csv")
    assert [
        (float(r["start"]), float(r["end"]), json.loads(r["members"]), r["zone"]) for r in rows
    ] == [(e["started"], e["time"], e["members"], ZONE) for e in ends]
    assert {row["source"] for row in rows} == {f"'{NAME}"}
    points = [(int(r["index"]), r["x"] and float(r["x"])) for r in table(folder / "a-points.csv")]
    assert points == [
        (f["index"], f["groups"][0]["point"][0] if f["groups"] else "")
        for f in read_lines(folder / "f")
    ]


@pytest.mark.parametrize(
    "name", ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "007", "2027-01-04", "1e5", "TRUE"]
)
def test_text_stays_text_in_a_spreadsheet(tmp_path, name):
    path = export(
        tmp_path / "a.csv", [Step(None, [replace(START, phase="end", zone=name)])], "final 2, Köln"
    )
    assert [(row["source"], row["zone"]) for row in table(path)] == [("final 2, Köln", f"'{name}")]


def test_elan_has_a_tier_for_joint_attention_and_for_each_person(folder, ends, match):
    eaf = pympi.Eaf(str(folder / "a.eaf"))
    joint = eaf.get_annotation_data_for_tier("joint attention")
    assert [a[:2] for a in joint] == [
        (round(1000 * e["started"]), round(1000 * e["time"])) for e in ends
    ]
    assert ZONE in joint[0][2] and len(eaf.get_annotation_data_for_tier("dwell")) == 4
    assert eaf.media_descriptors[0]["MEDIA_URL"] == match.as_uri()
    for episode in ends:
        for member in episode["members"]:
            *_, (_, end, text) = eaf.get_annotation_data_for_tier(f"person {member}")
            assert (end, text) == (
                pytest.approx(1000 * episode["time"], abs=101),
                f"joint attention {episode['id']}",
            )


def test_episodes_at_the_same_time_go_on_tiers_of_their_own(tmp_path):
    spans = [replace(START, phase="end", started=a, time=b) for a, b in ((1, 2), (0, 3), (3, 4))]
    eaf = pympi.Eaf(str(export(tmp_path / "a.eaf", [Step(None, spans)])))
    assert {tier: [a[0] for a in eaf.get_annotation_data_for_tier(tier)] for tier in eaf.tiers} == {
        "joint attention": [0, 3000],
        "joint attention 2": [1000],
    }


def test_the_report_needs_nothing_else(browser, folder, ends):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((folder / "a.html").as_uri())
    photograph(page, "report")
    assert page.inner_text("h1") == f"Joint attention in {NAME}" and ZONE in page.inner_text("dl")
    counts = [
        page.locator(x).count()
        for x in ("#timeline rect", "#paths polyline", "figure img", "script")
    ]
    assert counts == [len(ends)] * 3 + [0]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def recorded(path):
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            yield (
                channel.topic.rpartition("/")[2],
                schema,
                message.log_time,
                json.loads(message.data),
            )


def test_mcap_holds_every_message_and_pictures(folder):
    rows = list(recorded(folder / "a.mcap"))
    assert [m for topic, _, _, m in rows if topic == "frame"] == read_lines(folder / "f")
    assert sorted((m for *_, m in rows if "seq" in m), key=lambda m: m["seq"]) == read_lines(
        folder / "e"
    )
    assert all(time == round(1e9 * m["time"]) for _, _, time, m in rows if "time" in m)
    pictures = [(schema, m) for topic, schema, _, m in rows if topic == "image"]
    assert 45 <= len(pictures) < 55 and pictures[0][0].name == "foxglove.CompressedImage"
    assert base64.b64decode(pictures[0][1]["data"])[:2] == b"\xff\xd8"

    def known(value):
        if isinstance(value, dict):
            return {key: known(each) for key, each in value.items() if each is not None}
        return [*map(known, value)] if isinstance(value, list) else value

    for schema, message in {schema.data: m for _, schema, _, m in rows}.items():
        jsonschema.validate(known(message), json.loads(schema))


def test_mcap_has_the_point_in_space_at_its_capture_time(tmp_path):
    group = Group((0.5, 0.5), (1, 2), 1, None, "", 1, point_3d=(0.1, 0.2, 1.5))
    frame = replace(RESULT, groups=[group], captured_at=1799064000.5, camera_frame="eye")
    rows = {row[0]: row[3] for row in recorded(export(tmp_path / "a.mcap", [Step(frame, [])]))}
    assert rows["point"]["timestamp"] == {"sec": 1799064000, "nsec": 500_000_000}
    assert (rows["point"]["frame_id"], rows["point"]["pose"]["position"]["z"]) == ("eye", 1.5)


@pytest.mark.parametrize("name", [*(f"a{suffix}" for suffix in FORMATS), "a.mp4"])
def test_a_full_disk_is_named(clip, tmp_path, capsys, name):
    (tmp_path / name).symlink_to("/dev/full")
    assert call("run", clip, "--output" if name == "a.mp4" else "--export", tmp_path / name) == 1
    assert capsys.readouterr().err.splitlines()[-1].endswith(f"{name}: No space left on device")


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_export_of_nothing_is_still_a_file(tmp_path, suffix):
    assert export(tmp_path / f"a{suffix}", []).stat().st_size
