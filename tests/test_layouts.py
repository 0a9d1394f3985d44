"""Public data sets, built small in their published layouts."""

import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from PIL import Image

from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import GroupLabel, Label, PersonLabel
from jointgaze_engines.layouts import read_dataset

Build = Callable[[Path], Path]

LEFT, LEFT_HEAD = "30 20 70 60", (0.165, 0.2, 0.335, 0.6)  # in pictures of 200x100
RIGHT, RIGHT_HEAD = "180 -10 200 30", (0.865, 0.0, 1.0, 0.3)
GAZE_TEST = "test_annotations_release.txt"
GAZE_TRAIN = "train_annotations_release.txt"
GROUPS = "annotations/test/10.txt"
BALLS = "volleyball_ball_annotation/4/100.txt"


def write(path: Path, *lines: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def picture(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100)).save(path)


def person(**fields: object) -> PersonLabel:
    return PersonLabel.model_validate(fields)


def gaze_row(image: str, gaze: str, head: str, flag: str = "") -> str:
    return ",".join(f"{image} 1 0.1 0.1 0.5 0.9 0.2 0.3 {gaze} {head} {flag} coco a.jpg".split())


def gazefollow(root: Path) -> Path:
    for name in ("test2/0/1.jpg", "test2/0/2.jpg", "train/0/1.jpg"):
        picture(root / name)
    write(
        root / GAZE_TEST,
        gaze_row("test2/0/1.jpg", "0.5 0.25", LEFT),
        gaze_row("test2/0/2.jpg", "0.1 0.2", "70 60 30 20"),
        gaze_row("test2/0/1.jpg", "0.3 0.4", RIGHT),
        gaze_row("test2/0/1.jpg", "0.7 0.75", LEFT),
    )
    write(
        root / GAZE_TRAIN,
        gaze_row("train/0/1.jpg", "0.5 0.25", LEFT, "1"),
        gaze_row("train/0/1.jpg", "0.3 0.4", RIGHT, "0"),
        gaze_row("train/0/1.jpg", "0.3 0.4", "5 5 5 5", "1"),
        gaze_row("train/0/unusable.jpg", "0.3 0.4", LEFT, "-1"),
    )
    return root


def videocoatt(root: Path) -> Path:
    for part, video, frames in (
        ("test", 10, (1, 2, 3, 7)),
        ("train", 2, [1]),
        ("validate", 3, [1]),
    ):
        write(root / f"annotations/{part}/{video}.txt")
        for frame in frames:
            picture(root / f"images/{part}/{video}/{frame:05}_{video}.jpg")
    write(
        root / GROUPS,
        f"1 0 90 40 110 60 {LEFT} {RIGHT}",
        f"1 2 90 40 110 60 {LEFT}",
        f"2 2 0 0 100 20 {RIGHT} {LEFT}",
        f"3 7 0 0 100 20 {RIGHT} {LEFT}",  # one past the end
    )
    return root


def volleyball(root: Path) -> Path:
    for video, keys in ((4, (1000, 100)), (1, [50]), (0, [60])):
        rows = (f"{key}.jpg r_spike 1 2 3 4 waiting" for key in keys)
        write(root / f"videos/{video}/annotations.txt", *rows)
        for key in keys:
            balls = "50 25", "0 0", "100 75", "120 -8", *["0 0"] * 37
            write(root / f"volleyball_ball_annotation/{video}/{key}.txt", *balls)
            for frame in range(key - 20, key + 21):
                picture(root / f"videos/{video}/{key}/{frame}.jpg")
    return root


SETS = [gazefollow, videocoatt, volleyball]


def test_json_lines_are_read_whatever_the_split(tmp_path: Path) -> None:
    write(tmp_path / "labels.jsonl", '{"image": "a.jpg", "width": 4, "height": 3}')
    expected = [Label(image="a.jpg", width=4, height=3)], tmp_path
    assert read_dataset(tmp_path / "labels.jsonl", "train") == expected
    assert read_dataset(tmp_path / "labels.jsonl", "test") == expected


