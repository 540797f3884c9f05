#include <signal.h>

#include "../../runtime/rundir/mailbox.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/run/control.h"
#include "gpufarm/run/lock.h"
#include "run.h"

#define MAILBOX RUN "/control/000001.mailbox"
#define PLANTED MAILBOX "/00000000000000000000000000000000.request"
#define PAUSE "pause\0"
#define NOBODY 65534

enum { UNHEARD = 100, MISMATCHED };

static struct gf_lock *lock;
static struct gf_control *control;
static struct gf_request request;

static void open_farm(void)
{
    lock = gf_lock_acquire(RUN, &(struct gf_lock_terms){0}, &err);
    control = gf_control_open(RUN, &err);
    ck_assert(lock && control);
}

static void close_farm(void)
{
    gf_control_close(control);
    gf_lock_release(lock);
}

/* The child exits with the status that it is given, if its answer or error mentions 'expected'. */
static pid_t send_as(uid_t user, const char *body, const char *expected)
{
    struct gf_request sent = {.verb = GF_VERB_ADD};
    struct gf_buffer answer = {0};
    pid_t child = fork();

    if (child)
        return child;
    signal(SIGTERM, SIG_DFL);
    gf_buffer_add_text(&sent.name, "more.txt");
    gf_buffer_add(&sent.body, body, strlen(body) + 1);

    int status = setuid(user) < 0 ? -1 : gf_control_send(RUN, &sent, &answer, &err);

    if (!strstr(status < 0 ? err.text : gf_buffer_text(&answer), expected))
        _exit(MISMATCHED);
    _exit(status < 0 ? UNHEARD : status);
}

static size_t waiting_requests(void)
{
    int mailbox = open(MAILBOX, O_RDONLY);
    gf_tickets tickets = {0};

    gf_mailbox_list(mailbox, &tickets);
    close(mailbox);
    free(tickets.items);
    return tickets.count;
}

START_TEST(each_of_many_senders_gets_its_own_answer_in_turn)
{
    pid_t senders[40];
    char body[16];

    enter_test_folder();
    open_farm();
    for (size_t i = 0; i < GF_COUNT(senders); i++) {
        snprintf(body, sizeof body, "<%zu>", i);
        senders[i] = send_as(geteuid(), body, body);
        AWAIT(waiting_requests() == i + 1);
    }
    for (int i = 0; gf_control_take(control, &request); i++) {
        ck_assert_int_eq(request.verb, GF_VERB_ADD);
        ck_assert_str_eq(request.name.data, "more.txt");
        ck_assert_uint_eq(request.body.length, strlen(request.body.data) + 1);
        gf_control_reply(control, &request, i, request.body.data);
    }
    close_farm();
    for (size_t i = 0; i < GF_COUNT(senders); i++)
        ck_assert_int_eq(exit_code_of(senders[i]), i);
    ck_assert_int_eq(rmdir(MAILBOX), 0);
}
END_TEST

START_TEST(a_request_that_was_given_up_has_no_effect)
{
    enter_test_folder();
    open_farm();

    pid_t interrupted = send_as(geteuid(), "", "");

    AWAIT(waiting_requests() == 1);
    kill(interrupted, SIGTERM);
    ck_assert_int_eq(exit_code_of(interrupted), -1);
    put_text(RUN "/lock/000001.holder", "{\"state\":\"held\"}\n");
    ck_assert_int_eq(utimensat(AT_FDCWD, RUN "/lock/000001.holder", (struct timespec[2]){0}, 0), 0);
    ck_assert_int_eq(exit_code_of(send_as(geteuid(), "", "no farm is running in run")), UNHEARD);
    ck_assert(!gf_control_take(control, &request));
    close_farm();
}
END_TEST

START_TEST(a_farm_that_ends_leaves_no_sender_waiting)
{
    enter_test_folder();
    open_farm();

    pid_t taken = send_as(geteuid(), "", "gave no answer");

    AWAIT(gf_control_take(control, &request));

    pid_t late = send_as(geteuid(), "", "no farm is running");

    AWAIT(waiting_requests() == 1);
    close_farm();
    ck_assert_int_eq(exit_code_of(taken), GF_EXIT_BROKEN);
    ck_assert_int_eq(exit_code_of(late), UNHEARD);
}
END_TEST

START_TEST(requests_for_an_earlier_farm_are_discarded)
{
    enter_test_folder();
    open_farm();
    put_bytes(PLANTED, O_TRUNC, PAUSE, sizeof PAUSE);
    close_farm();
    open_farm();
    ck_assert(!gf_control_take(control, &request));
    ck_assert_int_eq(access(MAILBOX, F_OK), -1);
    close_farm();
}
END_TEST

START_TEST(malformed_linked_and_shared_files_are_not_obeyed)
{
    enter_test_folder();
    umask(022);
    open_farm();
    for (size_t size = 0; size < sizeof PAUSE; size++) {
        put_bytes(PLANTED, O_TRUNC, PAUSE, size);
        ck_assert(!gf_control_take(control, &request));
    }
    put_bytes("pause", O_TRUNC, PAUSE, sizeof PAUSE);
    ck_assert(symlink("../../../pause", PLANTED) == 0 && !gf_control_take(control, &request));
    ck_assert(rename("pause", PLANTED) == 0 && chmod(PLANTED, 0664) == 0);
    ck_assert(!gf_control_take(control, &request));
    ck_assert(chmod(PLANTED, 0644) == 0 && gf_control_take(control, &request));
    ck_assert_int_eq(request.verb, GF_VERB_PAUSE);
    gf_control_reply(control, &request, 0, "");
    close_farm();
}
END_TEST

START_TEST(another_user_is_not_obeyed)
{
    if (geteuid() != 0)
        return; /* only root can be two users */
    enter_test_folder();
    chmod(".", 0777);
    umask(0);
    open_farm();
    ck_assert_int_eq(exit_code_of(send_as(NOBODY, "", "only the user who started")), UNHEARD);
    put_bytes(PLANTED, O_TRUNC, PAUSE, sizeof PAUSE);
    ck_assert(chmod(PLANTED, 0644) == 0 && chown(PLANTED, NOBODY, NOBODY) == 0);
    ck_assert(!gf_control_take(control, &request));

    /* Anyone who may write to the folder above can put another mailbox in its place. */
    ck_assert(rename(MAILBOX, "moved") == 0 && mkdir(MAILBOX, 0755) == 0);
    put_bytes(PLANTED, O_TRUNC, PAUSE, sizeof PAUSE);
    ck_assert(chmod(PLANTED, 0644) == 0 && !gf_control_take(control, &request));
    close_farm();
}
END_TEST

UNIT_MAIN("control", each_of_many_senders_gets_its_own_answer_in_turn,
          a_request_that_was_given_up_has_no_effect, a_farm_that_ends_leaves_no_sender_waiting,
          requests_for_an_earlier_farm_are_discarded,
          malformed_linked_and_shared_files_are_not_obeyed, another_user_is_not_obeyed)
