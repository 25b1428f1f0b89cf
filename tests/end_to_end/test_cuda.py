"""The cuda implementation without a GPU. None of this counts as a pass on one."""

import subprocess
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def simulation(opcheck, monkeypatch):
    folder = opcheck.build / "tests/gpu"
    monkeypatch.setenv("OPCHECK_CUDA_MODULE", str(folder / "simulation.so"))
    return folder


def notes(cases):
    assert {c["status"] for c in cases} == {"passed"}
    return "\n".join(note for c in cases for note in c["notes"])


def test_cases_are_skipped_with_a_reason(opcheck):
    cases = opcheck.cases("run", opcheck.conformance / "gemm.json", "--impl", "cuda", code=3)
    assert {(c["status"], "CUDA" in c["reason"]) for c in cases} == {("skipped", True)}


def test_the_suites_pass_on_the_simulation_and_take_every_path(opcheck, simulation):
    ran = notes(opcheck.cases("run", opcheck.conformance, "--impl", "cuda"))
    ran += notes(opcheck.cases("run", simulation / "paths.json", "--filter", "*@cuda"))
    for dtype in ("f64", "f32", "f16", "bf16"):
        paths = [
            "NN BIAS",
            "NT RELU_BIAS",
            "TT RELU_AUX_BIAS",
            "TN GELU_AUX_BIAS",
            "NN GELU_BIAS",
            "NT BGRADA",
            "NT BGRADB",
        ]
        assert [path for path in paths if f"cuBLASLt {dtype} {path}" not in ran] == []
    for path in ("tf32 NN", "f8e4m3fn TN BIAS", "a generated product", "generated kernels"):
        assert path in ran


def test_each_generated_kernel_has_its_cubins(opcheck, simulation, toolkit):
    opcheck("run", opcheck.conformance / "activations.json", "--impl", "cuda")
    libraries = list((simulation / "generated").glob("*.so"))
    assert libraries
    for library in libraries:
        for architecture in (80, 90):
            assert (
                library.with_suffix(f".sm_{architecture}.cubin").read_bytes().startswith(b"\x7fELF")
            )


def test_without_an_algorithm_generated_kernels_take_over(opcheck, simulation, monkeypatch):
    monkeypatch.setenv("OPCHECK_SIMULATION", "no_algorithm")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    ran = notes(
        opcheck.cases("run", opcheck.conformance / "fused_gemm_epilogue.json", "--impl", "cuda")
    )
    assert "no algorithm for cuBLASLt f16 NN RELU_BIAS" in ran
    assert "ignoring NVIDIA_TF32_OVERRIDE=1" in ran


def test_truncating_sums_need_the_tensor_cores_budget(opcheck, simulation):
    positive = {"fill": "uniform"}
    case = opcheck.matmul(
        impl="cuda", dims={"M": 8, "N": 8, "K": 16384}, inputs={"x": positive, "y": positive}
    )
    case |= {"order": 0, "dtype": "f16", "out_dtype": "f32"}
    opcheck("run", opcheck.spec(case))
    opcheck("run", opcheck.spec(case | {"precision": {"rounding": "nearest"}}), code=1)


def test_plugins_get_the_same_guards_on_device_memory(opcheck, simulation):
    right, *wrong = opcheck.cases("run", opcheck.kernels / "device.json", code=1)
    assert right["status"] == "passed"
    assert len(wrong) == len(opcheck("list", opcheck.kernels / "device.json").splitlines()) - 2 > 0
    assert [c["causes"][0]["cause"] for c in wrong] == [c["name"].split("/")[0] for c in wrong]


def test_cuda_source_compiles_and_loads(opcheck, toolkit, plain_build):
    opcheck("init", "attention", "--lang", "cuda")
    cases = opcheck.cases("run", "attention.json", opcheck.root / "examples/cuda", code=3)
    assert {(c["device"], "no CUDA d" in c["reason"]) for c in cases} == {("cuda", True)}
    assert len(list(Path("cache").iterdir())) == 2


def test_the_probes_run_on_the_simulation(simulation):
    table = subprocess.check_output(
        [simulation / "probes", simulation / "simulation.so"], text=True
    )
    assert table.count("as documented") > 40


def test_the_bundle_is_small_and_claims_no_pass_without_a_gpu(opcheck, toolkit, plain_build):
    subprocess.run([opcheck.root / "tests/gpu/pack", opcheck.build, "bundle.tar.gz"], check=True)
    assert Path("bundle.tar.gz").stat().st_size < 50e6
    with tarfile.open("bundle.tar.gz") as bundle:
        bundle.extractall("else where")
    assert subprocess.run(["else where/opcheck-gpu/run"]).returncode == 1
    report = Path("gpu-report.md").read_text()
    assert "NOT passed" in report
    assert "| wrong_stream | unwritten | skipped |" in report
