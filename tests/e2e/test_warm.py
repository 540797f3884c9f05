"""What a warm start holds equal to a cold one."""

import importlib.util
import os
import signal
from textwrap import dedent

import pytest
import standins
from harness import Farm, is_alive, require, wait_for
from warm import HEAVY, assert_equal_and_warm, cold_and_warm, create, results

WHO = """
    import os, sys
    print(sys.argv, getattr(sys, "orig_argv", ""), sys.path, sys.flags, sys.executable, os.getcwd())
    print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__))
    print(list(globals()), sys.modules["__main__"].__dict__ is globals(), __debug__)
"""

# Each case is a line, in which {} stands for a script, and that script.
CASES = {
    "argv_main_and_path": ("python {} 'a b' '' -m é", WHO),
    "interpreter_flags": ("python -O -W error ./{}", WHO),
    "module": ("python -um package.tool x", ""),
    "package": ("python -m package", ""),
    "directory": ("#GPUFARM task dir=package\nPYTHONPATH=.. python ../{}", WHO),
    "environment": (
        "A='1 2' B=$GPUFARM_TASK_ID python {}",
        """
        import os
        varying = ("SLOT", "ATTEMPT", "SESSION", "PORT", "ENDPOINT")
        own = sorted(name + "=" + value for name, value in os.environ.items())
        seen_by_children = sorted(os.popen("env -0").read().split("\\0"))
        print([e for e in own + seen_by_children if not e.partition("=")[0].endswith(varying)])
        """,
    ),
    "buffered_streams": (
        "PYTHONUNBUFFERED= python {} < package/tool.py",
        """
        import os, sys
        for s in sys.stdin, sys.stdout, sys.stderr:
            print(s, s.buffer, s.seekable(), s.line_buffering, s.write_through, s.errors)
        print(input() + input())
        print("comes first", file=sys.stderr)
        for i in range(3000):
            print(i, file=sys.stderr if i % 100 == 0 else sys.stdout)
        print(len(os.listdir("/proc/self/fd")))
        """,
    ),
    "unbuffered_streams": (
        "python {}",
        "import sys; print(1, end=''); print(2, file=sys.stderr); print(sys.stdout.buffer)",
    ),
    "redirections": (
        "python {} > out.txt 2>> err.txt",
        "import sys; print('x', flush=True); sys.exit(len(open('out.txt').read()))",
    ),
    "signals": (
        "python {}",
        """
        import os, signal
        print([signal.getsignal(number) for number in range(1, 32)], os.getpgrp() == os.getpid())
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
        """,
    ),
    "interrupt": ("python {}", "raise KeyboardInterrupt"),
    "traceback": (
        "python {}",
        """
        def fail():
            try:
                1 / 0
            finally:
                [][0]
        fail()
        """,
    ),
    "module_traceback": ("python -m package.broken", ""),
    "own_excepthook": (
        "python {}",
        """
        import sys, traceback
        sys.excepthook = lambda kind, error, trace: print(traceback.format_tb(trace))
        raise ValueError
        """,
    ),
    "warnings": ("python {}", "import warnings; warnings.warn('old', DeprecationWarning); 1 is 1"),
    "exit_code": ("python {}", "import sys; sys.exit(7)"),
    "exit_message": ("python {}", "raise SystemExit('no data')"),
    "atexit_threads_and_finalisers": (
        "python {}",
        """
        import atexit, heavy, os, threading
        class Noisy:
            def __del__(self):
                print("finalised")
        noisy = Noisy()
        atexit.register(print, "atexit")
        heavy.unclosed = os.fdopen(os.dup(1), "w")
        heavy.unclosed.write("never closed")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
        print(threading.current_thread().name, threading.active_count())
        """,
    ),
    "multiprocessing": (
        "python {}",
        """
        import multiprocessing
        def square(x):
            return x * x
        if __name__ == "__main__":
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(square, [2, 3]))
        """,
    ),
    "hash_seed": ("PYTHONHASHSEED=5 python {}", "print(hash('text'))"),
    "python_path": ("PYTHONPATH=package python {}", "import tool"),
    "library_path": (
        "LD_LIBRARY_PATH=/nowhere python {}",
        "print(b'LD_LIBRARY_PATH=/nowhere' in open('/proc/self/environ', 'rb').read())",
    ),
    "variable_read_by_python": ("MODE=fast python {}", "import heavy; print(heavy.MODE)"),
    "variable_read_by_c": ("NATIVE=1 python {}", "import heavy; print(heavy.NATIVE)"),
    "variable_set_by_the_module": ("python {}", "import heavy, os; print(os.environ['SET'])"),
    "variable_set_after_the_import": (
        "python {}",
        "import heavy, os; os.environ['MODE'] = 'late'; print(heavy.MODE)",
    ),
    "thread_count": ("OMP_NUM_THREADS=7 python {}", "import heavy; print(heavy.THREADS)"),
    "file_left_open": ("python {}", "import heavy; print(heavy.source.read())"),
    "seed_set_by_the_module": ("python {}", "import heavy, random; print(random.random())"),
}

