"""pytest --opcheck. Without one of its options, it imports no framework and adds no hook."""

from typing import Any

_MARKER = (
    "opcheck(precision=None, exempt=None): what this test's kernel may do, such as "
    'precision={"multiply": "tf32"}; or the reason why --opcheck should not check it'
)


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("opcheck", "checking the tests' comparisons with opcheck")
    group.addoption(
        "--opcheck",
        action="store_true",
        help="Check each comparison of tensors again, and fail the tests of wrong kernels.",
    )
    group.addoption(
        "--opcheck-warn",
        action="store_true",
        help="Like --opcheck, but only report: no test changes its outcome.",
    )
    group.addoption(
        "--opcheck-emulate",
        action="store_true",
        help="Pretend that there is a GPU, and run Triton's compiled kernels on the CPU.",
    )
    for name, what in (
        ("json", "a JSON report"),
        ("html", "an HTML report, as one file that opens offline"),
    ):
        text = f"Write {what}. Without --opcheck, it implies --opcheck-warn."
        group.addoption(f"--opcheck-{name}", metavar="FILE", help=text)
    parser.addini(
        "opcheck_comparisons",
        "Your own comparison functions, each as name or module.name.",
        type="args",
    )
    parser.addini("opcheck_memory", "The memory limit for one comparison, in GB. Default: 4.")


def pytest_load_initial_conftests(early_config: Any) -> None:
    """A conftest.py may look for a GPU as soon as it is imported."""
    if early_config.known_args_namespace.opcheck_emulate:
        from opcheck.emulation.switch import emulate_cuda

        early_config.add_cleanup(emulate_cuda().close)


def pytest_configure(config: Any) -> None:
    config.addinivalue_line("markers", _MARKER)
    given = config.option
    if given.opcheck or given.opcheck_warn or given.opcheck_json or given.opcheck_html:
        from opcheck.audit.pytest_session import register

        register(config)
