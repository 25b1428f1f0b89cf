"""The verdicts of pytest --opcheck on audited/verdicts_in_names.py."""

import re

from audits import AUDITED, run_pytest

VERDICTS = "right|wrong|unchecked|too_tight|reference_inaccurate|other_failure"


def test_each_comparison_gets_the_verdict_in_its_name(tmp_path):
    file = AUDITED / "verdicts_in_names.py"
    settings = "-o", "opcheck_comparisons=agrees", "-o", "opcheck_memory=0.1"
    run = run_pytest(tmp_path, file, "--opcheck", *settings)
    by_test = {}
    for case in run.cases:
        by_test.setdefault(case["id"].rpartition("::")[2].partition("#")[0], []).append(case)
    assert {name.partition("[")[0] for name in by_test} == set(
        re.findall(r"def (test_\w+)", file.read_text())
    ), run.text
    wanted = {name: re.search(VERDICTS, name)[0] for name in by_test}
    assert not [
        f"{case['id']}: {case['reason']}"
        for name, cases in by_test.items()
        for case in cases
        if case["audit"]["verdict"] != wanted[name]
    ]
    assert run.failed == {name for name, x in wanted.items() if x not in ("right", "unchecked")}

    def reasons(name):
        return [each["reason"] for each in by_test[name]]

    assert all("both sides come from kernels" in x for x in reasons("test_unchecked_two_kernels"))
    assert all("literal" in x for x in reasons("test_unchecked_literals"))
    assert "past the limit of 1,562,500" in reasons("test_unchecked_past_the_limit")[0]
    assert "it is exempt: it approximates" in reasons("test_unchecked_by_its_marker")[0]
    assert "would pass a tensor of zeros" in reasons("test_right_though_zeros_would_pass")[0]
    assert "zeros" not in reasons("test_both_plain[right]")[0]
    assert [x["order"] for x in by_test["test_both_gradients[f32-right]"]] == [1, 1, 1]
    assert [x["order"] for x in by_test["test_both_second_derivative[right]"]] == [2]
    (cause,) = by_test["test_wrong_since_the_kernel_itself_narrows"][0]["causes"]
    assert cause["allow"] == '@pytest.mark.opcheck(precision={"intermediate": "f16"})'