FILES = {
    "heavy.py": """
        import ctypes, multiprocessing, os, random, sys
        MODE, THREADS = os.environ.get("MODE"), os.getenv("OMP_NUM_THREADS")
        NATIVE = bool(ctypes.CDLL(None).getenv(b"NATIVE"))
        os.environ["SET"] = "by heavy"
        source = open(__file__, "rb", buffering=0)
        random.seed(3)
        sys.path.insert(0, "/added")
    """,
    "package/__init__.py": "import heavy, sys; print(sys.argv)",
    "package/__main__.py": WHO,
    "package/tool.py": WHO,
    "package/broken.py": "1 / 0",
}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("warm"))
    scripts = {f"case_{name}.py": "import heavy\n" + dedent(s) for name, (_, s) in CASES.items()}
    create(farm, {**FILES, **scripts})
    lines = [line.format(script) for (line, _), script in zip(CASES.values(), scripts)]
    return dict(zip(CASES, cold_and_warm(farm, "heavy", *lines, slots=1)))


@pytest.mark.parametrize("case", CASES)
def test_equal_to_a_cold_start(pairs, case):
    assert_equal_and_warm(*pairs[case])


def test_one_import_serves_tasks_whose_variables_it_does_not_read(farm):
    create(farm, {"heavy.py": HEAVY, "a.py": "import heavy, os; print(heavy.PID, os.getenv('N'))"})
    farm.write(*(f"N={n} python a.py" for n in range(6)))
    printed = [result.output.split() for result in results(farm, "--preload", "heavy", slots=1)]
    assert [n for _, n in printed] == list("012345")
    assert len({pid for pid, _ in printed}) == 1
    wait_for(lambda: not is_alive(printed[0][0]))


@pytest.mark.parametrize("package, imports", [("tqdm", 2), ("unknown", 3)])
def test_a_package_that_looks_for_its_own_settings_depends_on_no_others(farm, package, imports):
    search = "FOUND = [item for item in os.environ.items() if item[0].startswith('TQDM_')]"
    files = {
        f"site-packages/{package}/__init__.py": "from .utils import *",
        f"site-packages/{package}/utils.py": HEAVY + search,
        "a.py": f"from {package} import *; print(FOUND); print(PID, file=open('pids', 'a'))",
    }
    create(farm, files)
    lines = [f"{words} python a.py" for words in ("SEED=1", "SEED=2", "SEED=2 TQDM_NCOLS=9")]
    for pair in cold_and_warm(farm, package, *lines, slots=1, env={"PYTHONPATH": "site-packages"}):
        assert_equal_and_warm(*pair)
    assert len(set(farm.lines("pids")[len(lines) :])) == imports


def test_what_the_import_prints_reaches_the_tasks_that_import(farm):
    noisy = "import sys; print('out'); print('err', file=sys.stderr)"
    create(farm, {"noisy.py": noisy, "a.py": "import noisy; print(1)", "b.py": "print(2)"})
    for pair in cold_and_warm(farm, "noisy", "python a.py", "python a.py", "python b.py"):
        assert_equal_and_warm(*pair)


@pytest.mark.parametrize(
    "launcher", [[], pytest.param(["mpirun", "--oversubscribe", "-n", "2"], marks=pytest.mark.mpi)]
)
def test_the_tasks_of_a_card_share_an_import_that_saw_that_card(farm, launcher):
    cards = standins.install(farm, 2)
    farm.launcher = launcher
    heavy = HEAVY + "CARD = os.environ['CUDA_VISIBLE_DEVICES']"
    script = "import heavy, os; print(heavy.PID, heavy.CARD, os.environ['CUDA_VISIBLE_DEVICES'])"
    create(farm, {"heavy.py": heavy, "a.py": script})
    farm.write(*["python a.py"] * 12)
    found = results(farm, "--preload", "heavy", "--per-gpu", "2", slots=None)
    assert all(result.warm for result in found)
    servers = {tuple(result.output.split()) for result in found}
    assert len(servers) == len(cards) and all(seen == own for _, seen, own in servers)


def test_binding_is_the_tasks_own(farm):
    script = "import heavy, os; print(os.environ['GPUFARM_SLOT'], os.sched_getaffinity(0))"
    create(farm, {"heavy.py": HEAVY, "a.py": script})
    pairs = cold_and_warm(farm, "heavy", "python a.py", "python a.py")
    assert all(warm.warm for _, warm in pairs)
    assert {warm.output for _, warm in pairs} == {cold.output for cold, _ in pairs}


def test_a_library_that_remembers_its_cpus_remembers_the_tasks_own(farm):
    """LLVM's OpenMP reads them where Python cannot see, and restores them after every fork."""
    library = """
        import ctypes, os
        libc, mask = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.sched_getaffinity(0, len(mask), mask)
        os.register_at_fork(after_in_child=lambda: libc.sched_setaffinity(0, len(mask), mask))
    """
    script = """
        import openmp, os, time
        time.sleep(0.1)
        if os.fork():
            os.wait()
        else:
            print(os.environ["GPUFARM_SLOT"], os.sched_getaffinity(0))
    """
    create(farm, {"openmp.py": library, "a.py": script})
    pairs = cold_and_warm(farm, "openmp", *["python a.py"] * 8)
    assert all(warm.warm for _, warm in pairs)
    assert {warm.output for _, warm in pairs} <= {cold.output for cold, _ in pairs}


