"""Files as they come: each must give the heads, points and times of a clean one."""

import subprocess
import threading

import av
import cv2
import numpy as np
import pytest

import jointgaze
from jointgaze.capture.frame import Frame
from jointgaze.capture.resolve import resolve_sources
from jointgaze.commands.demo import facing_pair, with_ball
from jointgaze.config import SourceConfig, StreamOptions
from media import call, write_video

COUNT = 8
X264 = "-c:v libx264 -preset veryfast -crf 14"
TONE = "-f lavfi -t 1 -i sine"
FIELDS = "-vf scale=1920:1080,fps=50,tinterlace=interleave_top,setfield=tff -flags +ildct+ilme"
VARIANTS = {
    "a.mov": "-c:v prores_ks -pix_fmt yuv422p10le",
    "a.mkv": f"{X264} -pix_fmt yuv420p10le",
    "hevc.mp4": "-c:v libx265 -preset ultrafast -x265-params log-level=none -pix_fmt yuv420p10le",
    "a.mxf": "-c:v mpeg2video -q:v 2 -bf 2 -pix_fmt yuv422p",
    "a.webm": "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -crf 15 -b:v 0",
    "b-frames.avi": X264,
    "mpeg4.avi": "-c:v mpeg4 -q:v 2 -bf 2",
    "full-range.avi": "-c:v mjpeg -q:v 2 -pix_fmt yuvj422p",
    "full-range.mp4": f"{X264} -vf scale=out_range=full -color_range pc",
    "709.mp4": f"{X264} -vf scale=out_color_matrix=bt709 -colorspace bt709",
    "late.ts": f"{X264} -output_ts_offset 9000",
    "late.mp4": f"{X264} -output_ts_offset 77",
    "1080i.ts": f"{X264} {FIELDS}",
    "1080i.mxf": f"-c:v mpeg2video -q:v 2 -pix_fmt yuv422p {FIELDS}",
    "anamorphic.mp4": f"{X264} -vf scale=720:576,setdar=16/9",
    "anamorphic.mkv": f"{X264} -vf scale=720:576,setdar=16/9",
    "odd.mkv": f"{X264} -vf scale=955:537,setsar=1 -pix_fmt yuv444p",
    "sound-first.mkv": f"{TONE} -map 1 -map 0 {X264}",
    "Finale 10:30 – Köln, 50%d.MP4": f"{X264} -f mp4",  # noqa: RUF001
}


@pytest.fixture(scope="module")
def ffmpeg(program):
    def run(*arguments):
        words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [f"file:{a}"])]
        subprocess.run([program("ffmpeg"), "-v", "error", "-y", *words], check=True)
        return arguments[-1]

    return run


@pytest.fixture(scope="module")
def images():
    pair = facing_pair()
    return [np.roll(with_ball(pair, 0.1 * step), 6 * step, axis=1) for step in range(COUNT)]


@pytest.fixture(scope="module")
def clean(tmp_path_factory, images):
    return write_video(tmp_path_factory.mktemp("clean") / "clean.mp4", images)


@pytest.fixture(scope="module")
def check(built_analyzer, clean, images):
    def analysed(path):
        built_analyzer.finish()
        return [built_analyzer.process(frame.image, frame.time) for frame in frames(path)]

    truth = analysed(clean)

    def compare(path, times=tuple(step / 25 for step in range(COUNT))):
        found = analysed(path)
        assert [result.time for result in found] == pytest.approx(times, abs=1e-3)
        for ours, right, image in zip(found, truth, images, strict=True):
            assert ours.width / ours.height == pytest.approx(16 / 9, abs=0.01)
            small = (
                cv2.resize(x, (96, 54), interpolation=cv2.INTER_AREA) for x in (ours.image, image)
            )
            assert cv2.absdiff(*small).mean() < 4  # rounding; a wrong range or matrix gives more
            heads = (sorted(person.head for person in x.people) for x in (ours, right))
            np.testing.assert_allclose(*heads, atol=0.015)
            assert ours.peak == pytest.approx(right.peak, abs=0.02)

    return compare


def captured(path, **options):
    (source,) = resolve_sources([SourceConfig(url=str(path))], StreamOptions(**options))
    return list(source.capture(threading.Event()))


def frames(path, **options):
    return [item for item in captured(path, **options) if isinstance(item, Frame)]


