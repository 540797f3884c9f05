/* Adds to a line what makes bash pass on the failures that it would hide: those early in a
 * pipeline, and those of background commands.
 *
 * The option pipefail would also fail "yes | prog" and "prog | head -1 && next". So each pipeline
 * is followed by a function that weighs its statuses instead:
 *     a | b && c    becomes    { a | b; gpufarm_pipe lw "${PIPESTATUS[@]}"; } && c */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/text.h"
#include "gpufarm/worker/intent.h"
#include "spawner.h"

/* What a stage's status means. The function below knows these letters. */
enum { WRITER = 'w', SEARCH = 's', LAST = 'l' };

/* Goes from the last stage to the first, as its letters do. A writer that SIGPIPE cut off has not
 * failed. Nor has the one before it if it exits as Python, Node or Rust do on a broken pipe. All on
 * one line, so that bash's messages keep their line numbers. */
static const char weigh_pipe[] =
    "gpufarm_pipe() { local kinds=$1 i cut=; shift; for ((i = $#; i; i--)); do "
    "case ${!i}${kinds:$#-i:1}$cut in 0*|1s) cut=;; 141[ws]*|1?+|101?+|120?+) cut=+;; "
    "*) return \"${!i}\";; esac; done; }; ";

/* A job that still runs becomes the worker's child, and the worker learns its status. One that
 * fails as it starts could end between the check and the shell's exit, hence the pause. */
#define CHECK_LAST_JOB                                                                             \
    "[[ ! ${!-} ]] || { command -p sleep 0.05; kill -0 $! 2>/dev/null || wait $! || exit $?; }"

static const char check_in_line[] = "\ngpufarm_status=$?; " CHECK_LAST_JOB "; exit $gpufarm_status";

/* A script cannot be added to, but bash first reads the file that BASH_ENV names. */
static const char check_in_script[] =
    "trap '[[ ${0##*/} != \"${gpufarm_script-}\" ]] || " CHECK_LAST_JOB "' EXIT\n"
    "gpufarm_script=$GPUFARM_SCRIPT BASH_ENV=$GPUFARM_BASH_ENV\n"
    "unset GPUFARM_SCRIPT GPUFARM_BASH_ENV\n"
    "if [[ -r $BASH_ENV ]]; then . \"$BASH_ENV\"; fi\n";

/* A bare wait always succeeds. This one is told of each job, and returns the last failure. */
static const char define_wait[] =
    "gpufarm_wait() { local job status=0; for job in ${gpufarm_jobs[BASHPID]-}; do "
    "wait $job || status=$?; done; gpufarm_jobs[BASHPID]=; wait; return $status; }; ";
static const char note_job[] = " gpufarm_jobs[BASHPID]+=\" $!\";";

/* These exit with 1 to say "no match" or "they differ". */
static const char searches[] = "grep egrep fgrep zgrep rg pgrep diff cmp";

/* These die of SIGPIPE. */
static const char plain_writers[] = "cat echo find grep ls printf seq sort tail tee yes zcat";

static const char early_quitters[] = "awk grep head read sed";

/* The order of insertions at one place. */
enum priority { JOB_NOTE, BRACE, RELAY, ASSIGNMENT, PREFIX, JOB_CHECK };

struct insertion {
    size_t at;
    enum priority priority;
    char *text;
};

struct edit {
    const struct gf_stages *stages;
    bool manages_jobs; /* the line signals or disowns them itself */
    GF_ARRAY(struct insertion) insertions;
};

static const char *program_of(const struct gf_stage *stage)
{
    struct gf_command command = stage->command;

    while (gf_unwrap(&command))
        continue;
    return gf_program_name(&command);
}

/* A program that meets a broken pipe with an exit code looks as if it had failed. A cat between it
 * and its reader tells the two apart, by dying of SIGPIPE first. That copies the data once more,
 * so it goes only where a broken pipe is likely to be met in that way. */
static bool needs_relay(const char *writer, const char *reader)
{
    if (gf_listed(plain_writers, writer) || strcmp(reader, "tee") == 0)
        return false;
    return gf_listed(early_quitters, reader) ||
           fnmatch("@(python*|*.py)", writer, FNM_EXTMATCH) == 0;
}

static bool wants_only_the_start(const struct gf_stage *reader)
{
    const char *name = program_of(reader);

    return strcmp(name, "head") == 0 ||
           (strcmp(name, "grep") == 0 && gf_has_argument(&reader->command, "-*([a-zA-Z])[qm]*"));
}

static void insert(struct edit *edit, size_t at, enum priority priority, char *text)
{
    GF_PUSH(edit->insertions, (struct insertion){at, priority, text});
}

static void wrap_pipeline(struct edit *edit, const struct gf_stage *last)
{
    const struct gf_stage *stage = last;
    GF_AUTO_BUFFER(kinds);
    bool gets_cut = false;

    gf_buffer_add_char(&kinds, LAST);
    while (stage->writer >= 0) {
        const struct gf_stage *writer = &edit->stages->all.items[stage->writer];

        if (needs_relay(program_of(writer), program_of(stage))) {
            insert(edit, stage->command.first->start, RELAY, gf_strdup("command -p cat | "));
            gf_buffer_add_char(&kinds, WRITER);
        }

        /* With its buffer, a Python program that prints little gets to finish. */
        gets_cut |= wants_only_the_start(stage);
        if (gets_cut && !writer->compound)
            insert(edit, writer->command.first->start, ASSIGNMENT, gf_strdup("PYTHONUNBUFFERED= "));
        gf_buffer_add_char(&kinds, gf_listed(searches, program_of(writer)) ? SEARCH : WRITER);
        stage = writer;
    }
    insert(edit, stage->command.first->start, BRACE, gf_strdup(" { "));
    insert(edit, last->command.end[-1].end, BRACE,
           gf_format("; gpufarm_pipe %s \"${PIPESTATUS[@]}\"; }", kinds.data));
}

