"""The cases that the onnx package ships, at its own tolerances, which are `infer test`'s."""

import os
import re
from pathlib import Path

import onnx
import pytest

from cli.support import infer

DATA = Path(
    os.environ.get("REPRISE_ONNX_TEST_DATA", Path(onnx.__file__).parent / "backend/test/data")
)


def read_refusals():
    """What each refused case's message must say."""
    refusals = {}
    for line in Path(__file__).with_name("refused_cases.txt").read_text().splitlines():
        if line.startswith("["):
            reason = line[1:-1]
        elif line and not line.startswith("#"):
            refusals[line] = reason
    return refusals


REFUSALS = read_refusals()
# Their files expect 1.9e-7, the rounding noise of a float32 FFT, where the exact result is 0.
NOISY = ["node/test_dft_inverse", "node/test_dft_inverse_opset19"]
# Their files hold one draw from NumPy's global generator. test_random.py checks the distribution.
RANDOM = [
    f"node/test_bernoulli{kind}{form}"
    for kind in ("", "_double", "_seed")
    for form in ("", "_expanded")
]


@pytest.mark.parametrize("suite", ["node", "pytorch-converted", "pytorch-operator", "simple"])
def test_each_case_passes_or_is_refused(suite, device, kernel_cache):
    cases = sorted(set((DATA / suite).iterdir()) - {DATA / case for case in NOISY + RANDOM})
    assert cases
    verdicts = {}
    for first in range(0, len(cases), 200):
        flags = ["--device", device, "--cache-dir", kernel_cache]
        done = infer("test", *flags, *cases[first : first + 200], status=None)
        assert done.returncode in (0, 1), done.stdout[-500:] + done.stderr
        for verdict, case, message in re.findall(r"^(PASS|FAIL) (.+?): (.*)$", done.stdout, re.M):
            verdicts[f"{suite}/{Path(case).name}"] = None if verdict == "PASS" else message
    assert len(verdicts) == len(cases)

    problems = []
    for case, message in verdicts.items():
        reason = REFUSALS.get(case)
        if message is None and reason is not None:
            problems.append(f"{case} passes; take it off refused_cases.txt")
        elif message is not None and (reason is None or reason not in message):
            problems.append(f"{case}: {message}")
    assert not problems, "\n".join(problems)


def test_cases_whose_expected_values_are_noisy(device, kernel_cache):
    flags = ["--device", device, "--cache-dir", kernel_cache, "--atol", "3e-7"]
    infer("test", *flags, *(DATA / case for case in NOISY))


def test_cases_whose_expected_values_are_random_have_the_right_type(device, kernel_cache):
    flags = ["--device", device, "--cache-dir", kernel_cache, "--atol", "1"]
    infer("test", *flags, *(DATA / case for case in RANDOM))


def test_the_list_holds_only_refusals_of_real_cases():
    for case, reason in REFUSALS.items():
        assert (DATA / case).is_dir()
        assert re.search("not supported|not implemented", reason)
