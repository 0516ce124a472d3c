"""Checks a voice by its loudness and spectrum, where its samples hang on rounding errors.

    PYTHONPATH=models python3 -m checks.speech [--infer PROGRAM] CASE_DIR [FLAG FOR INFER...]

The case is in ONNX's test layout, and its one output is the waveform.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from common.infer_tool import DEFAULT_PROGRAM, Infer
from common.reference import Array

FRAME = 1024
OCTAVES = [0, 8, 16, 32, 64, 128, 256]  # the first bin of each
BOUND_DB = 1.0


def levels(wave: Array) -> Array:
    """In decibels: the loudness of the whole, and then that of each octave. Each is a mean of the
    frames' levels, since a few spikes that hang on rounding errors can hold most of the power."""
    frames = np.lib.stride_tricks.sliding_window_view(wave.ravel(), FRAME)[:: FRAME // 4]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2
    bands = np.column_stack([power.sum(axis=1), np.add.reduceat(power, OCTAVES, axis=1)])
    return np.asarray(10 * np.log10(bands).mean(axis=0))


def sounds_alike(infer: Infer, data_set: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        inputs = sorted(data_set.glob("input_*.pb"))
        infer("run", data_set.parent / "model.onnx", *inputs, "--output-dir", scratch)
        (got,) = map(np.load, Path(scratch).glob("*.npy"))
    wanted = numpy_helper.to_array(onnx.load_tensor(data_set / "output_0.pb"))
    errors = levels(got) - levels(wanted)
    is_alike = got.shape == wanted.shape and bool(np.abs(errors).max() <= BOUND_DB)
    print(
        f"{'PASS' if is_alike else 'FAIL'} {data_set}: {got.size} samples for {wanted.size}; "
        f"loudness {errors[0]:+.1f} dB; octaves {' '.join(f'{e:+.1f}' for e in errors[1:])} dB"
    )
    return is_alike


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--infer", type=Path, default=DEFAULT_PROGRAM)
    parser.add_argument("case_dir", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    infer = Infer(args.infer, args.flags)
    verdicts = [sounds_alike(infer, path) for path in sorted(args.case_dir.glob("test_data_set_*"))]
    if not verdicts or not all(verdicts):
        sys.exit(f"{args.case_dir} does not sound as expected")


if __name__ == "__main__":
    main()
