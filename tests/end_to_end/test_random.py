"""Random ops in definitions, with kernels that have generators of their own."""

import os
from pathlib import Path

import pytest

KERNELS = """#include <opcheck/view.h>
#include <cstring>
static uint32_t bits(uint64_t seed, uint64_t place) {
  uint64_t x = seed * 0x9E3779B97F4A7C15 + place;
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93;
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93;
  return x >> 32;
}
static void drop(const opcheck_call& raw, const char* from, const char* to, int offset) {
  const opcheck::KernelCall c(raw);
  for (int i = 0; i < c.dim("M") * 40; ++i) {
    const int64_t seed = SLIP == 1 ? 7 : c.data<int64_t>("seed")[0];
    const bool is_kept = bits(seed, (SLIP == 2 ? i % 40 : i) + offset) >= 1U << 30;
    c.data<float>(to)[i] = is_kept ? c.data<float>(from)[i] / 0.75F : 0;
  }
}
OPCHECK_EXPORT int opcheck_drop(const opcheck_call* c) { return drop(*c, "x", "out", 0), 0; }
OPCHECK_EXPORT int opcheck_drop_grad(const opcheck_call* c) {
  return drop(*c, "v_out", "dx", SLIP == 3), 0;
}
OPCHECK_EXPORT int opcheck_store(const opcheck_call* c) {
  static uint64_t calls = 0;
  ++calls;
  for (int i = 0; i < c->inputs[0].shape[0] * 40; ++i) {
    const uint32_t noise = SLIP == 1 ? 0x8000 : bits(calls, i) >> (SLIP == 2 ? 17 : 16);
    ((uint16_t*)c->outputs[0].data)[i] = (((uint32_t*)c->inputs[0].data)[i] + noise) >> 16;
  }
  return 0;
}
"""
OPS = {
    "drop": {"inputs": ["x", "seed"], "outputs": ["out"], "define": "out = dropout(x, 0.25)"},
    "store": {
        "inputs": ["x"],
        "outputs": ["out"],
        "define": "out = round_to(x, bf16, 'stochastic')",
    },
}
DROP = {"op": "drop", "inputs": {"x": ["M", 40], "seed": {"shape": [1], "dtype": "i64"}}}
STORE = {"op": "store", "inputs": {"x": ["M", 40]}, "out_dtype": "bf16", "order": 0}


def run(opcheck, case, slip):
    Path("kernels.cpp").write_text(KERNELS)
    spec = opcheck.spec(
        case | {"impl": "kernels.cpp", "flags": f"-DSLIP={slip}", "dims": {"M": 24}}, ops=OPS
    )
    return opcheck.cases("run", spec, code=int(slip > 0))[0]


def test_right_kernels_pass(opcheck):
    seeds = list(range(int(os.environ.get("OPCHECK_SEEDS", 1))))
    Path("kernels.cpp").write_text(KERNELS)
    defaults = {
        "impl": "kernels.cpp",
        "flags": "-DSLIP=0",
        "dims": {"M": 3},
        "sweep": {"seed": seeds},
    }
    cases = opcheck.cases("run", opcheck.spec(DROP, STORE, ops=OPS, defaults=defaults))
    assert [case["status"] for case in cases] == ["passed"] * 2 * len(seeds)


@pytest.mark.parametrize(
    ("slip", "cause"), [(1, "repeated_draws"), (2, "shared_draws"), (3, "backward_draws")]
)
def test_a_wrong_mask_gets_its_cause(opcheck, slip, cause):
    assert run(opcheck, DROP, slip)["causes"][0]["cause"] == cause


@pytest.mark.parametrize("slip", [1, 2])
def test_rounding_that_is_not_stochastic_or_is_biased(opcheck, slip):
    assert run(opcheck, STORE, slip)["status"] == "failed"
