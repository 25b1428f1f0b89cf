"""What is judged is what is on disk now, and one case cannot spoil another."""

import os
import subprocess
from pathlib import Path

import pytest

PRODUCT = {
    "f": {"inputs": ["x", "y"], "outputs": ["out"], "attrs": {"how": 0}, "define": "out = x * y"}
}
CASE = {"op": "f", "inputs": {"x": [512], "y": [512]}, "order": 0}
KERNEL = """#include <fenv.h>
#include <opcheck/plugin.h>
#include <unistd.h>
#include <xmmintrin.h>
float times(float a, float b);  // the C library has one too
OPCHECK_EXPORT int opcheck_f(const opcheck_call* call) {
  const float *x = call->inputs[0].data, *y = call->inputs[1].data;
  const double how = call->attrs[0].number;
  for (int i = 0; i < 512; ++i) ((float*)call->outputs[0].data)[i] = times(x[i], y[i]);
  if (how == 1) fesetround(FE_TOWARDZERO);
  if (how == 2) _mm_setcsr(_mm_getcsr() | 0x8040);
  if (how == 3) fork();
  return 0;
}
"""
PYTHON_KERNEL = """
import ctypes, os

def f(x, y, how):
    out = x * y
    if how == 1:
        ctypes.CDLL("libm.so.6").fesetround(0xC00)
    if how == 3:
        os.fork()
    return out
"""
WAITS_FOR_ITS_CHILD = """
import ctypes, os
from opcheck.frameworks.base import Framework

def finish(self):
    with open("deliverers", "a") as file:
        print(os.getpid(), file=file)

Framework.finish = finish

def f(x, y, how):
    if child := FORK():
        os.waitpid(child, 0)
    return x * y
"""


def times(operator):
    Path("times.c").write_text(f"float times(float a, float b) {{ return a {operator} b; }}")


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        (["-L", "my lib", "-ltimes"], "rcs"),
        (["-Lmy lib", "-l:libtimes.a"], "rcs"),
        (["-Wl,--whole-archive,my lib/libtimes.a,--no-whole-archive"], "rcs"),
        (["@more"], "rcs"),
        (["-Lmy lib", "-ltimes"], "rcsT"),
        (["times.c"], "rcs"),
    ],
)
def test_a_rebuilt_library_is_seen_however_the_flags_name_it(opcheck, flags, mode):
    Path("k.c").write_text(KERNEL)
    Path("more").write_text("'-Lmy lib' -ltimes")
    Path("my lib").mkdir()
    spec = opcheck.spec(CASE | {"impl": "k.c", "flags": flags}, ops=PRODUCT)
    for operator, code in ("*", 0), ("+", 1):
        times(operator)
        subprocess.run(["cc", "-fPIC", "-c", "times.c"], check=True)
        subprocess.run(["ar", mode, "my lib/libtimes.a", "times.o"], check=True)
        opcheck("run", spec, code=code)
    built = {file: file.stat().st_mtime_ns for file in Path("cache").iterdir()}
    opcheck("run", spec, code=1)
    if mode == "rcs":
        assert {file: file.stat().st_mtime_ns for file in Path("cache").iterdir()} == built


def test_a_header_of_one_architecture_is_seen(opcheck, toolkit, plain_build):
    Path("k.cu").write_text('#if __CUDA_ARCH__ >= 900\n#include "hopper.h"\n#endif\n')
    spec = opcheck.spec(CASE | {"impl": "k.cu"}, ops=PRODUCT)
    Path("hopper.h").write_text("")
    opcheck("run", spec, code=3)
    Path("hopper.h").write_text("static_assert(false);")
    assert "does not compile" in opcheck("run", spec, code=2)


def test_a_python_kernel_gets_its_own_neighbours_as_they_are_now(opcheck):
    for folder, operator in ("installed", "*"), ("own", "+"):
        Path(folder).mkdir()
        Path(folder, "helper.py").write_text(f"def f(x, y): return x {operator} y")
    Path("own/k.py").write_text("from helper import f")
    spec = opcheck.spec(CASE | {"impl": "numpy:own/k.py"}, ops=PRODUCT)
    given = os.environ | {"PYTHONPATH": "installed", "PYTHONDONTWRITEBYTECODE": ""}
    opcheck("run", spec, code=1, env=given)
    before = Path("own/helper.py").stat()
    Path("own/helper.py").write_text("def f(x, y): return x * y")
    os.utime("own/helper.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    opcheck("run", spec, env=given)


@pytest.mark.parametrize("impl", ["k.c", "numpy:k.py"])
@pytest.mark.parametrize("how", [1, 2, 3])
def test_rounding_modes_flush_flags_and_forks_stay_in_their_case(opcheck, impl, how):
    Path("k.c").write_text(KERNEL)
    Path("k.py").write_text(PYTHON_KERNEL)
    times("*")
    case = CASE | {"impl": impl, "flags": ["times.c"]}
    tiny = {"shape": [512], "fill": {"uniform": [1e-20, 2e-20]}}
    spec = opcheck.spec(
        case | {"attrs": {"how": how}}, case, case | {"inputs": {"x": tiny, "y": tiny}}, ops=PRODUCT
    )
    assert [c["status"] for c in opcheck.cases("run", spec, "-j1")] == ["passed"] * 3


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
def test_a_forked_child_that_returns_delivers_no_result(opcheck, fork):
    Path("k.py").write_text(WAITS_FOR_ITS_CHILD.replace("FORK", fork))
    opcheck("run", opcheck.spec(CASE | {"impl": "numpy:k.py"}, ops=PRODUCT))
    assert len(set(Path("deliverers").read_text().split())) == 1
