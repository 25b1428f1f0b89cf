"""Complex tensors, transforms and solves in definitions, plug-ins, data files and C++ tests."""

import subprocess
from pathlib import Path

import numpy as np

OPS = {"f": {"inputs": ["a", "b"], "outputs": ["out"], "define": "out = a * conj(b) * 1j"}}

PRODUCT = """#include <opcheck/view.h>
using Z = std::complex<float>;
OPCHECK_EXPORT int opcheck_f(const opcheck_call* raw) {
  const opcheck::KernelCall c(*raw);
  for (int i = 0; i < c.dim("N"); ++i) {
    c.data<Z>("turned")[i] = std::conj(c.data<Z>("b")[i]) * Z(0, 1);
    c.data<Z>("out")[i] = c.data<Z>("a")[i] * c.data<Z>("turned")[i];
  }
  return 0;
}
OPCHECK_EXPORT int opcheck_f_grad(const opcheck_call* raw) {
  const opcheck::KernelCall c(*raw);
  for (int i = 0; i < c.dim("N"); ++i) {
    const Z v = c.data<Z>("v_out")[i];
    c.data<Z>("da")[i] = v * CONJUGATE(c.data<Z>("turned")[i]);
    c.data<Z>("db")[i] = std::conj(v) * c.data<Z>("a")[i] * Z(0, 1);
  }
  return 0;
}
"""


def product(opcheck, conjugate, **keys):
    Path("f.cpp").write_text(PRODUCT.replace("CONJUGATE", conjugate))
    case = {"op": "f", "dtype": "c64", "inputs": {"a": ["N"], "b": ["N"]}, "dims": {"N": 33}}
    case |= {"impl": "f.cpp", "saved": {"turned": {"shape": ["N"], "dtype": "c64"}}}
    return opcheck.spec(case | keys, ops=OPS)


def test_a_plug_in_with_gradients(opcheck):
    (case,) = opcheck.cases("run", product(opcheck, "std::conj"))
    assert (case["dtype"], case["order"]) == ("c64", 1)
    opcheck("hunt", "spec.json", "--trials", 20)
    assert "da: " in opcheck("run", product(opcheck, ""), "--dump", "dump", code=1)
    (folder,) = Path("dump").iterdir()
    assert np.load(folder / "a.npy").dtype == np.complex64
    opcheck("run", next(folder.glob("*.json")), code=1)


def test_a_data_file(opcheck):
    a = (np.arange(6) * (1 - 2j)).astype(np.complex64).reshape(2, 3)
    np.save("a.npy", np.asfortranarray(a))
    case = {"op": "f", "inputs": {"a": {"file": "a.npy"}, "b": {"file": "a.npy"}}, "impl": "cpu"}
    for turn, code in ((1j, 0), (-1j, 1)):
        np.save("out.npy", abs(a) ** 2 * turn)
        spec = opcheck.spec(case | {"expect": {"out": {"file": "out.npy"}}}, ops=OPS)
        opcheck("run", spec, code=code)


def test_the_dtype_option_keeps_a_case_complex(opcheck):
    spec = product(opcheck, "std::conj", impl="cpu", saved={})
    assert opcheck.cases("run", spec, "--dtype", "f64")[0]["dtype"] == "c128"


def test_a_library_op_says_that_it_takes_no_complex_numbers(opcheck):
    case = {"op": "relu", "dtype": "c64", "inputs": {"x": [4]}}
    assert "takes no complex numbers" in opcheck("run", opcheck.spec(case), code=2)


LIBRARIES = r"""#include <fftw3.h>
#include <lapacke.h>
#include <opcheck/check.h>

#include <iostream>

int main(int count, char**) {
  const bool slips = count > 1;
  opcheck::Check fft("fft");
  fft.define("fft(x)").dtype("c64").input("x", {"N"}).sweep("N", {1, 64, 1000, 1009});
  fft.forward([=](auto& c) {
    const int sign = slips ? FFTW_BACKWARD : FFTW_FORWARD;
    fftwf_plan plan = fftwf_plan_dft_1d(c["N"], c["x"], c["out"], sign, FFTW_ESTIMATE);
    fftwf_execute(plan);
    fftwf_destroy_plan(plan);
  });
  opcheck::Check inverse("inverse");
  inverse.define("irfft(x, n) * n").input<std::complex<double>>("x", {33}).dtype("f64");
  inverse.attr("n", 65).may_overwrite({"x"}).forward([=](auto& c) {
    fftw_plan plan = fftw_plan_dft_c2r_1d(65 - slips, c["x"], c["out"], FFTW_ESTIMATE);
    fftw_execute(plan);
    fftw_destroy_plan(plan);
  });
  opcheck::Check solve("solve");
  solve.define("x = solve(a, b)").input("a", {"N", "N"}).input("b", {"N", 3});
  solve.sweep("N", {2, 17, 100}).in_place("x", "b").may_overwrite({"a"});
  solve.forward([=](auto& c) {
    const int n = c["N"];
    std::vector<int> pivots(n);
    if (slips) return LAPACKE_sgesv(LAPACK_COL_MAJOR, n, 3, c["a"], n, pivots.data(), c["x"], n);
    return LAPACKE_sgesv(LAPACK_ROW_MAJOR, n, 3, c["a"], n, pivots.data(), c["x"], 3);
  });
  opcheck::Check eigh("eigh");
  eigh.define("w, v = eigh(a)").input("a", {20, 20}).in_place("v", "a").forward([=](auto& c) {
    return LAPACKE_ssyev(LAPACK_ROW_MAJOR + slips, 'V', 'L', 20, c["v"], 20, c["w"]);
  });
  for (const opcheck::Check& each : {fft, inverse, solve, eigh}) {
    const opcheck::Result result = each.run();
    std::cout << result.verdict() << ' ';
    std::cerr << result;
  }
}
"""


def test_fftw_and_lapack(opcheck, plain_build):
    Path("main.cpp").write_text(LIBRARIES)
    folder = opcheck.build / "lib/opcheck"
    libraries = f"-L{folder} -Wl,-rpath,{folder} -lopcheck_caller -lfftw3 -lfftw3f -llapacke"
    subprocess.run(["c++", f"-I{opcheck.root}/include", "main.cpp", *libraries.split()], check=True)
    for words, verdict in (([], "passed"), (["slip"], "failed")):
        done = subprocess.run(["./a.out", *words], capture_output=True, text=True)
        assert done.stdout.split() == [verdict] * 4, done.stderr
