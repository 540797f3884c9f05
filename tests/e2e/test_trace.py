"""Which files a line is seen to use, and that being watched changes nothing for it."""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from harness import BUILD, require
from warm import create

PROJECT = {
    "main.py": "import sys\nsys.path.append('src')\nimport model\nopen('conf/a.yaml').read()\n",
    "src/model.py": "import layers.deep\n",
    "src/layers/deep.py": "",
    "src/unused.py": "",
    "conf/a.yaml": "lr: 1\n",
}
USED = {"main.py", "src/model.py", "src/layers/deep.py", "conf/a.yaml"}


@pytest.fixture(autouse=True)
def _python_of_the_tests(farm):
    farm.env["PATH"] = f"{Path(sys.executable).parent}:{farm.env['PATH']}"


def trace(farm, line, **keywords):
    """From each file to its use, and from each package to its version."""
    output = farm.call(BUILD / "tests/trace-line", line, **keywords).stdout
    pairs = (row.split(" ", 1) for row in output.splitlines())
    return {name.removeprefix(f"{farm.folder}/"): word for word, name in pairs}


def files(farm, line, **keywords):
    return {name: word for name, word in trace(farm, line, **keywords).items() if word.isalpha()}


def run_script(farm, text, **keywords):
    create(farm, {"s.py": text})
    found = files(farm, "python s.py", **keywords)
    assert found.pop("s.py") == "read"
    return found


@pytest.mark.parametrize(
    "line",
    [
        "python main.py",
        "python -m main",
        "python -I -S main.py",
        "PYTHONPATH=elsewhere python main.py | cat",
        "PYTHONPYCACHEPREFIX=$PWD/compiled python main.py",
        "cd conf && env -i -C .. $(which python) main.py",
        "timeout 1m sh -c 'python main.py'",
        "chrt -o 0 python main.py",
        "mpirun -n 1 python main.py",
        "ulimit -S -v 250000; python main.py",
        """python -c 'import os; os.system("python main.py")'""",
        """python -c 'import subprocess as s, sys; s.run([sys.executable, "main.py"], env={})'""",
    ],
)
def test_modules_and_data_are_seen_with_and_without_bytecode(farm, line):
    create(farm, PROJECT)
    for _ in range(2):
        assert files(farm, line) == dict.fromkeys(USED, "read")


def test_what_shell_scripts_run_is_seen_at_any_depth(farm):
    inner = '#!/bin/sh\n. "$(dirname "$0")/../env.sh"\n$SOLVER\nmy-tool fit.R <in.$1 >out.$1\n'
    create(farm, {"run.sh": "bin/inner 7", "bin/inner": inner, "in.7": "", "fit.R": ""})
    create(farm, {"env.sh": "SOLVER='nice ./solver' PATH=$PWD/bin:$PATH"})
    (farm / "bin/inner").chmod(0o755)
    for program in "solver", "bin/my-tool":
        shutil.copy2("/bin/true", farm / program)
    read = "run.sh", "bin/inner", "env.sh", "solver", "bin/my-tool", "fit.R", "in.7"
    assert files(farm, "bash run.sh") == {**dict.fromkeys(read, "read"), "out.7": "written"}


def test_a_script_without_a_first_line_is_followed(farm):
    create(farm, {**PROJECT, "plain": "python main.py"})
    (farm / "plain").chmod(0o755)
    for line in "./plain", "cd . && ./plain", "nice ./plain":
        assert files(farm, line).keys() == {*USED, "plain"}


def test_a_program_that_is_found_through_the_path_is_seen(farm):
    shutil.copy2("/bin/true", farm / "solver")
    for line in "solver", "true && solver":
        assert files(farm, line, env={"PATH": f"{farm.folder}:/bin"}) == {"solver": "read"}


def test_a_program_that_the_task_builds_is_no_input(farm):
    create(farm, {"a.c": "int main(void) { return 0; }\n"})
    assert files(farm, "(cc a.c && ./a.out)") == {"a.out": "appended"}