def test_gazefollow_merges_the_labellers_of_a_head(tmp_path: Path) -> None:
    first = [
        person(head=LEFT_HEAD, state="inside", points=[(0.5, 0.25), (0.7, 0.75)]),
        person(head=RIGHT_HEAD, state="inside", points=[(0.3, 0.4)]),
    ]
    second = [person(head=LEFT_HEAD, state="inside", points=[(0.1, 0.2)])]
    labels = [
        Label(image="test2/0/1.jpg", width=200, height=100, people=first),
        Label(image="test2/0/2.jpg", width=200, height=100, people=second),
    ]
    assert read_dataset(gazefollow(tmp_path), "test") == (labels, tmp_path)
    assert read_dataset(tmp_path / GAZE_TEST, "train") == (labels, tmp_path)


def test_gazefollow_reads_the_flag_and_skips_what_is_unusable(tmp_path: Path) -> None:
    (label,), _ = read_dataset(gazefollow(tmp_path), "train")
    assert label.people == [
        person(head=LEFT_HEAD, state="inside", points=[(0.5, 0.25)]),
        person(head=RIGHT_HEAD, state="outside"),
    ]


def test_the_original_gazefollow_is_refused(tmp_path: Path) -> None:
    write(tmp_path / "test_annotations.txt", gaze_row("test/0/1.jpg", "0.5 0.5", ""))
    with pytest.raises(EngineError, match="no head boxes; use the extended release"):
        read_dataset(tmp_path, "test")


@pytest.mark.parametrize("images", ["images", "images_nk"])
def test_videocoatt_gives_every_frame_its_groups(tmp_path: Path, images: str) -> None:
    (videocoatt(tmp_path) / "images").rename(tmp_path / images)
    labels, folder = read_dataset(tmp_path, "test")
    assert folder == tmp_path / images
    assert labels[0] == Label(
        image="test/10/00001_10.jpg",
        clip="test/10/1",
        width=200,
        height=100,
        people=[
            person(head=head, state="inside", point=(0.5, 0.5)) for head in (LEFT_HEAD, RIGHT_HEAD)
        ],
        groups=[GroupLabel(point=(0.5, 0.5), members=[0, 1])],
    )
    two = [GroupLabel(point=(0.5, 0.5), members=[0]), GroupLabel(point=(0.25, 0.1), members=[0, 1])]
    assert [(label.clip, label.index, label.groups, len(label.people)) for label in labels[1:]] == [
        ("test/10/1", 1, [], 0),
        ("test/10/1", 2, two, 2),
        ("test/10/7", 0, [], 0),
    ]


def test_volleyball_gives_every_frame_in_order(tmp_path: Path) -> None:
    labels, folder = read_dataset(volleyball(tmp_path), "test")
    assert folder == tmp_path / "videos"
    assert [(label.image, label.clip, label.index) for label in labels] == [
        (f"4/{key}/{key - 20 + index}.jpg", f"4/{key}", index)
        for key in (100, 1000)
        for index in range(41)
    ]
    assert [label.ball for label in labels[:4]] == [(0.25, 0.25), None, (0.5, 0.75), None]
    assert labels[0].earlier is labels[1].earlier is labels[41].earlier is None
    assert labels[2] == Label(
        image="4/100/82.jpg",
        clip="4/100",
        index=2,
        width=200,
        height=100,
        scene="sports",
        ball=(0.5, 0.75),
        earlier=("4/100/81.jpg", "4/100/80.jpg"),
    )


@pytest.mark.parametrize(
    ("build", "clips"),
    [(videocoatt, {"train/2/1", "validate/3/1"}), (volleyball, {"0/60", "1/50"})],
)
def test_training_takes_the_validation_videos(tmp_path: Path, build: Build, clips: set) -> None:
    labels, _ = read_dataset(build(tmp_path), "train")
    assert {label.clip for label in labels} == clips