def check_random_numbers(farm, modules, imports, draws, seed):
    script = f"{imports}\nimport sys\nif sys.argv[1:]: {seed}\nprint({draws})"
    create(farm, {"a.py": script})
    *unseeded, seeded = cold_and_warm(
        farm, modules, *["python a.py"] * 2, "python a.py seed", slots=1
    )
    first, second = (warm.output.split() for _, warm in unseeded)
    assert all(warm.warm for _, warm in unseeded)
    assert first and all(a != b for a, b in zip(first, second))
    assert_equal_and_warm(*seeded)


def test_numpy_and_python_draw_their_own_numbers(farm):
    require(importlib.util.find_spec("numpy"), "needs NumPy")
    create(
        farm,
        {"heavy.py": "import numpy, random\nr = random.Random()\ng = numpy.random.default_rng()"},
    )
    check_random_numbers(
        farm,
        "heavy",
        "import heavy, numpy, random",
        "random.random(), heavy.r.random(), numpy.random.rand(), heavy.g.random()",
        "random.seed(1); heavy.r.seed(1); numpy.random.seed(1); heavy.g = heavy.r",
    )


GENERATOR = "def f(write=os.write):\n try: yield\n finally: write(1, b'closed')\ng = f(); next(g)\n"
ENDINGS = {
    "c_buffer": "ctypes.CDLL(None).printf(b'from C')",
    "open_file": "package.unclosed = open(os.dup(1), 'w'); package.unclosed.write('text')",
    "del": "package.kept = type('Noisy', (), {'__del__': lambda _, w=os.write: w(1, b'del')})()",
    "generator": GENERATOR,
    "generator_that_prints": "def f():\n try: yield\n finally: print('closed')\ng = f(); next(g)",
    # A package that holds one of the script's functions thereby holds all its variables.
    "generator_held_by_the_package": GENERATOR + "package.f = f",
    "c_destructor_held_by_the_package": """
        package.f = lambda: 0
        new = ctypes.pythonapi.PyCapsule_New
        new.restype = ctypes.py_object
        # The capsule's first byte is its reference count, so puts prints an empty line.
        capsule = new(b"pointer", None, ctypes.CDLL(None).puts)
    """,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_quick_exit_after_installed_packages_loses_nothing(farm, ending):
    script = "import ctypes, os, package\n" + dedent(ENDINGS[ending])
    create(farm, {"site-packages/package.py": "import ctypes", "a.py": script})
    (pair,) = cold_and_warm(farm, "package", "PYTHONPATH=site-packages python a.py")
    assert_equal_and_warm(*pair)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_torch_draws_its_own_numbers_on_its_own_threads(farm):
    draws = "torch.rand(1).item(), torch.initial_seed()"
    check_random_numbers(farm, "torch", "import torch", draws, "torch.manual_seed(1)")
    create(farm, {"b.py": "import torch; print(torch.get_num_threads())"})
    lines = (f"OMP_NUM_THREADS={n} python b.py" for n in (1, 2))
    for pair in cold_and_warm(farm, "torch", *lines, slots=1):
        assert_equal_and_warm(*pair)


def test_timeouts_accounting_and_clean_up(farm):
    script = """
        import heavy, subprocess, time
        print(subprocess.Popen(["sleep", "100"], start_new_session=True).pid, flush=True)
        memory = b"x" * 50_000_000
        time.sleep(100)
    """
    create(farm, {"heavy.py": HEAVY, "a.py": script})
    farm.write("python a.py")
    (result,) = results(farm, "--preload", "heavy", "--timeout", "2s")
    assert result.warm and result.ending == ("timeout", None, signal.SIGTERM)
    assert not is_alive(int(result.output))
    attempt = farm.tasks()[0]["attempts"][0]
    assert attempt["max_rss_bytes"] > 50_000_000 and attempt["cpu_seconds"] > 0


def test_nothing_outlives_a_killed_farm(farm):
    script = "import heavy, os, time; print(heavy.PID, os.getpid(), flush=True); time.sleep(100)"
    create(farm, {"heavy.py": HEAVY, "a.py": script})
    farm.write("python3 a.py > pids")
    process = farm.start("--preload", "heavy")
    server, task = wait_for(lambda: farm.lines("pids"))[0].split()
    assert server != task
    process.kill()
    wait_for(lambda: not is_alive(server) and not is_alive(task))


def test_a_farm_can_be_stopped_while_it_preloads(farm):
    slow = (
        "import os, time\nwith open('pid', 'w') as f: print(os.getpid(), file=f)\ntime.sleep(100)"
    )
    create(farm, {"slow.py": slow, "a.py": "import slow"})
    farm.write("python3 a.py")
    process = farm.start("--preload", "slow")
    (server,) = wait_for(lambda: farm.lines("pid"))
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait(60) == 3
    wait_for(lambda: not is_alive(server))
    assert farm.states() == ["pending"]
