"""The replay that times the host's share of an operation."""

import re

import numpy as np
import pytest

from tools import host_time

TINY = ["--rows", "100", "--trees", "2", "--repeats", "2"]


@pytest.mark.parametrize("name", ["fit", "reload", "smote"])
def test_a_replay_follows_its_recording_and_reports_the_costs(name, capsys):
    host_time.main([name, *TINY])
    assert re.fullmatch(
        rf"{name}: [\d.]+ ms, \d+ launches, .* bytes down\n", capsys.readouterr().out
    )


def test_a_fit_can_be_timed_until_its_first_wait(capsys):
    host_time.main(["fit", *TINY, "--until-first-wait", "--profile"])
    printed = capsys.readouterr().out
    assert "code_table" in printed
    assert "grow_trees" not in printed


def test_a_replay_that_leaves_its_recording_fails():
    idle = host_time.IdleRuntime()
    idle.downloads = iter([np.int32([7]), np.int32([7])])
    assert idle.download(idle.zeros(1, np.int32)).tolist() == [7]
    with pytest.raises(RuntimeError, match="left the recording"):
        idle.download(idle.zeros(2, np.int32))
