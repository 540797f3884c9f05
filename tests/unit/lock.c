#include <signal.h>
#include <sys/time.h>

#include "gpufarm/run/lock.h"
#include "run.h"

#define HOUR_US (3600 * GF_SECOND)
#define HOLDER "/lock/000007.holder"
#define IN_JOB ",\"cluster\":\"here\",\"job\":5,\"step\":1,\"restarts\":0,\"owns_step\":true"

enum { TAKEN, REFUSED };

static struct gf_lock *acquire(const char *run_dir)
{
    return gf_lock_acquire(run_dir, &(struct gf_lock_terms){.lease_us = HOUR_US}, &err);
}

/* The child ends without releasing the lock. */
static pid_t contend(const char *run_dir)
{
    pid_t child = fork();

    if (child == 0)
        _exit(acquire(run_dir) ? TAKEN : REFUSED);
    return child;
}

static bool is_waiting(pid_t child)
{
    return waitpid(child, NULL, WNOHANG) == 0;
}

static void beat(const char *path, int64_t age_us)
{
    int64_t time_us = gf_unix_us() - age_us;
    struct timeval time = {time_us / GF_SECOND, time_us % GF_SECOND};

    ck_assert_int_eq(utimes(path, (struct timeval[]){time, time}), 0);
}

static void hold_elsewhere(const char *path, int64_t age_us, const char *more_members)
{
    char *line = gf_format("{\"state\":\"held\",\"host\":\"far\",\"pid\":1,\"pid_space\":\"far\","
                           "\"uid\":%u,\"lease_us\":3600000000%s}\n",
                           geteuid(), more_members);

    put_text(path, line);
    beat(path, age_us);
    free(line);
}

/* Puts a squeue that gives these answers, and no other Slurm command, on the path. */
static void mock_slurm(const char *about_job, const char *about_steps)
{
    char *script = gf_format("#!/bin/sh\n[ -z \"$SQUEUE_USERS\" ] || exit 0\n"
                             "case \"$*\" in *--steps*) %s ;; *) %s ;; esac\n",
                             about_steps, about_job);

    put_text("squeue.new", script);
    chmod("squeue.new", 0755);
    rename("squeue.new", "squeue");
    free(script);
    clearenv();
    setenv("PATH", test_folder, 1);
    setenv("SLURM_CLUSTER_NAME", "here", 1);
    setenv("SQUEUE_USERS", "someone", 1);
}

START_TEST(a_lock_is_held_until_released)
{
    enter_test_folder();
    ck_assert(!gf_lock_is_live("new/run"));

    struct gf_lock *lock = acquire("new/run");

    ck_assert(lock && gf_lock_refresh(lock, &err) == 0 && gf_lock_is_live("new/run"));
    ck_assert_ptr_null(acquire("new/run"));
    ASSERT_MENTIONS(err.text, "a farm is already running in new/run, on ");
    gf_lock_release(lock);
    ck_assert(!gf_lock_is_live("new/run"));
    ck_assert_int_eq(exit_code_of(contend("new/run")), TAKEN);
    ck_assert(!gf_lock_is_live("new/run"));
    ck_assert_int_eq(exit_code_of(contend("new/run")), TAKEN);
    ck_assert_int_eq(access("new/run/lock/000002.holder", F_OK), -1);
}
END_TEST

START_TEST(a_suspended_holder_lives_and_a_killed_one_is_succeeded_at_once)
{
    enter_test_folder();

    pid_t holder = fork();

    if (holder == 0)
        _exit(acquire(RUN) && raise(SIGSTOP));
    ck_assert_int_eq(waitpid(holder, NULL, WUNTRACED), holder);
    ck_assert_ptr_null(acquire(RUN));
    kill(holder, SIGKILL);

    struct gf_lock *lock = acquire(RUN);

    ck_assert_ptr_nonnull(lock);
    gf_lock_release(lock);
}
END_TEST

START_TEST(other_files_are_left_alone)
{
    enter_test_folder();
    put_text(RUN "/lock/1.holder", "mine");
    ck_assert_int_eq(exit_code_of(contend(RUN)), TAKEN);
    ck_assert_int_eq(exit_code_of(contend(RUN)), TAKEN);
    ck_assert_int_eq(access(RUN "/lock/1.holder", F_OK), 0);
    ck_assert_ptr_null(acquire(RUN "/lock/1.holder"));
    ASSERT_MENTIONS(err.text, "Not a directory");
}
END_TEST

/* Fails if it ever finds another process inside. */
static int take_turns(int turns)
{
    while (turns) {
        struct gf_lock *lock = acquire(RUN);

        if (!lock)
            continue;
        if (mkdir("inside", 0700) < 0 || gf_lock_refresh(lock, &err) < 0 || rmdir("inside") < 0)
            return 1;
        gf_lock_release(lock);
        turns--;
    }
    return 0;
}

