"""opcheck::Check in projects of their own. tests/cpp has the rest."""

import os
import re
import subprocess
from pathlib import Path

MAIN = """#include <iostream>
#include <opcheck/check.h>
void halve(float* out, const float* x, int n, int ahead) {
  for (int i = 0; i < n; ++i) out[i] = x[i] / 2;
  *static_cast<const volatile float*>(x + n - 1 + ahead);
}
int main(int count, char**) {
  const opcheck::Result result = opcheck::Check("halve").define("x / 2").input("x", {"N"})
      .dim("N", 9).forward([=](auto& c) { halve(c["out"], c["x"], c["N"], count - 1); }).run();
  std::cout << result;
  return result ? 0 : 1;
}
"""


def shell(command, code=0):
    done = subprocess.run(
        command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == code, done.stdout[-3000:]
    return done.stdout


def test_the_starter_from_a_moved_install(opcheck, plain_build):
    subprocess.run(["cmake", "--install", opcheck.build, "--prefix", "first"], check=True)
    os.rename("first", "else where")
    command = shell("'else where/bin/opcheck' init linear --lang gtest").splitlines()[-1]
    assert "[  PASSED  ] 3 tests" in shell(command)
    assert "CMakeLists.txt is there already" in opcheck("init", "relu", "--lang", "gtest", code=2)
    assert not Path("relu_test.cpp").exists()
    included = next(Path("build").rglob("linear_test.cpp.o.d"), None)
    headers = included.read_text() if included else shell("ninja -C build -t deps")
    assert "opcheck/check.h" in headers
    assert not re.search("Eigen|boost|nlohmann", headers)

    test = Path("linear_test.cpp")
    test.write_text(test.read_text().replace("k < K;", "k < K / 8 * 8;"))
    text = shell(command, code=1).replace(f"{Path.cwd()}/", "")
    page = (opcheck.root / "docs/cpp.md").read_text()
    assert page.split("```text\n")[1].split("```")[0] in text


def test_a_plain_main_from_the_build_tree_under_address_sanitizer(opcheck):
    Path("main.cpp").write_text(MAIN)
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(plain CXX)\nfind_package(opcheck REQUIRED)\n"
        "add_executable(plain main.cpp)\ntarget_link_libraries(plain opcheck::check)\n"
    )
    flags = "-fsanitize=address -g -Wall -Wextra -Wpedantic -Werror -D_GLIBCXX_DEBUG"
    options = f"-DCMAKE_PREFIX_PATH={opcheck.build}", f"-DCMAKE_CXX_FLAGS={flags}"
    subprocess.run(
        ["cmake", "-B", "build", *options, "-DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON"], check=True
    )
    assert "1 passed, 0 failed" in shell("cmake --build build && build/plain")
    text = shell("build/plain ahead", code=1)
    assert re.search(r"#0 .* in halve.*main.cpp:5", text)
    assert "opcheck: this is 1 element past the end of x [9]" in text


def test_a_build_names_all_that_is_missing_and_how_to_install_it(opcheck):
    lacking = ["-DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON", "-DOPCHECK_SLEEF_LIBRARY="]
    text = " ".join(shell(f"cmake -S {opcheck.root} -B build {' '.join(lacking)}", code=1).split())
    assert "not found: Eigen 3.4 or 5, SLEEF." in text
    assert "sudo apt-get install libeigen3-dev libsleef-dev Or" in text
    assert "conda install -c conda-forge eigen sleef" in text
