"""In CI, scripts/skips refuses every way of not running a test, but for the lack of hardware."""

import os
import re
import subprocess
import sys

import pytest

from harness import ROOT

PYTHON_TESTS = {
    "test_cases.py": """
import pytest
def test_runs(): pass
def test_gpu(): pytest.skip("needs hardware: a GPU")
@pytest.mark.skipif(True, reason="needs hardware: two cores")
def test_cores(): pass
def test_module(): pytest.importorskip("no_such_module")
def test_mention(): pytest.skip("nobody needs hardware: it is too slow")
def test_silent(): pytest.skip()
@pytest.mark.xfail(reason="a known bug")
def test_broken(): assert False
""",
    "test_whole_file.py": "import pytest\npytest.skip('later', allow_module_level=True)",
}

CTEST_PROJECT = {
    "cases.cpp": """
#include <gtest/gtest.h>
TEST(Cases, Runs) {}
TEST(Cases, Gpu) { GTEST_SKIP() << "needs hardware: a GPU"; }
TEST(Cases, Tool) { GTEST_SKIP() << "needs a tool"; }
TEST(Cases, Inner) { GTEST_SKIP() << "needs a file"; }
TEST(Cases, DISABLED_Off) {}
""",
    "CTestTestfile.cmake": r"""
add_test(runs ./cases --gtest_filter=*.Runs)
add_test(gpu ./cases --gtest_filter=*.Gpu)
add_test(tool ./cases --gtest_filter=*.Tool)
set_tests_properties(gpu tool PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
add_test(inner ./cases --gtest_brief=1 --gtest_filter=*.Runs:*.Gpu:*.Inner)
add_test(inner_off ./cases --gtest_brief=1 --gtest_filter=*.Runs:*Off)
add_test(gpu_code sh -c "echo needs hardware: a second GPU; exit 77")
add_test(code sh -c "echo not today; exit 77")
set_tests_properties(gpu_code code PROPERTIES SKIP_RETURN_CODE 77)
add_test(off true)
set_tests_properties(off PROPERTIES DISABLED ON)
add_test(talkative seq 1000)
""",
}


def judge(report, ci):
    """The exit code, and the word that each test is listed with."""
    env = os.environ | {"CI": "true" if ci else ""}
    done = subprocess.run([ROOT / "scripts/skips", report], env=env, capture_output=True, text=True)
    lines = re.findall(r"^(skipped|REFUSED) (\w+)", done.stdout, re.MULTILINE)
    return done.returncode, {(name, word) for word, name in lines}


def assert_judged(report, hardware, others):
    allowed = {(name, "skipped") for name in hardware}
    assert judge(report, ci=True) == (int(bool(others)), allowed | {(name, "REFUSED") for name in others})
    assert judge(report, ci=False) == (0, allowed | {(name, "skipped") for name in others})


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


def test_in_pytest_only_the_lack_of_hardware_excuses_a_test(tmp_path):
    write(tmp_path, PYTHON_TESTS)
    run = [sys.executable, "-m", "pytest", "--junit-xml=report.xml"]
    hardware = ["test_gpu", "test_cores"]
    subprocess.run(run, cwd=tmp_path, check=True)
    others = ["test_module", "test_mention", "test_silent", "test_broken", "test_whole_file"]
    assert_judged(tmp_path / "report.xml", hardware, others)
    subprocess.run([*run, "test_cases.py", "-k", "runs or gpu or cores"], cwd=tmp_path, check=True)
    assert_judged(tmp_path / "report.xml", hardware, [])


def test_in_ctest_only_the_lack_of_hardware_excuses_a_test(tmp_path):
    write(tmp_path, CTEST_PROJECT)
    subprocess.run(["c++", "cases.cpp", "-o", "cases", "-lgtest_main", "-lgtest"], cwd=tmp_path, check=True)
    run = ["ctest", "--output-junit", "report.xml"]
    subprocess.run(run, cwd=tmp_path, check=True)
    others = ["tool", "inner", "inner_off", "code", "off", "talkative"]
    assert_judged(tmp_path / "report.xml", ["gpu", "gpu_code"], others)
    subprocess.run([*run, "-R", "runs|gpu"], cwd=tmp_path, check=True)
    assert_judged(tmp_path / "report.xml", ["gpu", "gpu_code"], [])


@pytest.mark.parametrize("text", [None, "<testsuite"], ids=["missing", "cut short"])
def test_a_report_that_cannot_be_read_is_no_pass(tmp_path, text):
    if text:
        (tmp_path / "report.xml").write_text(text)
    assert judge(tmp_path / "report.xml", ci=True) == (2, set())
