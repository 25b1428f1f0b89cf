"""CUDA kernels on the emulator."""

import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("toolkit", "plain_build")

CENTRE = {
    "inputs": ["x"],
    "outputs": ["out"],
    "attrs": {"way": "plain", "faulty": False},
    "define": "out = x - mean(x, axis=-1, keepdims=True)",
}
# For each way in tests/emulator/hazards.cu: the cause of its fault, and words of the message.
HAZARDS = {
    "barrier_before_reading": ("race", "the shared variable parts"),
    "barrier_before_reuse": ("race", "the shared variable spare"),
    "clamped_read": ("race", "byte 596 of out"),
    "equal_stores": ("race", "No barrier orders"),
    "colliding_lanes": ("race", "another value there with the same store"),
    "warp_in_lockstep": ("race", "need not run in lockstep"),
    "half_warps": ("race", "No __syncwarp"),
    "narrow_neighbours": ("race", "thread 31 of block 0 writes byte 64"),
    "shared_atomics": ("race", "atomically writes"),
    "lost_update": ("race", "the shared variable total"),
    "last_block_finishes<false>": ("race", "No __threadfence"),
    "last_block_finishes<true>": ("race", "No __threadfence"),
    "flag_between_blocks": ("race", "No __threadfence"),
    "order_of_blocks": ("race", "depends on the order"),
    "atomics_of_one_block": ("race", "of block 1 atomically writes"),
    "two_streams": ("race", "streams that do not wait"),
    "unwritten_shared": ("uninitialised", "byte 8 of the shared variable parts"),
    "unwritten_scratch": ("uninitialised", "scratch memory, which nothing has written"),
    "shuffle_from_the_gone": ("uninitialised", "lane 20, which takes no part"),
    "asynchronous_copy<true>": ("uninitialised", "has not yet filled"),
    "asynchronous_copy<false>": ("race", "dynamic shared memory"),
    "past_the_input": ("out_of_bounds", "byte 2400 of x, which has 2400 bytes"),
    "past_a_shared_array": ("out_of_bounds", "thread 63 of block 0 writes 4 bytes at byte 256"),
    "freed_memory": ("out_of_bounds", "was freed"),
    "vector_store": ("misaligned", "no multiple of 16"),
    "barrier_of_some": ("barrier", "thread 40 of block 0 skips it"),
    "different_barriers": ("barrier", "but this thread at another"),
    "shuffle_of_some": ("barrier", "waits for other lanes"),
    "endless_loop": ("timeout", "never ends"),
    "assertion": ("crash", "thread 7 of block 0 fails the assertion"),
    "large_block": ("launch", "at most 1024 threads"),
    "many_registers": ("launch", "registers each"),
    "much_shared_memory": ("launch", "65536 bytes of shared memory"),
    "default_stream": ("stream", "runs on the default stream"),
    "side_stream": ("stream", "does not wait for it"),
    "host_reads_device": ("crash", "SIGSEGV"),
}
WITHOUT_A_LINE = {"order_of_blocks", "default_stream", "side_stream", "host_reads_device"}
LACKING = {"texture_fetch": "instruction tex.1d", "library_call": "calls cublasSscal_v2"}


def hazards(opcheck, ways, faulty, **keys):
    case = {
        "op": "centre",
        "impl": str(opcheck.build / "tests/emulator/hazards.so"),
        "device": "emulated",
        "inputs": {"x": ["R", "N"]},
        "dims": {"R": 4, "N": 150},
    }
    cases = [case | {"name": x, "attrs": {"way": x, "faulty": faulty}} | keys for x in ways]
    return opcheck.spec(*cases, ops={"centre": CENTRE})


def test_right_kernels_raise_no_alarm(opcheck):
    cases = opcheck.cases("run", hazards(opcheck, HAZARDS | LACKING, False))
    assert [(c["status"], c["device"]) for c in cases] == [("passed", "emulated")] * 38


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_each_hazard_is_named_with_its_line(opcheck, seed):
    cases = opcheck.cases("run", hazards(opcheck, HAZARDS, True), "--seed", seed, code=1)
    found = {c["name"]: (c["causes"] or [{"cause": c["status"], "text": ""}])[0] for c in cases}
    assert {way: x["cause"] for way, x in found.items()} == {k: x[0] for k, x in HAZARDS.items()}
    for way, (_, words) in HAZARDS.items():
        assert words in found[way]["text"]
        assert way in WITHOUT_A_LINE or re.search(
            r"kernel \w+.*hazards\.cu:\d+", found[way]["text"]
        )
    assert found["default_stream"]["allow"] == '"stream": "default"'


