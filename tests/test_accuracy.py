"""Floors for the shipped weights at default settings, on the evaluation set."""

import math

import pytest

import jointgaze
from jointgaze.analysis import Analysis
from jointgaze.commands.evaluate import evaluate
from jointgaze.config import Options
from jointgaze_engines.labels import read_labels


def figures_for(path, **options):
    return evaluate(read_labels(path), path.parent, Analysis(Options(**options)))


def starts(path):
    return [e for result in jointgaze.stream(path) for e in result.events if e.phase == "start"]


def test_heads_and_groups(dev):
    figures = figures_for(dev / "groups.jsonl")
    assert figures["head_ap50"] >= 0.90
    assert figures["group_ap"] >= 0.48
    assert figures["presence_accuracy"] >= 0.73


def test_gaze(dev):
    assert figures_for(dev / "gazefollow.jsonl")["gaze_avg_l2"] <= 0.135


def test_the_ball(dev):
    figures = figures_for(dev / "clips/volleyball.jsonl", scene="sports")
    assert figures["ball_px"] <= 80
    assert figures["ball_within_30"] >= 0.8


def test_both_cooks_look_at_the_food(dev):
    episodes = starts(dev / "clips/kitchen.mp4")
    assert any(e.members == (1, 2) and math.dist(e.point, (0.54, 0.51)) < 0.1 for e in episodes)


@pytest.mark.parametrize("name", ["nobody_cars", "one_person", "three_men_talk"])
def test_no_episode_without_joint_attention(dev, name):
    assert starts(dev / f"clips/{name}.mp4") == []
