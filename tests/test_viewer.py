"""The viewer, in Chromium, on a real run."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from cameras import free_port
from jointgaze.config import Config, read_config
from media import start
from serving import get, viewer_url

NAME, ZONE = '<b>hall</b> & "co"', "<img src=x onerror=alert(1)>"
MIDDLE = [[0.35, 0.2], [0.65, 0.2], [0.65, 0.8], [0.35, 0.8]]
TOKEN = "open sesame"
expect.set_options(timeout=30_000)


@pytest.fixture
def running(clip, tmp_path):
    zones = [{"name": ZONE, "polygon": MIDDLE, "dwell_seconds": 0.3}]
    sources = [
        {"url": str(clip), "name": NAME, "zones": zones},
        {"url": "ingest://", "name": "yard"},
    ]
    config = {
        "sources": sources,
        "serve": free_port(),
        "token": TOKEN,
        "realtime": True,
        "loop": True,
    }
    config |= {"database": str(tmp_path / "a.db"), "snapshot_days": 1}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))

    @contextmanager
    def run():
        with start("run", "--config", tmp_path / "c.yaml", stdout=subprocess.DEVNULL) as process:
            yield viewer_url(process)
            process.terminate()

    return run


def opened(browser, url, **options):
    page, complaints = browser.new_page(**options), []
    page.on("pageerror", complaints.append)
    page.on(
        "request", lambda r: r.url.startswith((url, "data:", "blob:")) or complaints.append(r.url)
    )
    page.goto(f"{url}?token={TOKEN}")
    return page, complaints


def photograph(page, name):
    if folder := os.environ.get("JOINTGAZE_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_it_shows_the_run_as_text_and_reconnects(browser, running):
    with running() as url:
        page, complaints = opened(browser, url, viewport={"width": 1400, "height": 800})
        hall, yard = (page.locator("figure").nth(number) for number in (0, 1))
        expect(hall.locator("figcaption b")).to_have_text(NAME)
        expect(hall.locator(".health")).to_contain_text("ms delay")
        expect(hall.locator(".groups")).to_contain_text(f"in {ZONE}")
        expect(hall.locator(".totals")).to_contain_text(re.compile(rf"{re.escape(ZONE)} 00:(?!00)"))
        expect(hall.locator(".timeline i").first).to_be_attached()
        expect(yard.locator(".health")).to_contain_text("offline")
        expect(page.locator("#episodes li img").first).to_have_js_property("naturalWidth", 480)
        assert page.locator("figure img").count() == 0
        assert 'dwell_seconds_total{source="<b>' in get(f"{url}metrics?token=open+sesame")[1]
        photograph(page, "desktop")

        with page.expect_websocket(lambda socket: "hide=heat" in socket.url):
            page.get_by_label("Heatmap").uncheck()
        page.get_by_label("Dwell map").check()
        expect(hall.locator(".dwell")).to_be_visible()
        photograph(page, "dwell")
    expect(page.get_by_role("status")).to_contain_text("retrying")
    before = page.locator("#episodes li").count()
    with running():
        expect(page.get_by_role("status")).to_have_text("live")
        expect(page.locator("#episodes li").nth(before + 1)).to_be_attached()
        expect(hall.locator(".health")).to_contain_text("frames/s")
    assert not complaints


def test_on_a_phone_zones_are_drawn_by_touch_or_keyboard_and_read_back(browser, running, tmp_path):
    with running() as url:
        page, complaints = opened(
            browser, url, viewport={"width": 360, "height": 740}, has_touch=True
        )
        hall = page.locator("figure").first
        expect(hall.locator(".health")).to_contain_text("frames/s")
        hall.get_by_role("button", name="Draw zones").focus()
        for key in [
            "Enter",
            "Enter",
            *["ArrowRight"] * 10,
            "Enter",
            "Enter",
            "Backspace",
            *["ArrowDown"] * 10,
            "Enter",
            "Tab",
            "Tab",
        ]:
            page.keyboard.press(key)
        page.keyboard.type('no: "é" #1')
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        box = hall.locator(".shapes").bounding_box()
        for x, y in ((0.1, 0.1), (0.3, 0.1), (0.1, 0.4)):
            hall.locator(".shapes").tap(position={"x": x * box["width"], "y": y * box["height"]})
        hall.get_by_role("button", name="Ignore region").tap()
        page.context.grant_permissions(["clipboard-read"])
        hall.get_by_role("button", name="Copy YAML").tap()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360 and not complaints
        photograph(page, "phone")
    (tmp_path / "pasted.yaml").write_text(f"sources:\n  - url: 0\n{copied}")
    (source,) = Config.parse(read_config(tmp_path / "pasted.yaml")).sources
    assert [(zone.name, zone.dwell_seconds) for zone in source.zones] == [
        (ZONE, 0.3),
        ('no: "é" #1', None),
    ]
    assert source.zones[1].polygon == [(0.5, 0.5), (0.7, 0.5), (0.7, 0.7)]
    assert source.ignore[0][2] == pytest.approx((0.1, 0.4), abs=0.01)