def test_what_the_emulator_lacks_is_a_skip_that_names_it(opcheck):
    cases = opcheck.cases("run", hazards(opcheck, LACKING, True), code=3)
    for case, words in zip(cases, LACKING.values(), strict=True):
        assert (case["status"], words in case["reason"]) == ("skipped", True)


def test_atomic_sums_do_not_keep_their_bits(opcheck):
    spec = hazards(opcheck, ["barrier_before_reading", "shared_atomics"], False, same_bits="repeat")
    fixed, atomic = opcheck.cases("run", spec, code=1)
    assert (fixed["status"], atomic["causes"][0]["cause"]) == ("passed", "unrepeatable")


def test_a_case_that_takes_too_long_gets_no_verdict(opcheck):
    spec = hazards(opcheck, ["half_warps"], False, dims={"R": 1_000_000, "N": 1})
    [case] = opcheck.cases("run", spec, "--timeout", 1, code=3)
    assert (case["status"], "takes too long at this size" in case["reason"]) == (
        "inconclusive",
        True,
    )


def test_an_emulated_pass_is_no_pass_on_a_gpu(opcheck):
    spec = hazards(opcheck, ["half_warps"], False)
    printed = opcheck("run", spec, "--json", "emulated.json", "--junit", "emulated.xml")
    assert "hazards.so (emulated)" in printed
    assert printed.endswith("1 passed in emulation, not on a GPU\n")
    assert "hazards.so (emulated)" in Path("emulated.xml").read_text()
    real = opcheck.spec(opcheck.matmul(impl="cuda"), file="real.json")
    assert '"device": "emulated"' in opcheck("run", real, "--json", "before.json", code=3)
    words = ("run", real, "--device", "emulated", "--baseline", "before.json", "--strict")
    assert "GONE  forward@cuda\n" in opcheck(*words, code=3)


def test_a_starter_passes_and_a_hunt_finds_its_planted_fault(opcheck):
    assert "--device emulated" in opcheck("init", "softmax", "--lang", "cuda")
    assert {c["status"] for c in opcheck.cases("run", "softmax.json", "--device", "emulated")} == {
        "passed"
    }
    source = Path("softmax.cu")
    source.write_text(source.read_text().replace("(count + 255) / 256", "1"))
    # A hunt affords twice the written size on any machine, however slow.
    spec = opcheck.spec({"op": "softmax", "impl": "softmax.cu", "inputs": {"x": [130, 9]}})
    opcheck("run", spec, "--device", "emulated")
    words = ("hunt", spec, "--device", "emulated", "--trials", 60)
    assert "found at: x [257, 1]" in opcheck(*words, code=1)


def test_source_that_cannot_run_says_why(opcheck):
    Path("bare.cu").write_text("__global__ void relu(float* x) { *x = fmaxf(*x, 0); }\n")
    Path("hopper.cu").write_text(
        '#include <opcheck/plugin.h>\n__global__ void k() { asm("wgmma.fence.sync.aligned;"); }\n'
        "OPCHECK_EXPORT int opcheck_relu(const opcheck_call*) { k<<<1, 128>>>(); return 0; }\n"
    )
    relu = {"op": "relu", "inputs": {"x": [4]}, "device": "emulated"}
    spec = opcheck.spec(
        relu | {"impl": "bare.cu", "device": "cuda"},
        relu | {"impl": "hopper.cu"},
        relu | {"impl": "hopper.cu", "flags": ["-gencode", "arch=compute_90a,code=sm_90a"]},
        relu | {"impl": str(opcheck.build / "tests/gpu/sound.so")},
    )
    wanted = ["has no opcheck_relu", "wgmma.fence", "wgmma.fence", "-cudart shared"]
    for case, words in zip(opcheck.cases("run", spec, code=3), wanted, strict=True):
        assert (case["status"], words in case["reason"]) == ("skipped", True), case["reason"]


def test_a_check_runs_on_emulated_memory(opcheck):
    program = opcheck.build / "tests/emulator/check"
    printed = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout
    right, racy, on_default_stream, _ = printed.split("\n---\n")
    assert right == "passed"
    assert "a race in the kernel reverse_twice" in racy
    assert '"stream": "default"' in on_default_stream
