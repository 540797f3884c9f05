#include "foreign.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gpufarm/buffer.h"
#include "lines.h"
#include "problems.h"

struct foreign {
    const char *farm;
    const char *prefix;  /* of a line, or of a variable's name after its $ */
    const char *pattern; /* for the rest */
    const char *instead; /* a variable, which can take its place, or advice */
};

/* The first match counts. */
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
    {"disBatch", "$DISBATCH_", "@(ENGINE|CYLINDER)_RANK", "$GPUFARM_SLOT"},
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
    {"TACC launcher", "$LAUNCHER_", "TSK_ID", "$GPUFARM_SLOT"},
    {"TACC launcher", "$LAUNCHER_", "WORKDIR", "$PWD"},
    {"TACC launcher", "$LAUNCHER_", "GPU_ID", "leave it out: a task sees only its own card"},
    {"TACC launcher", "$LAUNCHER_", "@(NPROCS|NJOBS|NHOSTS|PPN|HOST_ID)", "write its value out"},
    {"HyperQueue", "#HQ", "+([ \t])-*", "write #GPUFARM defaults with gpus=, cores= or timeout="},
    {"HyperQueue", "$HQ_", "TASK_ID", "$GPUFARM_TASK_ID"},
    {"HyperQueue", "$HQ_", "ENTRY", "write one line for each entry"},
    {"GNU parallel", "$PARALLEL_", "SEQ", "$GPUFARM_TASK_ID"},
    {"GNU parallel", "$PARALLEL_", "JOBSLOT", "$GPUFARM_SLOT"},
};

/* Enough for any prefix, and short enough to keep backtracking in the patterns cheap. */
#define MAX_MATCHED 256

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

/* By the environment, by the line itself, or by a fallback, as in ${LAUNCHER_JID:-1}. */
static bool is_provided(const char *name, const struct gf_mention *mention, const char *line)
{
    const char *after = mention->name + mention->length;
    char *assignment = gf_format("%s=", name);
    bool provided = getenv(name) || strstr(line, assignment) ||
                    (mention->name[-1] == '{' && after[*after == ':'] == '-');

    free(assignment);
    return provided;
}

static void refuse_variable(const struct foreign *row, const char *name, const struct gf_line *line,
                            struct gf_problems *problems)
{
    struct gf_buffer advice = {0};

    if (row->instead[0] == '$') {
        const char *rest = line->text;

        gf_buffer_add_text(&advice, "write: ");
        for (const char *at; (at = strstr(rest, name)); rest = at + strlen(name))
            gf_buffer_printf(&advice, "%.*s%s", (int)(at - rest), rest, row->instead + 1);
        gf_buffer_add_text(&advice, rest);
    }
    gf_problem(problems, line->number, "%s's $%s would be empty here; %s", row->farm, name,
               advice.length ? advice.data : row->instead);
    gf_buffer_free(&advice);
}

bool gf_refuse_foreign_variables(const struct gf_line *line, const struct gf_words *words,
                                 struct gf_problems *problems)
{
    size_t examined = 0; /* each costs a pass over the line */
    bool refused = false;

    for (size_t i = 0; i < words->variables.count && !refused && examined < GF_COUNT(table); i++) {
        const struct gf_mention *mention = &words->variables.items[i];
        const struct foreign *row =
            mention->deferred ? NULL : look_up(mention->name, mention->length, true);

        if (!row)
            continue;

        char *name = gf_format("%.*s", (int)mention->length, mention->name);

        examined++;
        refused = !is_provided(name, mention, line->text);
        if (refused)
            refuse_variable(row, name, line, problems);
        free(name);
    }
    return refused;
}
