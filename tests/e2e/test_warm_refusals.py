"""When a warm start could differ, the task starts cold and the report says why."""

import pytest
import standins
from harness import Farm
from warm import (
    HEAVY,
    assert_equal_and_cold,
    assert_equal_and_warm,
    cold_and_warm,
    create,
    results,
)

SHOW = "import heavy; print(heavy.MODE)"

# A line, in which {} stands for a script; that script; and the reason, or None if it starts warm.
TASKS = {
    "environ": ("python {}", "import os; os.environ['MODE'] = '1'\n" + SHOW, ":1 sets os.environ"),
    "alias": ("python {}", "from os import environ as e; e['MODE'] = '1'\n" + SHOW, "os.environ"),
    "helper": (
        "python {}",
        "import settings\n" + SHOW,
        "settings.py:2 sets os.environ before heavy",
    ),
    "function": ("python {}", "import tools; tools.set_up()\n" + SHOW, "tools.py:3 sets"),
    "uncalled_function": ("python {}", "import tools\n" + SHOW + "; tools.set_up()", None),
    "late_import": (
        "python {}",
        f"import os\ndef main():\n    {SHOW}\nos.environ['MODE'] = '1'\nmain()",
        "sets os.environ",
    ),
    "reading": (
        "python {}",
        "import os, sys; print(os.environ.get('A'), sys.path[0])\n" + SHOW,
        None,
    ),
    "path": ("python {}", "import sys; sys.path.insert(0, 'other')\n" + SHOW, "changes sys.path"),
    "shadow": ("python shadow/a.py", "", "random.py has the name of a preloaded module"),
    "syntax": ("python {}", "def", "cannot be read as Python source"),
    "missing": ("python absent.py", "", "cannot be read as Python source"),
    "missing_module": ("python -m absent", "", "cannot be found"),
    "inline": ("python -c 'print(1)'", "", "not 'python SCRIPT'"),
    "pipeline": ("python {} | cat", SHOW, "needs a shell"),
    "wrapper": ("other/python {}", SHOW, "wrapper script"),
    "opted_out": ("#GPUFARM task warm=no\npython {}", SHOW, "warm=no"),
}

FILES = {
    "heavy.py": "import os, random; MODE = os.environ.get('MODE')",
    "settings.py": "import os\nos.environ.setdefault('MODE', '2')",
    "tools.py": "import os\ndef set_up():\n    os.environ.update(MODE='3')",
    "other/heavy.py": "MODE = 'other'",
    "other/python": '#!/bin/sh\necho wrapped; exec python "$@"',
    "shadow/heavy.py": "import random",
    "shadow/random.py": "print('my own')",
    "shadow/a.py": "import heavy",
}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("cold"))
    scripts = {f"case_{name}.py": script for name, (_, script, _) in TASKS.items()}
    create(farm, {**FILES, **scripts})
    (farm / "other/python").chmod(0o755)
    lines = [line.format(script) for (line, _, _), script in zip(TASKS.values(), scripts)]
    return dict(zip(TASKS, cold_and_warm(farm, "heavy", *lines)))


@pytest.mark.parametrize("case", TASKS)
def test_tasks(pairs, case):
    if reason := TASKS[case][2]:
        assert_equal_and_cold(*pairs[case], reason)
    else:
        assert_equal_and_warm(*pairs[case])


# A module, and why nothing is forked after it.
MODULES = {
    "threads": "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
    "initialise the GPU": """
        import sys, types
        sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True)
    """,
    "keep": "log = open('log', 'w')",
    "shared memory": "import mmap; memory = mmap.mmap(-1, 10)",
    "unseeded": "import random; TOKEN = random.random()",
    "GPUFARM_TASK_ID": "import os; print(os.environ['GPUFARM_TASK_ID'])",
    "copy of os.environ": "import os; saved = dict(os.environ)",
    "sys.argv": "import sys; print(sys.argv[1:])",
    "ZeroDivisionError": "1 / 0",
    "died": "import os; os._exit(5)",
}


@pytest.mark.parametrize("reason", MODULES)
def test_modules(farm, reason):
    create(farm, {"heavy.py": MODULES[reason], "a.py": "import heavy; print('ran')"})
    (pair,) = cold_and_warm(farm, "heavy", "python a.py x")
    assert_equal_and_cold(*pair, reason)


