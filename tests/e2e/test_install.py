"""The tarball, an installation whose source is gone, and the Python package."""

import os
import re
import shutil
import sys

import pytest
from harness import BUILD, ROOT, Farm

pytestmark = [pytest.mark.external, pytest.mark.xdist_group("install")]
PROGRAMS = ["gpufarm", "gpufarm-report", "gpufarm-ctl"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    builder = Farm(tmp_path_factory.mktemp("install"))
    source = builder / "source"
    builder.call("make", "-s", "-C", BUILD, "distdir", f"distdir={source}")
    builder.call("env", "-C", source, "./configure", f"--prefix={builder / 'prefix'}", "CFLAGS=-O0")
    builder.call("make", "-s", "-C", source, "install", patience=600)
    shutil.rmtree(source)
    return builder / "prefix"


def test_an_installation_runs_warm_tasks(farm, prefix):
    (farm / "task.py").write_text("import json\n")
    farm.write(f"{sys.executable} task.py")
    farm.env["PATH"] = f"{prefix / 'bin'}:{os.environ['PATH']}"
    farm.run("--preload", "json")
    assert farm.tasks()[0]["attempts"][0]["flags"] == ["warm"]


def test_the_modulefile_names_what_is_installed(prefix):
    (modulefile,) = (prefix / "share/modulefiles/gpufarm").iterdir()
    paths = dict(re.findall(r"prepend-path (\w+) \{(.*)\}", modulefile.read_text()))
    assert sorted(os.listdir(paths["PATH"])) == sorted(PROGRAMS)
    assert os.path.exists(f"{paths['MANPATH']}/man5/gpufarm-tasks.5")
    sources = [path.name for path in (ROOT / "python/gpufarm").iterdir() if path.is_file()]
    assert sorted(os.listdir(f"{paths['PYTHONPATH']}/gpufarm")) == sorted(sources)
    assert f'version = "{modulefile.name}"' in (ROOT / "python/pyproject.toml").read_text()


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_manual_covers_every_option(farm, prefix, program):
    page = (prefix / f"share/man/man1/{program}.1").read_text().replace("\\-", "-")
    options = set(re.findall(r"--[a-z][a-z-]+", farm.call(program, "--help").stdout))
    assert options
    assert {option for option in options if option not in page} == set()


def test_completion(farm, prefix):
    script = f". {prefix}/share/bash-completion/completions/gpufarm; _gpufarm gpufarm --fre gpufarm"
    assert farm.call("bash", "-c", f"{script}; echo $COMPREPLY").stdout == "--fresh\n"


def test_the_report_links_no_mpi(farm, prefix):
    libraries = farm.call("ldd", prefix / "bin/gpufarm-report").stdout
    assert "libcjson" in libraries
    assert not re.search("libmpi|libhwloc", libraries)
