"""test_emulated_triton.py runs these under pytest --opcheck-emulate."""

import emulated_kernels as kernels
import pytest
import torch

import opcheck


def example(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator("cuda").manual_seed(1), device="cuda").to(
        dtype
    )


def checked(kernel, reference, *inputs, **keys):
    try:
        report = opcheck.check(kernel, reference=reference, inputs=inputs, **{"order": 0} | keys)
    except opcheck.NotVerified as error:
        report = error.report
    [case] = report["cases"]
    assert case["device"] == "emulated"
    return case


def cause_of(case):
    assert case["status"] == "failed"
    return case["causes"][0]["cause"]


def test_host_code_finds_its_gpu():
    assert torch.cuda.is_available()
    assert (kernels.MULTIPROCESSORS, torch.cuda.get_device_capability()) == (108, (8, 0))
    x = torch.nn.Linear(2, 70).cuda()(torch.ones(2).to("cuda:0"))
    torch.testing.assert_close(kernels.tripled(x).cpu(), 3 * x.cpu())
    with pytest.raises(RuntimeError, match="byte 280 of source"):
        kernels.scaled(x, 2.0, reads_past=1)


def test_a_backward_pass_runs_too():
    case = checked(kernels.tripled, kernels.reference, example(100), order=1)
    assert (case["status"], case["order"]) == ("passed", 1)


def test_a_load_past_the_end_fails_though_its_value_is_not_used():
    case = checked(lambda x: kernels.scaled(x, 3.0, reads_past=1), kernels.reference, example(100))
    assert cause_of(case) == "out_of_bounds"
    assert "emulated_kernels.py:15" in case["reason"]


def test_a_result_that_was_left_on_the_cpu_fails():
    case = checked(lambda x: kernels.scaled(x, 3.0, device="cpu"), kernels.reference, example(100))
    assert (case["status"], "target is a CPU tensor" in case["reason"]) == ("failed", True)


def test_every_configuration_is_checked():
    def status(*blocks, **keys):
        return checked(kernels.plus_one(*blocks, **keys), lambda x: x + 1, example(200))

    # With 128 threads, the spare ones load what others store, and discard it.
    assert status(64, 32, restore_value=["x"])["status"] == "passed"
    short = status(64, 32, grid_block=64, restore_value=["x"])
    assert (short["status"], "block: 32" in short["reason"]) == ("failed", True)
    # The trial of a configuration adds one too.
    assert status(64, 32)["status"] == "failed"


def test_a_lock_orders_programs():
    def summed(is_locked):
        return checked(
            lambda x: kernels.column_sums(x, is_locked), lambda x: x.sum(0), example(6, 128)
        )

    assert summed(True)["status"] == "passed"
    assert cause_of(summed(False)) == "race"


def test_products_run_on_tensor_cores():
    def multiplied(dtype, **keys):
        inputs = example(32, 112, dtype=dtype), example(112, 32, dtype=dtype)
        return checked(kernels.product, torch.matmul, *inputs, **keys)

    assert multiplied(torch.bfloat16)["status"] == "passed"
    assert cause_of(multiplied(torch.float32)) == "narrow_inputs"
    assert multiplied(torch.float32, precision={"multiply": "tf32"})["status"] == "passed"


def test_fp8_needs_a_newer_card():
    x = example(64, dtype=torch.float8_e4m3fn)
    case = checked(lambda x: kernels.scaled(x, 1.0), lambda x: x.clone(), x)
    assert (case["status"], "newer card" in case["reason"]) == ("skipped", True)


def test_a_table_of_pointers():
    assert checked(kernels.through_table, kernels.reference, example(64))["status"] == "passed"


def test_a_hunt_varies_the_size():
    with pytest.raises(opcheck.NotVerified, match="found at"):
        kernel = kernels.plus_one(64, grid_block=128)
        opcheck.hunt(kernel, reference=lambda x: x + 1, inputs=(example(40),), order=0, trials=30)