@pytest.mark.parametrize("name", VARIANTS)
def test_containers_codecs_and_pixel_formats(ffmpeg, clean, check, tmp_path, name):
    check(
        ffmpeg(
            "-i",
            clean,
            f"{VARIANTS[name]} -fps_mode passthrough" if "1080i" not in name else VARIANTS[name],
            tmp_path / name,
        )
    )


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation(images, check, tmp_path, degrees):
    stored = [np.rot90(image, -degrees // 90) for image in images]
    check(write_video(tmp_path / "a.mov", stored, rotation=degrees))


def test_portrait(analyzer, images, tmp_path):
    tall = cv2.copyMakeBorder(images[0], 500, 500, 0, 0, cv2.BORDER_CONSTANT, value=(60, 120, 60))
    (frame, *_), expected = (
        frames(write_video(tmp_path / "a.mp4", [tall] * 2)),
        analyzer.process(images[0]),
    )
    heads = np.array(sorted(person.head for person in analyzer.process(frame.image).people))
    heads[:, 1::2] = (heads[:, 1::2] * 1540 - 500) / 540
    np.testing.assert_allclose(heads, sorted(person.head for person in expected.people), atol=0.03)


def test_uneven_and_ntsc_rates(ffmpeg, images, clean, check, tmp_path):
    times = [0, 0.04, 0.06, 0.13, 0.16, 0.2, 0.27, 0.28]
    check(write_video(tmp_path / "a.mkv", images, times=times), times)
    ntsc = ffmpeg("-r 30000/1001 -i", clean, X264, tmp_path / "a.mp4")
    check(ntsc, [step * 1001 / 30000 for step in range(COUNT)])


def test_a_change_of_clock_and_of_resolution(ffmpeg, clean, check, tmp_path):
    halves = (
        "-vf trim=end_frame=4 -output_ts_offset 500",
        "-vf trim=start_frame=4,scale=720:576,setdar=16/9",
    )
    parts = [ffmpeg("-i", clean, X264, half, tmp_path / "part.ts").read_bytes() for half in halves]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    check(tmp_path / "a.ts")


def test_cover_art(ffmpeg, clean, check, tmp_path):
    cv2.imwrite(tmp_path / "cover.jpg", np.zeros((2000, 2000, 3), np.uint8))
    first = "-map 0 -map 1 -c copy -disposition:v:0 attached_pic"
    check(ffmpeg("-i", tmp_path / "cover.jpg", "-i", clean, first, tmp_path / "a.mp4"))


def test_interlacing_leaves_no_comb(ffmpeg, tmp_path):
    bar = [np.roll(np.repeat(np.uint8([0, 255]), 96), 16 * step) for step in range(8)]
    fields = write_video(tmp_path / "a.mp4", [np.tile(row[:, None], (64, 1, 3)) for row in bar], 50)
    woven = "-vf tinterlace=interleave_top,setfield=tff -flags +ildct+ilme"
    image = frames(ffmpeg("-i", fields, X264, woven, tmp_path / "a.ts"))[0].image
    assert cv2.absdiff(image[1:], image[:-1]).max() < 30


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1\nFRAME\n")
    with pytest.raises(jointgaze.JointgazeError, match="the limit is 120 megapixels"):
        frames(tmp_path / "a.y4m")


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Noise, so that damage shows, beside a binary frame number."""
    rng, images = np.random.default_rng(0), []
    for number in range(150):
        image = rng.integers(100, 156, (96, 128, 3), np.uint8)
        image[:32] = np.repeat(np.unpackbits(np.uint8([number])) * 255, 16)[:, None]
        images.append(image)
    return write_video(tmp_path_factory.mktemp("counting") / "a.mp4", images)


def described(found):
    return [(f.index, f.time, int(np.packbits(f.image[16, 8::16, 0] > 127)[0])) for f in found]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", f"{X264} -g 12"),
        ("open.mkv", f"{X264} -g 12 -x264-params open-gop=1:b-adapt=0"),
        ("a.ts", "-c:v mpeg2video -q:v 3 -g 12 -bf 2"),
        ("a.mxf", "-c:v mpeg2video -q:v 3 -g 12 -bf 2"),
        ("a.avi", f"{X264} -g 12"),
        ("a.h264", f"{X264} -g 12"),
    ],
)
def test_start_and_end_are_frame_exact(ffmpeg, counting, tmp_path, name, codec):
    path = ffmpeg("-i", counting, codec, tmp_path / name)
    whole = described(frames(path))
    assert whole == [(i, pytest.approx(i / 25, abs=1e-3), i) for i in range(150)]
    for first in (1, 11, 12, 13, 23, 59, 60, 149):
        assert (
            described(frames(path, start=first / 25, end=(first + 14) / 25))
            == whole[first : first + 14]
        )
    assert described(frames(path, start="0:01.01", end=1.09)) == whole[26:28]


def test_start_counts_through_a_jump_and_an_edit_list(ffmpeg, counting, tmp_path):
    part = ffmpeg("-i", counting, f"{X264} -g 12", tmp_path / "part.ts")
    (tmp_path / "twice.ts").write_bytes(2 * part.read_bytes())
    assert described(frames(tmp_path / "twice.ts", start=8, end=8.04)) == [(200, 8, 50)]
    whole = ffmpeg("-i", counting, f"{X264} -g 12", tmp_path / "whole.mp4")
    trimmed = ffmpeg("-ss 0.2 -i", whole, "-c copy", tmp_path / "trimmed.mp4")
    assert described(frames(trimmed, end=0.04) + frames(trimmed, start=2, end=2.04)) == [
        (0, 0, 5),
        (50, 2, 55),
    ]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", X264),
        ("a.ts", X264),
        ("a.mkv", X264),
        ("a.mxf", "-c:v mpeg2video -q:v 3"),
        ("a.avi", "-c:v mpeg4 -q:v 3"),
    ],
)
@pytest.mark.parametrize("fill", ["zeros", "noise"])
def test_a_damaged_stretch_is_skipped_and_reported(
    ffmpeg, counting, tmp_path, caplog, name, codec, fill
):
    path = ffmpeg("-i", counting, codec, "-g 12", tmp_path / name)
    data = bytearray(path.read_bytes())
    at, length = len(data) * 2 // 5, len(data) // 10
    data[at : at + length] = (
        bytes(length) if fill == "zeros" else np.random.default_rng(0).bytes(length)
    )
    path.write_bytes(data)
    items = captured(path)
    found = described(item for item in items if isinstance(item, Frame))
    assert 100 < len(found) < 145 and found[-1][2] == 149
    assert [time for _, time, _ in found] == pytest.approx(
        [number / 25 for *_, number in found], abs=1e-3
    )
    (reason,) = [
        x.reason for x in items if not isinstance(x, Frame) and x.reason not in (None, "finished")
    ]
    assert reason.startswith("damaged from 2.") and reason in caplog.text


def beeps(path):
    """The times at which the picture is white, and those at which a tone begins."""
    with av.open(str(path)) as container:
        flashes = [
            f.time for f in container.decode(video=0) if f.to_ndarray(format="gray").mean() > 200
        ]
    with av.open(str(path)) as container:
        assert container.streams.audio[0].codec_context.name == "aac"
        loud = [
            f.time + np.flatnonzero(abs(f.to_ndarray()[0]) > 0.1) / f.rate
            for f in container.decode(audio=0)
        ]
    times = np.concatenate(loud)
    return flashes, times[np.diff(times, prepend=-1) > 0.2].tolist()


@pytest.fixture(scope="module")
def clapper(ffmpeg, tmp_path_factory):
    """A flash and a tone at 0.4 s, 1.4 s and 2.4 s."""
    picture = "-f lavfi -i color=gray:64x48:25:3,geq=if(eq(mod(N\\,25)\\,10)\\,235\\,60):128:128"
    tone = "-f lavfi -i aevalsrc=0.6*sin(6000*t)*between(mod(t\\,1)\\,0.4\\,0.5):d=3:s=44100"
    return ffmpeg(
        picture, tone, "-c:v ffv1 -c:a pcm_s16le", tmp_path_factory.mktemp("clap") / "a.mkv"
    )


@pytest.mark.parametrize(
    ("name", "codecs", "flags", "expected"),
    [
        ("a.mp4", f"{X264} -c:a aac", [], [0.4, 1.4, 2.4]),
        ("a.mxf", "-c:v mpeg2video -ar 48000", ["--start", 1, "--end", 2.2], [0.4]),
        ("a.webm", "-c:v libvpx -c:a libopus -af atrim=0.3", [], [0.4, 1.4, 2.4]),
        ("a.ts", f"{X264} -c:a ac3 -ac 6 -output_ts_offset 900", ["--start", 0.2], [0.2, 1.2, 2.2]),
    ],
)
def test_the_sound_stays_in_step(
    built_analyzer, ffmpeg, clapper, tmp_path, name, codecs, flags, expected
):
    source = ffmpeg("-i", clapper, codecs, tmp_path / name)
    assert call("run", source, "--output", tmp_path / "out.mp4", *flags) == 0
    flashes, tones = beeps(tmp_path / "out.mp4")
    assert flashes == pytest.approx(expected, abs=2e-3) and tones == pytest.approx(
        expected, abs=0.015
    )


def test_the_sound_stays_in_step_through_jumps_and_changes_of_layout(
    built_analyzer, ffmpeg, clapper, tmp_path
):
    parts = [
        ffmpeg(
            "-i",
            clapper,
            f"{X264} -c:a ac3 -ac {channels} -output_ts_offset {offset}",
            tmp_path / "p.ts",
        ).read_bytes()
        for channels, offset in ((2, 900), (6, 20), (2, 4000))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert call("run", tmp_path / "a.ts", "--output", tmp_path / "out.mp4") == 0
    flashes, tones = beeps(tmp_path / "out.mp4")
    assert flashes == pytest.approx([0.4 + second for second in range(9)], abs=2e-3)
    assert tones == pytest.approx(flashes, abs=0.03)


def test_the_video_plays_in_a_browser(built_analyzer, browser, clapper, tmp_path):
    assert call("run", clapper, "--output", tmp_path / "out.mp4") == 0
    (tmp_path / "page.html").write_text("<video src=out.mp4 muted autoplay></video>")
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())
    page.wait_for_function(
        "(v = document.querySelector('video')).currentTime > 0.2 && v.webkitAudioDecodedByteCount"
    )
    assert page.evaluate("[v.videoWidth, v.duration]") == pytest.approx([64, 3], abs=0.05)