@pytest.mark.parametrize("build", SETS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_how_a_set_was_saved_does_not_matter(tmp_path: Path, build: Build, encoding: str) -> None:
    expected, _ = read_dataset(build(tmp_path / "plain"), "test")
    root = build(tmp_path / "saved [1]" / "unpacked")
    for path in list(root.rglob("*.txt")):
        path.write_text(path.read_text() + "\n \n", encoding=encoding, newline="\r\n")
    for path in list(root.rglob("*.*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5")
    shutil.copytree(root, root.with_name("__MACOSX"), copy_function=lambda _, to: write(Path(to)))
    labels, folder = read_dataset(root.parent, "test")
    assert labels == expected
    assert all((folder / label.file).stat().st_size for label in labels)


@pytest.mark.parametrize("build", [videocoatt, volleyball])
def test_each_archive_may_have_a_folder_of_its_own(tmp_path: Path, build: Build) -> None:
    expected, _ = read_dataset(build(tmp_path / "plain"), "test")
    for part in (tmp_path / "plain").iterdir():
        shutil.copytree(part, tmp_path / "nested" / part.name / part.name)
    assert read_dataset(tmp_path / "nested", "test")[0] == expected


@pytest.mark.parametrize(
    ("build", "name", "line", "message"),
    [
        (gazefollow, GAZE_TEST, "test2/0/1.jpg,1", "15 or more columns, got 2"),
        (gazefollow, GAZE_TEST, gaze_row("test2/0/1.jpg", "nan 0", LEFT), "expected numbers"),
        (gazefollow, GAZE_TEST, gaze_row("test2/0/1.jpg", "90 40", LEFT), "in 0..1"),
        (gazefollow, GAZE_TEST, gaze_row("gone.jpg", "0 0", LEFT), "gone.jpg does not exist"),
        (gazefollow, GAZE_TEST, gaze_row(GAZE_TRAIN, "0 0", LEFT), "as a picture"),
        (gazefollow, GAZE_TRAIN, gaze_row("train/0/1.jpg", "0 0", LEFT, "7"), "in/out flag"),
        (videocoatt, GROUPS, f"1 0 {LEFT} 5", "got 7 numbers"),
        (videocoatt, GROUPS, f"1 first {LEFT}", "expected numbers"),
        (videocoatt, GROUPS, f"1 4 {LEFT} {LEFT}", "00005_10.jpg does not exist"),
        (videocoatt, GROUPS, f"1 0 900 0 950 9 {LEFT}", "outside the 200x100 picture"),
        (volleyball, BALLS, "12", "x and y, got 1"),
        (volleyball, BALLS, "", "x and y, got 0"),
        (volleyball, BALLS, "12 inf", "expected numbers"),
        (volleyball, "videos/4/annotations.txt", "r_spike", "expected <frame>.jpg"),
        (volleyball, "videos/4/annotations.txt", "7.jpg r_spike", "7 does not exist"),
    ],
)
def test_a_bad_line_is_named(
    tmp_path: Path, build: Build, name: str, line: str, message: str
) -> None:
    path = build(tmp_path) / name
    first, *rest = path.read_text().splitlines()
    write(path, first, line, *rest)
    with pytest.raises(EngineError, match=f"{name}, line 2: .*{message}"):
        read_dataset(tmp_path, "train" if name == GAZE_TRAIN else "test")


@pytest.mark.parametrize(
    ("build", "name", "message"),
    [
        (gazefollow, GAZE_TEST, f"has no {GAZE_TEST}"),
        (videocoatt, "images", "has no images/"),
        (videocoatt, "images/test/10", "cannot read .*test/10"),
        (videocoatt, GROUPS, f"cannot read .*{GROUPS}"),
        (volleyball, "videos/4/100/90.jpg", f"{BALLS}, line 11: .*90.jpg does not exist"),
        (volleyball, "videos/4", "no labels for the test split"),
        (volleyball, BALLS, f"cannot read .*{BALLS}"),
        (volleyball, "volleyball_ball_annotation", "a separate download"),
    ],
)
def test_a_missing_part_is_named(tmp_path: Path, build: Build, name: str, message: str) -> None:
    (build(tmp_path / "set") / name).rename(tmp_path / "removed")
    with pytest.raises(EngineError, match=message):
        read_dataset(tmp_path / "set", "test")


@pytest.mark.parametrize("name", [".", "set.zip", "set.tar.gz", "absent"])
def test_anything_else_is_told_what_was_expected(tmp_path: Path, name: str) -> None:
    write(tmp_path / "set.zip")
    write(tmp_path / "set.tar.gz")
    with pytest.raises(EngineError, match=r"JSON lines.*GazeFollow.*VideoCoAtt.*Volleyball"):
        read_dataset(tmp_path / name, "test")


def test_a_folder_of_several_sets_is_refused(tmp_path: Path) -> None:
    gazefollow(tmp_path / "a")
    videocoatt(tmp_path / "b")
    with pytest.raises(EngineError, match="holds GazeFollow and VideoCoAtt"):
        read_dataset(tmp_path, "test")