def test_an_extension_is_seen(farm):
    create(farm, {"a.c": "int answer = 42;\n"})
    farm.call("cc", "-shared", "-o", "liba.so", "a.c")
    assert run_script(farm, "import ctypes; ctypes.CDLL('./liba.so')") == {"liba.so": "read"}


def test_each_way_to_change_a_file(farm):
    create(farm, dict.fromkeys(["state", "results", "kept", "patched", "old", "real/x"], "text"))
    (farm / "link").symlink_to("real")
    script = """
        import os, shutil, tempfile
        open("state").read()
        open("state.tmp", "w").close()
        os.replace("state.tmp", "state")
        open("results").read()
        open("results", "a").write("more")
        open("kept", "r+").read()
        open("patched", "r+").write("longer text")
        open("old").read()
        os.remove("old")
        open("link/x").read()
        open("real/x", "w").close()
        os.mkdir("part")
        open("part/weights", "w").close()
        os.rename("part", "whole")
        open("whole/weights").read()
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            shutil.copy("state", scratch)
    """
    assert run_script(farm, script) == {
        **dict.fromkeys(["state", "real/x", "whole/weights"], "written"),
        **dict.fromkeys(["results", "patched", "link/x"], "appended"),
        "kept": "read",
        "old": "removed",
    }


def test_a_file_that_is_written_as_it_was_is_told_apart(farm):
    create(farm, dict.fromkeys(["same", "renamed", "other"], "x" * 200_000))
    script = """
        import os, pathlib
        for name, last in ("same", "x"), ("part", "x"), ("other", "y"), ("new", "x"), ("new", "x"):
            pathlib.Path(name).write_text("x" * 199_999 + last)
        os.rename("part", "renamed")
    """
    assert run_script(farm, script) == {
        **dict.fromkeys(["same", "renamed"], "rewritten"),
        **dict.fromkeys(["other", "new"], "written"),
    }


def test_file_tools_are_seen(farm):
    create(farm, {"template": "X"})
    line = "sed s/X/1/ template | tee part; mv part whole; cp whole copy; rm copy"
    assert files(farm, line) == {"template": "read", "whole": "written"}


def test_forks_threads_closed_descriptors_and_a_kill_lose_nothing(farm):
    names = [f"data/{number}" for number in range(3000)]
    create(farm, dict.fromkeys([*names, "last"], ""))
    script = """
        import concurrent.futures as futures, os
        def read(number):
            open(f"data/{number}").close()
        with futures.ProcessPoolExecutor(3) as forks, futures.ThreadPoolExecutor(3) as threads:
            list(forks.map(read, range(2000), chunksize=50))
            list(threads.map(read, range(1000, 3000)))
        os.closerange(0, 1000)
        open("last")
        os.kill(os.getpid(), 9)
    """
    assert run_script(farm, script, status=1) == dict.fromkeys([*names, "last"], "read")


def test_caches_settings_and_installed_software_are_left_out(farm):
    temporary = farm.env["TMPDIR"]
    others = [
        "home/.cache/model.bin",
        "home/.toolrc",
        "hub/model.bin",
        ".git/HEAD",
        "venv/pyvenv.cfg",
        "venv/bin/tool",
        "venv/lib/site-packages/a/data.txt",
        "src/mine.egg-info/PKG-INFO",
        f"{temporary}/staged.dat",
        "/etc/passwd",
    ]
    own = ["home/data.txt", ".env", "bin/tool", "lib/a.py", "venv/src/editable.py"]
    create(farm, dict.fromkeys(others[:-1] + own, ""))
    script = f"import os\nfor name in {others + own}: open(name)\nos.environ['HF_HOME'] = 'hub'"
    assert run_script(farm, script, env={"HOME": str(farm / "home")}) == dict.fromkeys(own, "read")