@pytest.mark.external  # a sanitized stand-in cannot be loaded into Python
def test_the_driver_may_be_loaded_but_not_initialised(farm):
    standins.install(farm, 1)
    heavy = """
        import ctypes, os
        driver = ctypes.CDLL("libcuda.so.1")
        if os.getenv("EAGER"):
            driver.cuInit(0)
    """
    create(farm, {"heavy.py": heavy, "a.py": "import heavy; print(heavy.driver.cuInit(0))"})
    lazy, eager = cold_and_warm(farm, "heavy", "python a.py", "EAGER=1 python a.py", slots=None)
    assert_equal_and_warm(*lazy)
    assert_equal_and_cold(*eager, "initialise the GPU")


def test_a_modules_handlers_reach_only_the_tasks_that_import_it(farm):
    heavy = "import atexit; atexit.register(print, 'bye')"
    create(farm, {"heavy.py": heavy, "a.py": "import heavy", "b.py": "print(1)"})
    importing, other = cold_and_warm(farm, "heavy", "python a.py", "python b.py")
    assert_equal_and_warm(*importing)
    assert_equal_and_cold(*other, "install handlers")


def test_a_changed_module_is_imported_again(farm):
    create(farm, {"heavy.py": "V = 1", "a.py": "import heavy; print(heavy.V)"})
    farm.write("python a.py", "echo V = 22 > heavy.py", "python a.py", "python a.py")
    before, _, changed, after = results(farm, "--preload", "heavy", slots=1)
    assert [(r.output, r.warm) for r in (before, changed, after)] == [
        ("1\n", True),
        ("22\n", False),
        ("22\n", True),
    ]
    assert "heavy.py has changed" in changed.reason
    assert "heavy.py has changed" in farm.call("gpufarm-report", "tasks.txt").stdout


def test_a_dead_server_costs_one_cold_start(farm):
    killer = """
        import heavy, os
        assert heavy.PID != os.getpid()
        os.kill(heavy.PID, 9)
        while os.path.exists(f"/proc/{heavy.PID}/fd/0"):
            pass
    """
    create(farm, {"heavy.py": HEAVY, "kill.py": killer, "a.py": "import heavy"})
    farm.write("python kill.py", "python a.py", "python a.py")
    found = results(farm, "--preload", "heavy", slots=1)
    assert [(r.ending[0], r.warm) for r in found] == [
        ("done", True),
        ("done", False),
        ("done", True),
    ]
    assert "died" in found[1].reason


def test_a_bad_list_of_modules_is_refused(farm):
    farm.write("true")
    assert "not a list of Python modules" in farm.run("--preload", "a b", status=2).stderr


LAZY = {
    "lazy/__init__.py": """
        def __getattr__(name):
            if name != "Model":
                raise AttributeError(name)
            from .parts import Model
            return Model
    """,
    "lazy/parts.py": "import os; Model = os.environ.get('MODE')",
}
SET_MODE = "import lazy, os; os.environ['MODE'] = '1'\n"
USE = "print(lazy.Model)"


@pytest.mark.parametrize(
    "modules, script, reason",
    [
        ("lazy.Model", "import os; from lazy import Model; os.environ['MODE'] = '1'; 1 / 0", None),
        ("lazy.Model", SET_MODE + "from lazy import Model; print(Model)", "before lazy.Model"),
        ("lazy.Model", SET_MODE + USE, "may import lazy.Model after that"),
        ("lazy,lazy.parts", SET_MODE + USE, "may import lazy.parts after that"),
        ("lazy,lazy.parts", "import lazy, os; os.environ.update(MODE='1')\n" + USE, "may import"),
        ("lazy,lazy.parts", "import lazy, os; os.environ['UNREAD'] = '1'\n" + USE, None),
        ("lazy.Modle", "import lazy\n" + USE, "No module named 'lazy.Modle'"),
    ],
)
def test_parts_that_a_package_loads_on_demand(farm, modules, script, reason):
    create(farm, {**LAZY, "a.py": script})
    (pair,) = cold_and_warm(farm, modules, "python a.py")
    if reason:
        assert_equal_and_cold(*pair, reason)
    else:
        assert_equal_and_warm(*pair)
