/* Two rounds, each with as many tasks as there are cards, so that every card gets one. The first
 * works and has itself cancelled; the second looks at what that has left behind. */
#include "gpufarm/farm/selftest.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/history.h"
#include "gpufarm/run/logs.h"
#include "table.h"

#define MAX_LOG_BYTES (1 << 20)

struct gathering {
    struct gf_evidence *cards;
    size_t card_count;
    struct gf_log_reader *logs;
};

char *gf_self_test_name(void)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    return gf_format("gpufarm-self-test.%s.%d/tasks.txt", host, getpid());
}

static char *folder_of(const char *task_file)
{
    return dirname(gf_strdup(task_file));
}

static void add_lines(struct gf_buffer *text, const char *line, int count)
{
    while (count--)
        gf_buffer_printf(text, "%s\n", line);
}

static void add_tasks(struct gf_buffer *text, int card_count)
{
    char self[PATH_MAX], *probe = gf_helper_path("gf-probe");
    struct gf_buffer look = {0}, work = {0};

    gf_add_quoted(&look, probe);
    gf_buffer_add_text(&look, " exercise");
    gf_buffer_printf(&work, "%s ", look.data);
    gf_add_quoted(&work, dirname(realpath("/proc/self/exe", self)));
    gf_buffer_add_text(&work, "/gpufarm-ctl \"$GPUFARM_RUN_DIR\" cancel $GPUFARM_TASK_ID");

    gf_buffer_add_text(text, "#GPUFARM defaults timeout=30s\n");
    add_lines(text, work.data, card_count);
    gf_buffer_add_text(text, "#GPUFARM barrier any\n#GPUFARM defaults timeout=15s\n");
    add_lines(text, look.data, card_count);
    gf_buffer_free(&look);
    gf_buffer_free(&work);
    free(probe);
}

int gf_self_test_write(const char *task_file, int card_count, struct gf_error *err)
{
    char *folder = folder_of(task_file);
    struct gf_buffer text = {0};
    int result = 0;

    add_tasks(&text, card_count);

    FILE *file = mkdir(folder, 0777) == 0 ? fopen(task_file, "we") : NULL;

    if (!file || (fputs(text.data, file) == EOF) | (fclose(file) == EOF))
        result = gf_fail_errno(err,
                               "the self-test needs a folder that all nodes share, but cannot "
                               "write %s in this one",
                               task_file);
    gf_buffer_free(&text);
    free(folder);
    return result;
}

static void take_bytes(void *log, const char *bytes, size_t size)
{
    gf_buffer_add(log, bytes, size);
}

static void take_attempt(struct gathering *gathering, const struct gf_attempt *attempt,
                         struct gf_round *round)
{
    struct gf_log_name name = {attempt->log, attempt->task_id, attempt->number};
    struct gf_buffer log = {0};
    struct gf_error err;

    *round = (struct gf_round){.ran = true,
                               .outcome = attempt->outcome,
                               .cause = gf_attempt_cause(attempt),
                               .wall_us = attempt->wall_us,
                               .usage = attempt->usage,
                               .flags = attempt->flags};
    if (attempt->log &&
        gf_log_read(gathering->logs, &name, MAX_LOG_BYTES, take_bytes, &log, &err) < 0)
        gf_say("%s", err.text);
    gf_exercise_parse(log.data, &round->said);
    gf_buffer_free(&log);
}

/* A card that is quarantined passes its tasks to others, so only each card's first ones count. */
static void take_record(void *context, const struct gf_record *record)
{
    struct gathering *gathering = context;
    const struct gf_attempt *attempt = &record->attempt;

    if (record->type != GF_RECORD_ATTEMPT || attempt->outcome == GF_OUTCOME_RUNNING)
        return;
    for (size_t i = 0; i < gathering->card_count; i++) {
        struct gf_evidence *card = &gathering->cards[i];
        struct gf_round *round =
            attempt->task_id <= gathering->card_count ? &card->work : &card->after;

        if (card->slot == attempt->slot && !round->ran &&
            gf_same_text(card->host->host, attempt->host))
            take_attempt(gathering, attempt, round);
    }
}

static void gather(struct gf_evidence *cards, size_t card_count, const char *run_dir)
{
    struct gathering gathering = {cards, card_count, gf_log_reader_create(run_dir)};
    struct gf_error err;

    if (gf_history_scan(run_dir, take_record, &gathering, &err) < 0)
        gf_say("%s", err.text);
    gf_log_reader_destroy(gathering.logs);
}

int gf_self_test_judge(const char *task_file, const char *run_dir,
                       const struct gf_layout *const *hosts, size_t host_count)
{
    GF_ARRAY(struct gf_evidence) cards = {0};
    char *folder = folder_of(task_file);
    struct gf_evidence blank = {0};

    gf_exercise_parse(NULL, &blank.work.said);
    blank.after = blank.work;
    for (size_t i = 0; i < host_count; i++)
        for (blank.host = hosts[i], blank.slot = 0; blank.slot < blank.host->card_count;
             blank.slot++)
            GF_PUSH(cards, blank);
    gather(cards.items, cards.count, run_dir);

    size_t failures = gf_print_table(hosts, host_count, cards.items, cards.count);

    if (!failures)
        gf_remove_tree(folder);
    else if (cards.count)
        gf_say("the self-test's journal and logs are kept in %s", folder);
    free(cards.items);
    free(folder);
    return failures ? GF_EXIT_TASKS_FAILED : GF_EXIT_DONE;
}
