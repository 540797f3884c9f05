"""Signals, deadlines and timeouts, and that no process is left behind by any of them."""

import os
import signal
import sys
import time
from pathlib import Path

import gpufarm
import pytest
from harness import is_alive, parent_of, wait_for

CHECKPOINTS = (
    "trap 'echo term >> got; sleep 0.3; touch saved; exit 0' TERM; "
    "test -e again || { sleep 100 & echo $$ >> pids; wait; }"
)
STUBBORN = "trap '' TERM; echo $$ >> pids; sleep 100"
DAEMON = "setsid env -i sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 100' &"


def pids(farm, count=1):
    wait_for(lambda: len(farm.lines("pids")) >= count)
    return [int(pid) for pid in farm.lines("pids")]


def outcomes(farm):
    return [[attempt["outcome"] for attempt in task["attempts"]] for task in farm.tasks()]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_checkpointing_task_is_interrupted_and_runs_again(farm, name):
    farm.write(CHECKPOINTS, "touch second")
    process = farm.start("--fresh", slots=1)
    pids(farm)
    process.send_signal(getattr(signal, name))
    assert process.wait() == 3
    assert (farm / "saved").exists()
    assert not (farm / "second").exists()
    assert "to continue: gpufarm --cpu-slots 1 tasks.txt" in farm.output()
    (farm / "again").touch()
    farm.run()
    assert outcomes(farm) == [["interrupted", "done"], ["done"]]


def test_a_repeated_term_counts_once(farm):
    farm.write(CHECKPOINTS)
    process = farm.start()
    pids(farm)
    process.terminate()
    wait_for(lambda: farm.lines("got"))
    process.terminate()
    assert process.wait() == 3
    assert farm.lines("got") == ["term"]
    assert (farm / "saved").exists()


def test_the_grace_covers_a_checkpoint_below_a_shell_that_dies_at_once(farm):
    (farm / "job.sh").write_text(CHECKPOINTS)
    farm.write("bash job.sh; echo after")
    process = farm.start()
    pids(farm)
    process.terminate()
    assert process.wait() == 3
    assert (farm / "saved").exists()


def test_a_task_that_was_signalled_before_the_farm_is_not_done(farm):
    farm.write(
        "trap 'exit 0' TERM; sleep 0.1; echo $$ >> pids; while :; do sleep 0.01; done",
        "echo $$ >> pids; exec sleep 100",
    )
    process = farm.start()
    tasks = pids(farm, 2)
    for pid in tasks:
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not any(map(is_alive, tasks)))
    process.terminate()
    assert process.wait() == 3
    assert outcomes(farm) == [["interrupted"], ["interrupted"]]


def test_a_task_that_ignores_term_is_killed_after_the_grace(farm):
    farm.write(STUBBORN)
    process = farm.start("--grace", "0.2s")
    (pid,) = pids(farm)
    process.terminate()
    assert process.wait() == 3
    assert not is_alive(pid)


def test_a_second_interrupt_kills_at_once(farm):
    farm.write(STUBBORN)
    process = farm.start("--grace", "1h")
    pids(farm)
    process.send_signal(signal.SIGINT)
    wait_for(lambda: "stopping" in farm.output())
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 3


@pytest.mark.parametrize(
    "options, env", [(["--time-limit", "1s"], {}), ([], {"PBS_WALLTIME": "1"})]
)
def test_the_farm_stops_for_its_deadline(farm, options, env):
    farm.write("sleep 100")
    assert "time limit" in farm.run(*options, env=env, status=3).stderr
    assert farm.states() == ["pending"]


def test_timeouts_and_retries(farm):
    farm.write("sleep 100", "#GPUFARM task timeout=1m retries=2", "test $GPUFARM_ATTEMPT = 3")
    farm.run("--timeout", "0.2s", "--retries", 1, status=1)
    assert outcomes(farm) == [["timeout", "timeout"], ["failed", "failed", "done"]]