static bool wrap_pipelines(struct edit *edit)
{
    size_t before = edit->insertions.count;

    for (size_t i = 0; i < edit->stages->all.count; i++) {
        const struct gf_stage *stage = &edit->stages->all.items[i];

        /* Wrapping would make $! the id of another process. */
        if (stage->writer >= 0 && !stage->piped && !stage->tested &&
            !(stage->background && edit->manages_jobs))
            wrap_pipeline(edit, stage);
    }
    return edit->insertions.count > before;
}

/* A trap's command is a single word. */
static bool manages_jobs(const struct gf_words *words)
{
    for (size_t i = 0; i < words->tokens.count; i++) {
        const char *text = words->tokens.items[i].text;

        if (gf_listed("kill pkill killall disown", basename(text)) || strstr(text, "kill "))
            return true;
    }
    return false;
}

static bool is_wait(const struct gf_command *command)
{
    return command->program && !command->program->quoted &&
           strcmp(command->program->text, "wait") == 0;
}

/* Whether the line waits, and only ever for all of its jobs. */
static bool has_bare_waits(const struct gf_words *words)
{
    bool waits = false;

    for (struct gf_command command = {0}; gf_next_command(words, &command);) {
        if (!is_wait(&command))
            continue;
        if (gf_next_word(&command, command.program))
            return false;
        waits = true;
    }
    return waits;
}

static void note_jobs(struct edit *edit)
{
    const struct gf_words *words = &edit->stages->words;

    for (size_t i = 0; i < words->tokens.count; i++) {
        const struct gf_token *token = &words->tokens.items[i];

        if (token->kind == GF_TOKEN_OPERATOR && strcmp(token->text, "&") == 0)
            insert(edit, token->end, JOB_NOTE, gf_strdup(note_job));
    }
    for (struct gf_command command = {0}; gf_next_command(words, &command);)
        if (is_wait(&command))
            insert(edit, command.program->start, PREFIX, gf_strdup("gpufarm_"));
}

static bool answers_for_last_job(const struct gf_spawn *spawn)
{
    return spawn->intent && spawn->intent->ends_in_launch && !spawn->intent->disowns;
}

bool gf_launches_in_script(const struct gf_spawn *spawn)
{
    return answers_for_last_job(spawn) && *spawn->intent->script;
}

/* The file stays open in the worker, so it needs no name and no removal. */
static void add_script_check(struct gf_spawner *spawner, const char *script, struct gf_buffer *line)
{
    if (spawner->check_fd < 0 && (spawner->check_fd = gf_store_text(check_in_script)) < 0)
        return;
    gf_buffer_printf(
        line, "export GPUFARM_BASH_ENV=\"${BASH_ENV-}\" BASH_ENV=/proc/%d/fd/%d GPUFARM_SCRIPT=",
        getpid(), spawner->check_fd);
    gf_add_quoted(line, script);
    gf_buffer_add_text(line, "; ");
}

/* At the end of the line, or of the subshell that ends it. */
static void add_job_check(struct edit *edit)
{
    const struct gf_words *words = &edit->stages->words;
    size_t count = words->tokens.count;

    while (count > 1 && words->tokens.items[count - 1].kind == GF_TOKEN_OPERATOR &&
           *words->tokens.items[count - 1].text == ')')
        count--;
    insert(edit, words->tokens.items[count - 1].end, JOB_CHECK, gf_strdup(check_in_line));
}

static int by_place(const void *a, const void *b)
{
    const struct insertion *left = a, *right = b;

    return left->at == right->at  ? (int)left->priority - (int)right->priority
           : left->at < right->at ? -1
                                  : 1;
}

/* Appends the functions that the insertions call. A line that speaks of pipefail or PIPESTATUS has
 * made its own arrangements. */
static void plan(struct edit *edit, const struct gf_spawn *spawn, struct gf_buffer *line)
{
    const char *command = spawn->command;

    if (!spawn->intent || !edit->stages->all.count || !strpbrk(command, "|&"))
        return;
    edit->manages_jobs = manages_jobs(&edit->stages->words);
    if (!strstr(command, "pipefail") && !strstr(command, "PIPESTATUS") && wrap_pipelines(edit))
        gf_buffer_add_text(line, weigh_pipe);
    if (!edit->manages_jobs && has_bare_waits(&edit->stages->words)) {
        note_jobs(edit);
        gf_buffer_add_text(line, define_wait);
    }
    if (answers_for_last_job(spawn) && !*spawn->intent->script)
        add_job_check(edit);
    if (edit->insertions.count)
        qsort(edit->insertions.items, edit->insertions.count, sizeof(struct insertion), by_place);
}

const char *gf_expose_failures(struct gf_spawner *spawner, const struct gf_spawn *spawn)
{
    struct gf_buffer *line = &spawner->for_bash;
    struct edit edit = {.stages = &spawner->stages};
    size_t copied = 0;

    gf_buffer_clear(line);
    if (gf_launches_in_script(spawn))
        add_script_check(spawner, spawn->intent->script, line);
    plan(&edit, spawn, line);
    for (size_t i = 0; i < edit.insertions.count; i++) {
        struct insertion *insertion = &edit.insertions.items[i];

        gf_buffer_add(line, spawn->command + copied, insertion->at - copied);
        gf_buffer_add_text(line, insertion->text);
        copied = insertion->at;
        free(insertion->text);
    }
    gf_buffer_add_text(line, spawn->command + copied);
    free(edit.insertions.items);
    return gf_buffer_text(line);
}
