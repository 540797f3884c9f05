#include "syntax.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/words.h"
#include "lines.h"
#include "lint.h"
#include "problems.h"

#define BATCH_SHAPES 2048
#define BASH_TIMEOUT_US (120 * GF_SECOND)
#define MAX_LINES_TO_REJOIN 30

struct gf_suspect {
    uint32_t task;
    uint32_t shape;
};

struct gf_shape {
    uint32_t example; /* a task */
    bool spills;      /* bash would read on into the next line */
    bool broken;
};

struct checker {
    struct gf_syntax *syntax;
    const struct gf_task *tasks;
    size_t task_count;
    size_t broken_shapes;
    bool failed;
    struct gf_error err;
    struct gf_buffer complaint; /* bash's latest */
};

static bool is_inert(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_' || byte == '.' || byte == '/' ||
           byte == '-' || byte & 0x80;
}

/* Reduces a run of bytes that are not special to bash to what matters for its grammar. */
static void add_run_shape(struct gf_buffer *shape, const char *run, size_t length)
{
    static const char meaningful[] =
        "if then else elif fi for select while until do done case in esac function coproc time "
        "alias declare eval export let local readonly typeset";
    char word[sizeof "function"] = "";

    if (length < sizeof word)
        memcpy(word, run, length);
    if ((*run == '-' && length <= 3) || gf_listed(meaningful, word))
        gf_buffer_add_text(shape, word);
    else if (strspn(run, "0123456789") >= length)
        gf_buffer_add_char(shape, length < sizeof word ? '1' : '2');
    else
        gf_buffer_add_char(shape, gf_name_length(run) >= length ? 'a' : *run == '-' ? '-' : '.');
}

static void add_text_shape(struct gf_buffer *shape, const char *at, const char *end)
{
    while (at < end) {
        size_t length = 0;

        while (at + length < end && is_inert(at[length]))
            length++;
        if (length)
            add_run_shape(shape, at, length);
        else
            gf_buffer_add_char(shape, *at);
        at += GF_MAX(length, 1);
    }
}

/* A literal argument that follows two others: whatever it holds, the grammar no longer cares. */
static bool is_late_argument(const struct gf_words *words, size_t i)
{
    const struct gf_token *token = &words->tokens.items[i];

    return i >= 3 && !words->open && token->literal && token->kind == GF_TOKEN_WORD &&
           token[-1].kind == GF_TOKEN_WORD && token[-2].kind == GF_TOKEN_WORD &&
           token[-3].kind == GF_TOKEN_WORD;
}

void gf_syntax_note(struct gf_syntax *syntax, uint32_t task, const struct gf_words *words,
                    const char *line)
{
    struct gf_buffer *shape = &syntax->scratch;
    size_t done = 0;

    gf_buffer_clear(shape);
    for (size_t i = 0; i < words->tokens.count; i++) {
        if (!is_late_argument(words, i))
            add_text_shape(shape, line + done, line + words->tokens.items[i].end);
        done = words->tokens.items[i].end;
    }

    uint64_t hash = gf_hash(shape->data, shape->length, 0);
    uint32_t place = gf_map_get(&syntax->places, hash);

    if (!place) {
        GF_PUSH(syntax->shapes,
                (struct gf_shape){.example = task, .spills = words->open || words->here_document});
        gf_map_put(&syntax->places, hash, place = syntax->shapes.count);
    }
    GF_PUSH(syntax->suspects, (struct gf_suspect){task, place - 1});
}

void gf_syntax_note_ampersand(struct gf_syntax *syntax, uint32_t task)
{
    while (syntax->ampersands.count <= task)
        GF_PUSH(syntax->ampersands, false);
    syntax->ampersands.items[task] = true;
}

/* Bash exits with 0 after some warnings, so it must also have printed nothing. */
static bool bash_accepts(struct checker *checker, const char *script)
{
    GF_AUTO_CLOSE int fd = memfd_create("gpufarm-syntax", MFD_CLOEXEC);
    int status = -1;
    char path[64];

    gf_buffer_clear(&checker->complaint);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    if (fd < 0 || gf_write_all(fd, "\n", 1) < 0 || gf_write_all(fd, script, strlen(script)) < 0)
        gf_fail_errno(&checker->err, "cannot pass them to bash");
    else
        status =
            gf_run_program((const char *[]){"bash", "--norc", "-n", path, NULL}, (char *[]){NULL},
                           BASH_TIMEOUT_US, &checker->complaint, &checker->err);
    checker->failed |= status < 0;
    return status == 0 && !checker->complaint.length;
}

/* Checks many lines with one bash. Each is wrapped in braces and again in parentheses, so that what
 * one line leaves open cannot be closed by a mistake in the next. */
static bool accepts_together(struct checker *checker, const struct gf_shape *shapes, size_t count)
{
    GF_AUTO_BUFFER(script);

    for (size_t i = 0; i < count; i++) {
        const char *command = checker->tasks[shapes[i].example].command;

        if (shapes[i].spills)
            return false;
        gf_buffer_printf(&script, "{ %s\n}\n( %s\n)\n", command, command);
    }
    return bash_accepts(checker, gf_buffer_text(&script));
}