@pytest.mark.parametrize("options", [[], ["--preload", "json"]])
def test_what_python_printed_before_its_timeout_is_in_the_log(farm, options):
    (farm / "job.py").write_text("import time; print('step 1'); time.sleep(1000)")
    (farm / "job.sh").write_text(f"{sys.executable} job.py")
    farm.write(f"{sys.executable} job.py", "bash job.sh")
    process = farm.start(*options)
    for task in 1, 2:
        wait_for(
            lambda task=task: (
                "step 1"
                in farm.call("gpufarm-report", "--log", task, "tasks.txt", status=None).stdout
            )
        )
    process.terminate()
    assert process.wait() == 3


def test_a_task_chooses_the_signal_that_stops_it(farm):
    line = "trap 'echo usr1 >> got; exit' USR1; trap 'echo term >> got; exit' TERM; "
    line += "echo $$ >> pids; sleep 100 & wait"
    with gpufarm.TaskFile(farm / "tasks.txt") as tasks:
        tasks.add(line, signal=signal.SIGUSR1)
        tasks.add(line)
    process = farm.start()
    pids(farm, 2)
    process.terminate()
    assert process.wait() == 3
    assert sorted(farm.lines("got")) == ["term", "usr1"]
    farm.write("#GPUFARM task signal=KILL", line)
    assert "not one of TERM" in farm.run(status=2).stderr


def test_the_deadline_is_the_sooner_of_timeout_and_time_limit(farm):
    (farm / "job.py").write_text("import os; print(os.getenv('GPUFARM_DEADLINE', 0))")
    line = f"{sys.executable} job.py >> deadlines"
    farm.write("#GPUFARM task timeout=10m", line, "#GPUFARM task timeout=2h", line, line)
    before = int(time.time())
    farm.run("--time-limit", "1h", "--preload", "json", "--order", "file", slots=1)
    after = time.time()
    for deadline, seconds in zip(farm.lines("deadlines"), [600, 3570, 3570]):
        assert before + seconds <= int(deadline) <= after + seconds
    assert all("warm" in task["attempts"][0]["flags"] for task in farm.tasks())
    farm.write("test -z ${GPUFARM_DEADLINE+set}")
    farm.run(env={"GPUFARM_DEADLINE": "1"})


def test_a_suspension_does_not_count_against_the_timeout(farm):
    farm.write("echo $$ >> pids; until test -e resumed; do sleep 0.01; done")
    process = farm.start("--timeout", "2s")
    (task,) = pids(farm)
    job = [process.pid, parent_of(task), task]
    for pid in job:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(2.5)
    for pid in job[:2]:
        os.kill(pid, signal.SIGCONT)
    time.sleep(0.1)
    (farm / "resumed").touch()
    os.kill(task, signal.SIGCONT)
    assert process.wait() == 0
    assert "suspended" in farm.tasks()[0]["attempts"][0]["flags"]


def test_fail_fast(farm):
    farm.write("false", "touch second")
    farm.run("--fail-fast", slots=1, status=3)
    assert farm.states() == ["failed", "pending"]


def test_leftovers_are_gone_before_the_card_is_reused(farm):
    farm.write(f"{DAEMON} until test -s pids; do sleep 0.01; done", "! test -e /proc/$(cat pids)")
    farm.run(slots=1)
    assert "leftovers_killed" in farm.tasks()[0]["attempts"][0]["flags"]


def test_a_straggler_may_finish(farm):
    farm.write("echo result > >(sleep 0.2; cat > out)", "grep result out")
    farm.run(slots=1)
    assert farm.tasks()[0]["attempts"][0]["flags"] == []


def test_no_process_outlives_a_killed_farm(farm):
    farm.write(f"{DAEMON} {STUBBORN}")
    process = farm.start()
    tasks = pids(farm, 2)
    os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, tasks)))


def supervisors(task):
    worker = parent_of(task)
    while Path(f"/proc/{worker}/comm").read_text() != "gf-worker\n":
        worker = parent_of(worker)
    return {"worker": [worker], "guard": [parent_of(worker)], "both": [parent_of(worker), worker]}


def kill_together(victims):
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in victims:
            os.kill(pid, number)


