"""Studies in real processes: on several devices and hosts, and killed in mid-run."""

import contextlib
import json
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import study_job
from catalogue import slow
from study_job import REPLICATES, study

import jaxcondu as cu

pytestmark = pytest.mark.usefixtures("quick_compiler")


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*options):
            command = [sys.executable, study_job.__file__, tmp_path, *options]
            job = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            )
            stack.callback(job.kill)
            return job

        yield start


def on_two_hosts(start, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [start("--host", address, str(number), *options) for number in range(2)]


def finish(job):
    output, errors = job.communicate(timeout=200)
    assert job.returncode == 0, errors
    return json.loads(output.splitlines()[-1]), errors


def wait_until_stalled(job):
    assert "stalled\n" in job.stdout, job.stderr.read()


def assert_undisturbed(results):
    expected = study().run(progress=False)
    np.testing.assert_array_equal(results.losses["replicate"], expected.losses["replicate"])
    np.testing.assert_allclose(results.losses["loss"], expected.losses["loss"], rtol=1e-5)


def assert_resumes(directory, saved):
    assert cu.load(directory).table["replicates"].tolist() == [saved] * 2
    assert_undisturbed(study().run(directory, progress=False))
    # A replicate that was done twice would be stored twice.
    assert sum(len(np.load(path)["replicate"]) for path in directory.rglob("*.npz")) == 2 * REPLICATES


@pytest.mark.parametrize("devices", [slow(2), 3])
def test_several_devices(start, tmp_path, devices):
    assert f"{devices} × cpu" in finish(start("--devices", str(devices)))[1]
    assert_undisturbed(cu.load(tmp_path))


@pytest.mark.parametrize(
    ("number", "saving"), [(signal.SIGKILL, "0"), (signal.SIGTERM, "999"), slow(signal.SIGINT, "999")], ids=str
)
def test_a_signal_loses_nothing(start, tmp_path, number, saving):
    job = start("--stall", "--saving", saving)
    wait_until_stalled(job)
    job.send_signal(number)
    assert job.wait(timeout=30) != 0
    assert_resumes(tmp_path, saved=60)


@pytest.mark.exhaustive
def test_two_hosts_of_which_one_is_killed(start, tmp_path):
    first, second = on_two_hosts(start, "--stall")
    wait_until_stalled(first)
    second.kill()
    first.kill()  # as a scheduler does when one task of a job dies
    assert cu.load(tmp_path).table["replicates"].tolist() == [120] * 2
    (risks, errors), (same, _) = map(finish, on_two_hosts(start))
    assert risks == same == cu.load(tmp_path).table["risk"].tolist()
    assert "in 2 processes" in errors
    assert_resumes(tmp_path, saved=REPLICATES)


@pytest.mark.exhaustive
def test_two_runs_at_once(start, tmp_path):
    for job in [start(), start()]:
        finish(job)
    assert_undisturbed(cu.load(tmp_path))
