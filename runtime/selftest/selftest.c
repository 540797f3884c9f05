/* Two rounds, each with as many tasks as there are cards, so that every card gets one. The first
 * works and has itself cancelled; the second looks at what that has left behind. */
#include "gpufarm/farm/selftest.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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
    GF_ARRAY(struct gf_evidence) cards;
    struct gf_log_reader *logs;
};

char *gf_self_test_name(void)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    return gf_format("gpufarm-self-test.%s.%d/tasks.txt", host, getpid());
}

static void print_tasks(FILE *file, int card_count)
{
    GF_AUTO_FREE char *probe_path = gf_helper_path("gf-probe");
    GF_AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    GF_AUTO_BUFFER(probe);
    GF_AUTO_BUFFER(bin);

    gf_add_quoted(&probe, probe_path);
    gf_add_quoted(&bin, dirname(self));
    fputs("#GPUFARM defaults timeout=30s\n", file);
    for (int i = 0; i < card_count; i++)
        fprintf(file, "%s exercise %s/gpufarm-ctl \"$GPUFARM_RUN_DIR\" cancel $GPUFARM_TASK_ID\n",
                probe.data, bin.data);
    fputs("#GPUFARM barrier any\n#GPUFARM defaults timeout=15s\n", file);
    for (int i = 0; i < card_count; i++)
        fprintf(file, "%s exercise\n", probe.data);
}

int gf_self_test_write(const char *task_file, int card_count, struct gf_error *err)
{
    GF_AUTO_FREE char *folder = dirname(gf_strdup(task_file));
    FILE *file = mkdir(folder, 0777) == 0 ? fopen(task_file, "we") : NULL;

    if (file) {
        print_tasks(file, card_count);

        bool failed = ferror(file);

        if (fclose(file) == 0 && !failed)
            return 0;
    }
    return gf_fail_errno(
        err, "the self-test needs a folder that all nodes share, but cannot write %s in this one",
        task_file);
}

static void take_bytes(void *log, const char *bytes, size_t size)
{
    gf_buffer_add(log, bytes, size);
}

static void take_attempt(struct gathering *gathering, const struct gf_attempt *attempt,
                         struct gf_round *round)
{
    struct gf_log_name name = {attempt->log, attempt->task_id, attempt->number};
    GF_AUTO_BUFFER(log);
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
}

/* A card that is quarantined passes its tasks to others, so only each card's first ones count. */
static void take_record(void *context, const struct gf_record *record)
{
    struct gathering *gathering = context;
    const struct gf_attempt *attempt = &record->attempt;

    if (record->type != GF_RECORD_ATTEMPT || attempt->outcome == GF_OUTCOME_RUNNING)
        return;
    for (size_t i = 0; i < gathering->cards.count; i++) {
        struct gf_evidence *card = &gathering->cards.items[i];
        struct gf_round *round =
            attempt->task_id <= gathering->cards.count ? &card->work : &card->after;

        if (card->slot == attempt->slot && !round->ran &&
            gf_same_text(card->host->host, attempt->host))
            take_attempt(gathering, attempt, round);
    }
}

int gf_self_test_judge(const char *task_file, const char *run_dir,
                       const struct gf_layout *const *hosts, size_t host_count)
{
    struct gathering gathering = {.logs = gf_log_reader_create(run_dir)};
    GF_AUTO_FREE char *folder = dirname(gf_strdup(task_file));
    struct gf_round blank = {0};
    struct gf_error err;

    gf_exercise_parse(NULL, &blank.said);
    for (size_t i = 0; i < host_count; i++)
        for (int slot = 0; slot < hosts[i]->card_count; slot++)
            GF_PUSH(gathering.cards, (struct gf_evidence){hosts[i], slot, blank, blank});
    if (gf_history_scan(run_dir, take_record, &gathering, &err) < 0)
        gf_say("%s", err.text);
    gf_log_reader_destroy(gathering.logs);

    size_t failures =
        gf_print_table(hosts, host_count, gathering.cards.items, gathering.cards.count);

    if (!failures)
        gf_remove_tree(folder);
    else if (gathering.cards.count)
        gf_say("the self-test's journal and logs are kept in %s", folder);
    free(gathering.cards.items);
    return failures ? GF_EXIT_TASKS_FAILED : GF_EXIT_DONE;
}