# Takes a lock that its child keeps, and fails if an earlier attempt still has it.
EXCLUSIVE = (
    "exec 9> lock; flock -n 9 || exit 1; test -e pids || { sleep 100 & echo $$ > pids; wait; }"
)

# The same, in processes that have nothing of the farm in their environment.
ANONYMOUS = f"env -i setsid --wait bash -c '{EXCLUSIVE}'"
PRELOADED = f"{sys.executable} job.py"


def start_exclusive(farm, line):
    (farm / "job.py").write_text(f"import os; os.execv('/bin/sh', ['sh', '-c', {ANONYMOUS!r}])")
    farm.write(line)
    process = farm.start(*["--preload", "json"] * (line == PRELOADED))
    pids(farm)
    wait_for(lambda: farm.states() == ["running"])
    return process, supervisors(pids(farm)[0])


@pytest.mark.parametrize("line", [EXCLUSIVE, ANONYMOUS, PRELOADED])
@pytest.mark.parametrize("victims", ["worker", "guard", "both"])
def test_a_killed_worker_costs_only_an_attempt(farm, victims, line):
    process, above = start_exclusive(farm, line)
    kill_together(above[victims])
    assert process.wait() == 0
    assert outcomes(farm) == [["interrupted", "done"]]


@pytest.mark.parametrize("line", [EXCLUSIVE, ANONYMOUS, PRELOADED])
def test_a_resume_first_ends_what_a_wholly_killed_farm_left(farm, line):
    process, above = start_exclusive(farm, line)
    kill_together([process.pid, *above["both"]])
    process.wait()
    farm.run()
    assert outcomes(farm) == [["interrupted", "done"]]


def test_a_task_that_kills_its_worker_does_not_loop_for_ever(farm):
    farm.write("kill -KILL $PPID; sleep 100")
    farm.run(status=1)
    assert farm.states() == ["failed"]


@pytest.fixture
def cgroup():
    made = []

    def make(controller):
        parent = Path("/sys/fs/cgroup") / controller
        if not os.access(parent / "tasks", os.W_OK):
            pytest.skip(f"needs a writable version 1 {controller} control group")
        made.append(parent / f"gpufarm-test-{os.getpid()}")
        made[-1].mkdir()
        return made[-1]

    yield make
    for path in made:
        wait_for(lambda path=path: not (path / "tasks").read_text())
        path.rmdir()


def test_an_out_of_memory_kill_is_named(farm, cgroup):
    group = cgroup("memory")
    (group / "memory.limit_in_bytes").write_text("30M")
    (group / "memory.swappiness").write_text("0")
    farm.write(f"echo $$ > {group}/tasks; exec tail /dev/zero")
    assert "out of memory" in farm.run(status=1).stderr


@pytest.mark.slow
def test_an_unkillable_process_takes_its_card_out_of_use(farm, cgroup):
    group = cgroup("freezer")
    (group / "freezer.state").write_text("FROZEN")
    farm.write(f"sleep 100 & echo $! > {group}/tasks; touch worked", "touch other")
    try:
        assert "cannot be killed" in farm.run().stderr
    finally:
        (group / "freezer.state").write_text("THAWED")
    assert farm.states() == ["done", "done"]


def test_other_tasks_go_on_while_a_killed_workers_process_will_not_die(farm, cgroup):
    group = cgroup("freezer")
    (group / "freezer.state").write_text("FROZEN")
    farm.write(
        f"test -e pids || {{ sleep 100 & echo $! > {group}/tasks; echo $$ > pids; wait; }}",
        "until test -e go; do sleep 0.01; done",
    )
    process = farm.start()
    try:
        victims = supervisors(pids(farm)[0])["both"]
        kill_together(victims)
        wait_for(lambda: not any(map(is_alive, victims)))
        (farm / "go").touch()
        wait_for(lambda: farm.states()[1:2] == ["done"])
        assert farm.states() == ["running", "done"]
    finally:
        (group / "freezer.state").write_text("THAWED")
    assert process.wait() == 0
