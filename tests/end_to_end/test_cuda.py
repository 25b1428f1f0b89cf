"""The cuda implementation without a GPU. None of this counts as a pass on one."""

import re
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def simulation(opcheck, monkeypatch, toolkit):
    folder = opcheck.build / "tests/gpu"
    monkeypatch.setenv("OPCHECK_CUDA_MODULE", str(folder / "simulation.so"))
    return folder


@pytest.fixture
def mock(opcheck, monkeypatch, toolkit):
    """The real module, on a CUDA runtime of ours."""
    folder = opcheck.build / "tests/gpu"
    monkeypatch.setenv("OPCHECK_CUDA_MODULE", str(folder / "mock.so"))
    return folder


def notes(cases):
    assert {c["status"] for c in cases} == {"passed"}
    return "\n".join(note for c in cases for note in c["notes"])


def test_cases_are_skipped_with_a_reason(opcheck):
    cases = opcheck.cases("run", opcheck.conformance / "gemm.json", "--impl", "cuda", code=3)
    assert {(c["status"], "CUDA" in c["reason"]) for c in cases} == {("skipped", True)}


def test_the_suites_pass_on_the_emulator_and_take_every_path(opcheck, toolkit):
    emulated = ("--device", "emulated")
    ran = notes(opcheck.cases("run", opcheck.conformance, "--impl", "cuda", *emulated))
    ran += notes(
        opcheck.cases(
            "run", opcheck.build / "tests/gpu/paths.json", "--filter", "*@cuda", *emulated
        )
    )
    assert "on an emulated A100, with a model of cuBLASLt" in ran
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
    required = (opcheck.root / "tests/gpu/required_paths.txt").read_text().splitlines()
    for path in (*required, "a generated product", "generated kernels"):
        assert path in ran


def test_generated_kernels_compile_for_both_cards(opcheck, simulation, monkeypatch):
    monkeypatch.setenv("OPCHECK_CUBINS", ".")
    opcheck("run", opcheck.conformance / "gemm.json", "--impl", "cuda")
    for architecture in (80, 90):
        cubins = list(Path().glob(f"*.sm_{architecture}.cubin"))
        assert {each.read_bytes()[:4] for each in cubins} == {b"\x7fELF"}


def test_without_an_algorithm_generated_kernels_take_over(opcheck, simulation, monkeypatch):
    monkeypatch.setenv("OPCHECK_SIMULATION", "no_algorithm")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    ran = notes(
        opcheck.cases("run", opcheck.conformance / "fused_gemm_epilogue.json", "--impl", "cuda")
    )
    assert "no algorithm for cuBLASLt f16 NN RELU_BIAS" in ran
    assert "ignoring NVIDIA_TF32_OVERRIDE=1" in ran


def test_plugins_get_the_same_guards_on_device_memory(opcheck, mock):
    right, *wrong = opcheck.cases("run", opcheck.kernels / "device.json", code=1)
    assert right["status"] == "passed"
    assert len(wrong) == len(opcheck("list", opcheck.kernels / "device.json").splitlines()) - 2 > 0
    assert [c["causes"][0]["cause"] for c in wrong] == [c["name"].split("/")[0] for c in wrong]


def test_a_launcher_without_a_stream_passes_once_the_case_says_so(opcheck, mock):
    cases = [opcheck.matmul(f"wrong_stream{x}", device="cuda") for x in ("", "_after_scratch")]
    for case in opcheck.cases("run", opcheck.spec(*cases), code=1):
        assert case["causes"][0]["allow"] == '"stream": "default"'
    opcheck("run", opcheck.spec(*cases, defaults={"stream": "default"}))


@pytest.mark.parametrize(
    "fault, words",
    [
        ("busy", "fails to open"),
        ("old_driver", "fails to open"),
        ("no_memory", "too little free memory"),
        ("no_scratch", "too little free memory"),
    ],
)
def test_a_gpu_that_fails_us_gives_no_verdict(opcheck, mock, monkeypatch, fault, words):
    monkeypatch.setenv("OPCHECK_MOCK", fault)
    spec = opcheck.spec(opcheck.matmul(), opcheck.matmul("takes_scratch", device="cuda"))
    on_cpu, on_gpu = opcheck.cases("run", spec, code=3)
    assert (on_cpu["status"], on_gpu["status"]) == ("passed", "inconclusive")
    assert words in on_gpu["reason"]


def test_an_invalid_call_is_not_taken_for_a_lack_of_algorithms(opcheck, mock, monkeypatch):
    monkeypatch.setenv("OPCHECK_MOCK", "invalid_value")
    done = subprocess.run([mock / "probes", mock / "mock.so"], stdout=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "| f32 BIAS | **cuBLASLt: " in done.stdout
    assert "| k = 1, BIAS | no algorithm |" in done.stdout


def test_only_so_many_jobs_open_the_gpu(opcheck, mock, monkeypatch):
    monkeypatch.setenv("OPCHECK_MOCK_LOG", "opened")
    spec = opcheck.spec(opcheck.matmul(device="cuda", order=0, sweep={"M": [*range(2, 10)]}))
    assert len(opcheck.cases("run", spec, "--jobs", 6, "--gpu-jobs", 2)) == 8
    assert 1 <= len(Path("opened").read_text().splitlines()) <= 2


def test_nvrtc_finds_its_builtins_without_the_loaders_cache(opcheck, simulation, toolkit):
    probes = simulation / "probes"
    [loader] = re.findall(r"^\s+(/\S*ld-\S+)", subprocess.getoutput(f"ldd '{probes}'"), re.M)
    module = opcheck.build / "lib/opcheck/cuda.so"
    subprocess.run([loader, "--inhibit-cache", probes, module, "nvrtc"], check=True, env={})


def test_a_check_runs_on_device_memory(opcheck, mock):
    for name, code in (("forward", 0), ("wrong_stream", 1)):
        words = [mock / "check_on_gpu", opcheck.kernels / f"{name}.so"]
        assert subprocess.run(words).returncode == code


def test_only_a_flag_that_names_an_architecture_replaces_ours(opcheck, toolkit, plain_build):
    Path("k.cu").write_text(
        "#include <opcheck/plugin.h>\n"
        "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800\n#error too old\n#endif\n"
        "OPCHECK_EXPORT int opcheck_matmul(const opcheck_call*) { return 0; }\n"
    )
    opcheck("run", opcheck.spec(opcheck.matmul(impl="k.cu", flags="--generate-line-info")), code=3)
    assert "too old" in opcheck(
        "run", opcheck.spec(opcheck.matmul(impl="k.cu", flags="-arch=sm_75")), code=2
    )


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
    assert table.count("no term is lost") == 8
    assert "first promotion, of 4096 | 128 |" in table
