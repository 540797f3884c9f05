/* Finds what other task farms put in their files, which would be misread here. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "advice.h"
#include "gpufarm/base/text.h"
#include "lines.h"
#include "lint.h"
#include "problems.h"
#include "rewrite.h"

struct foreign {
    const char *farm;
    const char *prefix;  /* of a line, or of a variable's name after its $ */
    const char *pattern; /* for the rest */
    const char *instead; /* a variable, which can take its place, or advice */
};

/* The first match counts. A worker's number becomes the task's id, since it is there to keep tasks'
 * files apart and $GPUFARM_SLOT repeats on every node. */
static const struct foreign table[] = {
    {"disBatch", "#DISBATCH", "*([ \t])BARRIER*CHECK*", "write #GPUFARM barrier"},
    {"disBatch", "#DISBATCH", "*([ \t])BARRIER*", "write #GPUFARM barrier any"},
    {"disBatch", "#DISBATCH", "*([ \t])PREFIX*",
     "start each command with it, or for a directory write #GPUFARM defaults dir=DIR"},
    {"disBatch", "#DISBATCH", "*([ \t])SUFFIX*",
     "end each command with it; gpufarm keeps every task's output without being asked"},
    {"disBatch", "#DISBATCH", "*([ \t])REPEAT*",
     "write one line for each repeat, or use --repeat N and $GPUFARM_REPEAT"},
    {"disBatch", "#DISBATCH", "*([ \t])PERENGINE*",
     "run such commands in the job script, with srun"},
    {"disBatch", "$DISBATCH_", "@(TASKID|STREAM_INDEX|REPEAT_INDEX)?(_ZP)", "$GPUFARM_TASK_ID"},
    {"disBatch", "$DISBATCH_", "@(ENGINE|CYLINDER)_RANK", "$GPUFARM_TASK_ID"},
    {"disBatch", "$DISBATCH_", "CORES_PER_TASK", "$GPUFARM_CORES"},
    {"disBatch", "$DISBATCH_", "JOBID", "$SLURM_JOB_ID"},
    {"disBatch", "$DISBATCH_", "*", "write its value out"},
    {"GREASY", "[@", "*@]*[[]#*#]*",
     "write #GPUFARM task dir=DIR after=NAME above the command, and name=NAME above the task that "
     "it waits for"},
    {"GREASY", "[@", "*@]*", "write #GPUFARM task dir=DIR above the command"},
    {"GREASY", "[#", "*#]*",
     "write #GPUFARM task after=NAME above the command, and name=NAME above the task that it waits "
     "for"},
    {"TACC launcher", "$LAUNCHER_", "JID", "$GPUFARM_TASK_ID"},
    {"TACC launcher", "$LAUNCHER_", "TSK_ID", "$GPUFARM_TASK_ID"},
    {"TACC launcher", "$LAUNCHER_", "WORKDIR",
     "put 'export LAUNCHER_WORKDIR=$PWD' in the job script, before gpufarm"},
    {"TACC launcher", "$LAUNCHER_", "GPU_ID", "leave it out: a task sees only its own card"},
    {"TACC launcher", "$LAUNCHER_", "@(NPROCS|NJOBS|NHOSTS|PPN|HOST_ID)", "write its value out"},
    {"HyperQueue", "#HQ", "+([ \t])-*", "write #GPUFARM defaults with gpus=, cores= or timeout="},
    {"HyperQueue", "$HQ_", "TASK_ID", "$GPUFARM_TASK_ID"},
    {"HyperQueue", "$HQ_", "ENTRY", "write one line for each entry"},
    {"GNU parallel", "$PARALLEL_", "SEQ", "$GPUFARM_TASK_ID"},
    {"GNU parallel", "$PARALLEL_", "JOBSLOT", "$GPUFARM_TASK_ID"},
    {"Slurm", "$SLURM_", "JOB_NAME", "$GPUFARM_JOB_NAME"},
};

/* Enough for any prefix, and short enough to keep backtracking in the patterns cheap. */
#define MAX_MATCHED 256

/* Each of a line's foreign variables costs a pass over it. */
#define MAX_EXAMINED 100

static const struct foreign *look_up(const char *text, size_t length, bool variable)
{
    for (const struct foreign *row = table; row < table + GF_COUNT(table); row++) {
        const char *prefix = row->prefix + variable;

        if (*text != *prefix || (*row->prefix == '$') != variable ||
            (variable ? strncmp : strncasecmp)(text, prefix, strlen(prefix)) != 0)
            continue;

        char rest[MAX_MATCHED] = "";

        memcpy(rest, text + strlen(prefix), GF_MIN(length - strlen(prefix), sizeof rest - 1));
        if (fnmatch(row->pattern, rest, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return row;
    }
    return NULL;
}

bool gf_refuse_foreign_line(const struct gf_line *line, struct gf_problems *problems)
{
    const struct foreign *row =
        strchr("#[", line->text[0]) ? look_up(line->text, line->length, false) : NULL;

    if (row)
        gf_problem(problems, line->number, "%s's '%.60s' would be %s: %s", row->farm, line->text,
                   line->text[0] == '#' ? "skipped as a comment" : "run as a command",
                   row->instead);
    return row != NULL;
}

/* As in ${LAUNCHER_JID:-1}. */
static bool has_fallback(const char *name, size_t length)
{
    return name[-1] == '{' && name[length + (name[length] == ':')] == '-';
}

static void correct_variable(struct gf_rewrite *rewrite, size_t start, size_t length,
                             struct gf_advice *advice)
{
    const struct foreign *row = look_up(rewrite->text + start, length, true);

    if (!row || ++advice->foreign_variables > MAX_EXAMINED)
        return;

    GF_AUTO_FREE char *name = gf_format("%.*s", (int)length, rewrite->text + start);
    GF_AUTO_FREE char *assignment = gf_format("%s=", name);
    bool overwritten = strcmp(name, "SLURM_JOB_NAME") == 0;
    bool empty = !getenv(name) && !has_fallback(rewrite->text + start, length);

    if ((overwritten || empty) && !strstr(advice->line->text, assignment)) {
        gf_advice_blame(advice, "%s's $%s would be %s here", row->farm, name,
                        overwritten ? "'bash'" : "empty");
        if (row->instead[0] == '$')
            gf_rewrite_replace(rewrite, start, start + length, row->instead + 1);
        else if (!advice->remedy.length)
            gf_buffer_add_text(&advice->remedy, row->instead);
    }
}

/* Arithmetic names its variables without a $, as in $((LAUNCHER_JID - 1)). */
static void correct_arithmetic(struct gf_rewrite *rewrite, struct gf_advice *advice)
{
    const char *text = rewrite->text, *end = text + rewrite->length;

    for (const char *at = text; (at = strstr(at, "$((")) && at < end;) {
        while (at < end && !gf_starts_with(at, "))")) {
            size_t length = gf_name_length(at);

            if (length && !strchr("${", at[-1]))
                correct_variable(rewrite, at - text, length, advice);
            at += GF_MAX(length, 1);
        }
    }
    gf_rewrite_commit(rewrite);
}

void gf_correct_variables(struct gf_rewrite *rewrite, bool escaped, struct gf_advice *advice)
{
    const struct gf_words *words = rewrite->words;

    for (size_t i = 0; i < words->variables.count; i++) {
        const struct gf_mention *mention = &words->variables.items[i];

        if (escaped || !mention->deferred)
            correct_variable(rewrite, mention->name - words->storage.items, mention->length,
                             advice);
    }
    gf_rewrite_commit(rewrite);
    if (!rewrite->words->plain)
        correct_arithmetic(rewrite, advice);
}
