"""Whole models against ONNX Runtime, through the scripts in models/ and examples/."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from .support import INFER, ROOT, infer, script


@pytest.mark.parametrize(("name", "bound"), [("minilm", 1e-4), ("minilm-fp16", 5e-3)])
def test_real_minilm(hub_files, name, bound):
    script("models/minilm_case.py", hub_files[name], "case")
    assert infer("test", "case", "--rel-l2", bound).stdout.startswith("PASS case: 3 data sets")


def test_quantised_minilm_from_each_quantiser_to_the_next(hub_files, monkeypatch):
    script("models/minilm_case.py", hub_files["minilm-quantised"], "whole")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "models"), prepend=os.pathsep)
    script("models/exports/cut_case.py", "whole", "cut", "--before", "DynamicQuantizeLinear")
    assert len([*Path("cut/test_data_set_0").glob("output_*")]) == 25
    assert infer("test", "cut", "--rel-l2", 1e-4).stdout.startswith("PASS cut: 3 data sets")


@pytest.mark.parametrize(("form", "codes"), [("int8", "int8"), ("fp8", "float8_e4m3fn")])
def test_a_workload_in_qdq_form_multiplies_codes(form, codes, monkeypatch):
    script("models/fill.py", ".", "minilm")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "models"), prepend=os.pathsep)
    script("models/exports/qdq.py", "minilm/model.onnx", "qdq.onnx", form)
    shapes = ["--shapes", "input_ids:2x40,attention_mask:2x40"]
    plan = json.loads(infer("inspect", "qdq.onnx", *shapes, "--plan", "--json").stdout)["plan"]
    details = [launch["detail"] for launch in plan["launches"]]
    # Each layer has four GEMMs, two norms and an attention. No quantiser is a launch.
    assert len(details) == 2 + 6 * 7
    assert details.count(f"{codes} 2x40x1536 depth 384") == 6


def test_the_demo_pairs_sentences_by_meaning(hub_files):
    files = ["--model", hub_files["minilm"], "--tokenizer", hub_files["minilm-tokenizer"]]
    _, *pairs = script("examples/similarity.py", "--infer", INFER, *files).stdout.splitlines()
    assert len(pairs) == 6
    assert any("guitar" in pair and "instrument" in pair for pair in pairs[:2])
    assert any("stock" in pair and "Share" in pair for pair in pairs[:2])


def test_the_cpu_timer_reports_both_sides(hub_files):
    flags = ["--infer", INFER, "--model", hub_files["minilm"], "--threads", 1, "--duration", 0]
    printed = script("models/minilm_cpu_time.py", *flags).stdout
    assert re.search(r"1 threads\nReprise +[\d.]+ ms.*\nONNX Runtime +[\d.]+ ms", printed)


def test_workloads():
    names = ["minilm", "rmsnorm", "mobilenetv3"]
    script("models/fill.py", ".", *names, "--expected", "small")
    assert infer("test", *names, "--rel-l2", 5e-3).stdout.endswith("3 passed, 0 failed\n")


def benchmark(*arguments, status=0):
    flags = ["--infer", INFER, "--work", "work", "--json", "results.json", "--duration", 0]
    printed = script("models/benchmark.py", *flags, *arguments, status=status).stdout
    return printed, json.loads(Path("results.json").read_text())


def test_the_benchmark_checks_and_times_any_size():
    printed, results = benchmark("minilm:3x7", "rmsnorm:5x4096", "--profile", "--", "--threads", 1)
    assert results["checks"] == {"minilm": "passed", "rmsnorm": "passed"}
    report = results["cases"]["minilm:3x7"]["bench"]
    assert (report["shapes"], report["threads"]) == ("input_ids:3x7,attention_mask:3x7", 1)
    assert re.search(rf"minilm:3x7 +passed +{report['p50_us']:.1f}", printed)
    assert "minilm: 4 data sets" in printed
    assert results["cases"]["rmsnorm:5x4096"]["profile"]["launches"][0]["primitive"] == "norm"


def test_the_benchmark_reuses_its_folder_and_outlives_a_failed_check():
    benchmark("rmsnorm:2x4096")
    Path("work/rmsnorm/model.onnx.data").write_bytes(bytes(8192))
    _, results = benchmark("rmsnorm:2x4096", status=1)
    assert results["checks"] == {"rmsnorm": "FAILED"}
    assert "relative L2 error is 1," in results["errors"][0]
    assert results["cases"]["rmsnorm:2x4096"]["bench"]["requests"] == 1
    assert benchmark("rmsnorm:2x4096", "--skip-check")[1]["checks"] == {"rmsnorm": "skipped"}


def test_the_benchmark_times_float32_beside_onnx_runtime():
    """Its CPU provider stands in, and has no CUDA graph."""
    flags = ["--peer", "--also=--precision bf16", "--", "--device", "cpu"]
    printed, results = benchmark("lstm-fp32:2x5", *flags)
    result = results["cases"]["lstm-fp32:2x5"]
    rounded = result["also"]["--precision bf16"]
    assert result["relative_l2"] < 1e-5 < rounded["relative_l2"]
    plain, graph, fused = result["fresh_peers"]
    assert plain["relative_l2"] < 1e-5
    assert "CUDA" in graph["error"] and "transformer" in fused["error"]
    for row in (result, rounded):
        assert row["ratio"] == plain["us"] / row["bench"]["p50_us"]
    assert re.search(r"--precision bf16 +passed .* ort-plain, fresh", printed)
    weights = np.fromfile("work/lstm-fp32/model.onnx.data", np.float32)
    assert np.mean(weights == weights.astype(np.float16)) < 0.01


@pytest.mark.parametrize(
    ("case", "cause"),
    [("gpt:1", "not one of"), ("bert:4", "bert:BATCHxLENGTH"), ("rmsnorm:1x8", "BATCHx4096")],
)
def test_the_benchmark_refuses_bad_cases(case, cause):
    assert cause in script("models/benchmark.py", "--infer", INFER, case, status=2).stderr