START_TEST(racing_successors_never_hold_it_together)
{
    pid_t racers[6];

    enter_test_folder();
    for (size_t i = 0; i < GF_COUNT(racers); i++)
        if ((racers[i] = fork()) == 0)
            _exit(take_turns(100));
    for (size_t i = 0; i < GF_COUNT(racers); i++)
        ck_assert_int_eq(exit_code_of(racers[i]), 0);
}
END_TEST

START_TEST(a_holder_learns_that_it_was_succeeded)
{
    enter_test_folder();

    struct gf_lock *lock = acquire(RUN);

    hold_elsewhere(RUN HOLDER, 0, "");
    ck_assert_int_eq(gf_lock_refresh(lock, &err), -1);
    ASSERT_MENTIONS(err.text, "another farm");
    gf_lock_release(lock);
    ck_assert(gf_lock_is_live(RUN));
}
END_TEST

/* The cases run side by side, since each takes a few heartbeats. */
START_TEST(a_holder_elsewhere_is_judged_by_its_heartbeat)
{
    enter_test_folder();
    mock_slurm("exit 0", "exit 0");
    hold_elsewhere("expired" HOLDER, 2 * HOUR_US, "");
    hold_elsewhere("leased" HOLDER, HOUR_US / 2, "");
    hold_elsewhere("stalled" HOLDER, 2 * HOUR_US, "");
    put_text("unborn" HOLDER, "");

    pid_t expired = contend("expired"), leased = contend("leased"), unborn = contend("unborn");
    pid_t stalled = contend("stalled");

    gf_sleep_us(GF_SECOND / 2);
    kill(stalled, SIGSTOP);
    ck_assert(!gf_lock_is_live("expired"));
    ck_assert_int_eq(exit_code_of(expired), TAKEN);
    ck_assert_int_eq(exit_code_of(unborn), TAKEN);
    kill(stalled, SIGCONT);
    gf_sleep_us(GF_SECOND / 2);
    ck_assert(is_waiting(leased) && is_waiting(stalled));
    beat("leased" HOLDER, 0);
    beat("stalled" HOLDER, 2 * HOUR_US); /* a clock that is far behind */
    ck_assert_int_eq(exit_code_of(leased), REFUSED);
    ck_assert_int_eq(exit_code_of(stalled), REFUSED);
}
END_TEST

START_TEST(slurm_spares_the_wait_for_a_job_that_is_over)
{
    static const char *const answers[][2] = {
        {"echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1", "exit 1"},
        {"echo '5|0|TIMEOUT|'", "exit 1"},
        {"echo '55|0|RUNNING|'; echo '5|1|RUNNING|'", "echo 5.1"},
        {"echo '5|0|RUNNING|'", "echo 5.batch; echo 5.11"},
    };

    enter_test_folder();
    for (size_t i = 0; i < GF_COUNT(answers); i++) {
        remove_tree(RUN);
        hold_elsewhere(RUN HOLDER, 10 * GF_SECOND, IN_JOB);
        mock_slurm(answers[i][0], answers[i][1]);
        ck_assert_int_eq(exit_code_of(contend(RUN)), TAKEN);
    }
    hold_elsewhere("requeued" HOLDER, 0, IN_JOB);
    mock_slurm("exit 1", "exit 1");
    setenv("SLURM_JOB_ID", "5", 1);
    setenv("SLURM_RESTART_COUNT", "1", 1);
    ck_assert_int_eq(exit_code_of(contend("requeued")), TAKEN);
}
END_TEST

START_TEST(slurm_keeps_the_lock_of_a_silent_step)
{
    enter_test_folder();
    mock_slurm("echo '5|0|RUNNING|'", "echo 5.1");
    hold_elsewhere("silent" HOLDER, 2 * HOUR_US, IN_JOB);
    hold_elsewhere("foreign" HOLDER, 2 * HOUR_US, IN_JOB);

    pid_t silent = contend("silent");

    setenv("SLURM_CLUSTER_NAME", "there", 1);
    ck_assert_int_eq(exit_code_of(contend("foreign")), TAKEN);
    gf_sleep_us(GF_SECOND / 2);
    ck_assert(is_waiting(silent));
    mock_slurm("echo '5|0|RUNNING|'", "echo 5.batch");
    ck_assert_int_eq(exit_code_of(silent), TAKEN);
}
END_TEST

UNIT_MAIN("lock", a_lock_is_held_until_released,
          a_suspended_holder_lives_and_a_killed_one_is_succeeded_at_once,
          other_files_are_left_alone, racing_successors_never_hold_it_together,
          a_holder_learns_that_it_was_succeeded, a_holder_elsewhere_is_judged_by_its_heartbeat,
          slurm_spares_the_wait_for_a_job_that_is_over, slurm_keeps_the_lock_of_a_silent_step)
