import os
import subprocess
import sys
from uuid import uuid4

import pytest

from abtest.environments.process import GuardedProcess
from tests.support.processes import marked, wait_for

STUBBORN = "trap '' TERM; setsid sleep 600 & (setsid sleep 600 &) ; echo up; sleep 600"


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def test_stop_ends_even_processes_that_detached(scratch):
    mark = uuid4().hex
    process = GuardedProcess(["sh", "-c", STUBBORN], os.environ | {"MARK": mark}, scratch)
    assert wait_for(process.new_output) == "up\n"
    assert len(marked("MARK", mark)) >= 4
    process.stop()
    wait_for(lambda: not marked("MARK", mark), seconds=1)
    assert not scratch.exists()


def test_the_tree_ends_when_its_owner_is_killed(scratch):
    mark = uuid4().hex
    program = (
        "import os, pathlib, sys, time; from abtest.environments.process import GuardedProcess;"
        "GuardedProcess(['sh', '-c', sys.argv[1]], os.environ, pathlib.Path(sys.argv[2])); time.sleep(600)"
    )
    owner = subprocess.Popen([sys.executable, "-c", program, STUBBORN, scratch], env=os.environ | {"MARK": mark})
    wait_for(lambda: len(marked("MARK", mark)) >= 6)
    owner.kill()
    owner.wait()
    wait_for(lambda: not marked("MARK", mark), seconds=10)


@pytest.mark.parametrize(("ending", "how"), [("exit 7", "exit status 7"), ("kill -9 $$", "killed by signal 9")])
def test_says_how_the_process_ended_and_keeps_its_last_words(scratch, ending, how):
    process = GuardedProcess(["sh", "-c", f"printf bye; {ending}"], os.environ, scratch)
    assert wait_for(process.exit) == how
    assert process.stop() == "bye"