/* Halves a refused batch until the lines at fault stand alone. */
static void check_shapes(struct checker *checker, struct gf_shape *shapes, size_t count)
{
    if (checker->failed || checker->broken_shapes > GF_PROBLEMS_SHOWN)
        return;
    if (count == 1) {
        shapes->broken = !bash_accepts(checker, checker->tasks[shapes->example].command);
        checker->broken_shapes += shapes->broken;
    } else if (count > BATCH_SHAPES || !accepts_together(checker, shapes, count)) {
        check_shapes(checker, shapes, count / 2);
        check_shapes(checker, shapes + count / 2, count - count / 2);
    }
}

/* The first complaint, without "FILE: line N: ". */
static char *cause_from(const struct gf_buffer *complaint)
{
    const char *text = gf_buffer_text(complaint);
    const char *line = strstr(text, ": line ");
    const char *cause = line ? strstr(line + 1, ": ") : NULL;

    if (strstr(text, "here-document"))
        return gf_strdup("a here-document needs more lines; use <<< or a file");
    cause = cause ? cause + 2 : text;
    return gf_format("%.*s", (int)GF_MIN(strcspn(cause, "\n"), 200), cause);
}

/* What stands for the line break after 'command'. */
static const char *joint_after(const char *command)
{
    const char *blank = strrchr(command, ' ');
    char last = command[strlen(command) - 1];
    /* A ) ends a pattern of case or a function's name, unless it closes something. */
    bool goes_on = last == ')' ? !strchr(command, '(') || strstr(command, "()")
                               : strchr("&|;({", last) != NULL;

    return goes_on || gf_listed("do then else in", blank ? blank + 1 : command) ? " " : "; ";
}

/* Appends a task's line as its author wrote it, and returns what must follow. */
static const char *add_line(const struct checker *checker, size_t task, struct gf_buffer *whole)
{
    const struct gf_syntax *syntax = checker->syntax;
    const char *command = checker->tasks[task].command ? checker->tasks[task].command : "wait";
    bool ampersand = task < syntax->ampersands.count && syntax->ampersands.items[task];

    gf_buffer_printf(whole, "%s%s", command, ampersand ? " &" : "");
    return ampersand ? " " : joint_after(command);
}

/* Puts the lines of a loop, or the like, back together. Returns the last task that it took in. */
static size_t rejoin(struct checker *checker, size_t first, struct gf_buffer *whole)
{
    size_t end = GF_MIN(first + MAX_LINES_TO_REJOIN, checker->task_count);
    const char *joint = add_line(checker, first, whole);

    for (size_t i = first + 1;
         i < end && !checker->failed && strstr(gf_buffer_text(&checker->complaint), "end of file");
         i++) {
        gf_buffer_add_text(whole, joint);
        joint = add_line(checker, i, whole);
        if (bash_accepts(checker, whole->data))
            return i;
    }
    return first;
}

/* Returns the last task that the problem covers. */
static size_t explain(struct checker *checker, size_t index, struct gf_problems *problems)
{
    const struct gf_task *task = &checker->tasks[index];
    GF_AUTO_BUFFER(whole);

    if (bash_accepts(checker, task->command) || checker->failed)
        return index;

    GF_AUTO_FREE char *cause = cause_from(&checker->complaint);
    bool unclosed = strstr(cause, "matching") || strstr(cause, "here-document");
    size_t last = unclosed ? index : rejoin(checker, index, &whole);

    if (last > index)
        gf_lint_joined(&(struct gf_line){whole.data, whole.length, task->line},
                       checker->tasks[last].line, problems);
    else
        gf_problem(problems, task->line,
                   "not a whole command (%s): complete it on this line, or end the line with \\ to "
                   "continue it",
                   cause);
    return last;
}

static void report(struct checker *checker, struct gf_problems *problems)
{
    const struct gf_syntax *syntax = checker->syntax;
    size_t explained = 0, unexplained_task = 0;

    for (size_t i = 0; i < syntax->suspects.count && !checker->failed; i++) {
        const struct gf_suspect *suspect = &syntax->suspects.items[i];

        if (!syntax->shapes.items[suspect->shape].broken || suspect->task < unexplained_task)
            continue;
        if (++explained > GF_PROBLEMS_SHOWN) {
            gf_problem(problems, checker->tasks[suspect->task].line,
                       "not a whole command either; later ones are not shown");
            return;
        }
        unexplained_task = explain(checker, suspect->task, problems) + 1;
    }
}

void gf_syntax_check(struct gf_syntax *syntax, const struct gf_task_list *list,
                     struct gf_problems *problems)
{
    struct checker checker = {
        .syntax = syntax, .tasks = list->tasks.items, .task_count = list->tasks.count};

    if (!syntax->shapes.count)
        return;
    check_shapes(&checker, syntax->shapes.items, syntax->shapes.count);
    report(&checker, problems);
    if (checker.failed)
        gf_problem(problems, 0, "cannot check the commands' syntax: %s", checker.err.text);
    gf_buffer_free(&checker.complaint);
}

void gf_syntax_free(struct gf_syntax *syntax)
{
    free(syntax->suspects.items);
    free(syntax->shapes.items);
    free(syntax->ampersands.items);
    gf_map_free(&syntax->places);
    gf_buffer_free(&syntax->scratch);
}