def test_packages_are_those_that_were_imported(farm):
    site = {
        "Tidy_Name-2.1.dist-info/RECORD": "tidy_name/__init__.py,,\n",
        "tidy_name/__init__.py": "",
        "space_a-1.0.dist-info/RECORD": "space/a/__init__.py,,\n",
        "space/a/__init__.py": "",
        "space_b-3.0.dist-info/RECORD": "space/b/__init__.py,,\n",
        "space/b/__init__.py": "",
        "Old-0.9-py3.9.egg-info/top_level.txt": "single\n",
        "single.py": "",
    }
    create(farm, {f"site-packages/{name}": text for name, text in site.items()})
    found = trace(farm, "PYTHONPATH=site-packages python -c 'import tidy_name, space.a, single'")
    assert found.items() >= {"Tidy_Name": "2.1", "space_a": "1.0", "Old": "0.9"}.items()
    assert not {"space_b", "pytest"} & found.keys()
    assert trace(farm, "python -c 'import pytest'")["pytest"] == version("pytest")


@pytest.mark.parametrize("preload", [None, "", "libm.so.6"])
def test_a_task_finds_what_it_would_without_a_trace(farm, preload):
    script = """
        import os, sys
        print(sys.path, sys.flags, sorted(sys.modules), sys.marked, flush=True)
        print(sorted(os.environ.items()), os.listdir("/proc/self/fd"), flush=True)
        print(os.system('echo "it\\'s" $0; env | sort; exit 3'), flush=True)
        os.execvp("printenv", ["printenv"])
    """
    create(farm, {"s.py": script, "own/sitecustomize.py": "import sys\nsys.marked = True\n"})
    env = {"PYTHONPATH": "own", **({} if preload is None else {"LD_PRELOAD": preload})}
    line = "(export -p; python s.py) >&2"
    traced = farm.call(BUILD / "tests/trace-line", line, env=env)
    assert "own/sitecustomize.py" in traced.stdout
    assert traced.stderr == farm.call("bash", "-c", line, env=env).stderr


def test_a_compiled_program_is_not_given_the_library(farm):
    maps = farm.call(BUILD / "tests/trace-line", "(true); sort /proc/self/maps").stderr
    assert "libc.so" in maps and "gf-trace" not in maps


def test_a_container_with_another_c_library_is_left_alone(farm):
    require(farm.call("unshare", "-m", "true", status=None).returncode == 0, "needs namespaces")
    loader = next(word for word in farm.call("ldd", "/bin/sh").stdout.split() if "/ld-" in word)
    shutil.copy(loader, farm / "loader")
    inside = f"mount --bind loader {loader} && sh -c 'cat /proc/self/maps; env'"
    output = farm.call(BUILD / "tests/trace-line", f'unshare -m sh -c "{inside}"').stderr
    assert "libc.so" in output
    assert not [word for word in ("gf-trace", "LD_PRELOAD", "GPUFARM_TRACE") if word in output]


def test_a_warm_task_has_the_preloaded_files_and_its_own_but_not_those_of_others(farm):
    child = "import subprocess, shared\nsubprocess.run(['python', 'child.py'])\n"
    create(farm, {"shared.py": "open('shared.cfg').close()\n", "shared.cfg": "", "child.py": ""})
    create(farm, {"a.py": "import shared, only_a\n", "only_a.py": "", "b.py": child})
    farm.write("python a.py", "python b.py")
    farm.run("--preload", "shared", slots=1)
    for name, counts in ("only_a.py", [2, 1]), ("child.py", [2, 2]), ("shared.cfg", [3, 3]):
        (farm / name).write_text("# edited\n")
        farm.run("--preload", "shared", "--stale", "redo", slots=1)
        assert [len(task["attempts"]) for task in farm.tasks()] == counts
    assert all("warm" in task["attempts"][-1]["flags"] for task in farm.tasks())
