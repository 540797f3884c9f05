/* Reads a source line by line, and keeps its tasks only if it had no problem. */
#include "gpufarm/tasks/taskfile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "choices.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/tasks/toposort.h"
#include "gpufarm/tasks/twins.h"
#include "identity.h"
#include "lines.h"
#include "lint.h"
#include "problems.h"
#include "syntax.h"

#define MAX_TASKS 16000000
#define MAX_DEPENDENCIES 100000000

struct known_options {
    struct gf_task_options options;
    const char *unfit; /* why no task with them can run, or NULL */
};

struct gf_taskfile {
    struct gf_taskfile_settings settings;
    struct gf_identity identity;
    struct gf_graph graph;
    struct gf_arena arena;
    struct gf_strings texts;
    struct gf_map option_places; /* from a hash to a place in 'options' plus one */
    GF_ARRAY(struct known_options *) options;
};

struct reader {
    struct gf_taskfile *file;
    const struct gf_past_tasks *past;
    uint32_t source;
    bool restoring; /* a source that was accepted once is spared the checks of a later release */
    struct gf_lines lines;
    struct gf_problems problems;
    struct gf_problems ignored;
    struct gf_words words;
    struct gf_syntax syntax;

    struct gf_choices defaults;
    struct gf_task usual; /* a task with nothing but the defaults; no options until one is met */

    /* What awaits the next command. A barrier that none follows is left out. */
    struct gf_settings settings;
    struct gf_choices own;
    enum gf_directive barrier;
    uint32_t barrier_line;
};

struct gf_taskfile *gf_taskfile_create(const struct gf_taskfile_settings *settings)
{
    struct gf_taskfile *file = gf_alloc(1, sizeof *file);

    file->settings = *settings;
    gf_identity_init(&file->identity, settings->origin);
    return file;
}

void gf_taskfile_destroy(struct gf_taskfile *file)
{
    if (!file)
        return;
    gf_identity_free(&file->identity);
    gf_graph_free(&file->graph);
    gf_arena_free(&file->arena);
    gf_strings_free(&file->texts);
    gf_map_free(&file->option_places);
    free(file->options.items);
    free(file);
}

/* The one lasting copy of the options that have this hash. */
static const struct known_options *know(struct gf_taskfile *file, struct gf_task_options options,
                                        uint64_t hash)
{
    uint32_t place = gf_map_get(&file->option_places, hash);

    if (place)
        return file->options.items[place - 1];

    struct known_options *known = gf_arena_alloc(&file->arena, sizeof *known);
    struct gf_error err;

    *known = (struct known_options){.options = options};
    if (file->settings.check &&
        file->settings.check(file->settings.check_context, &known->options, &err) < 0)
        known->unfit = gf_strings_keep(&file->texts, err.text);
    GF_PUSH(file->options, known);
    gf_map_put(&file->option_places, hash, file->options.count);
    return known;
}

static const struct gf_task_notes *keep_notes(struct gf_taskfile *file, struct gf_task_notes notes)
{
    return memcpy(gf_arena_alloc(&file->arena, sizeof notes), &notes, sizeof notes);
}

/* A task with the defaults and the settings that await it. Leaves its choices in 'own'. */
static struct gf_task task_from_settings(struct reader *reader, uint32_t line)
{
    struct gf_choices *own = &reader->own;
    struct gf_task_notes notes = {0};

    gf_choices_copy(own, &reader->defaults);
    if (reader->settings.list.count)
        gf_choices_apply(own, reader->settings.list.items, reader->settings.list.count,
                         &reader->problems);

    uint64_t hash = gf_choices_settle(own, &notes.traits);
    const struct known_options *known = know(reader->file, own->options, hash);

    if (known->unfit)
        gf_problem(&reader->problems, line, "%s", known->unfit);
    notes.name = gf_strings_keep(&reader->file->graph.names, own->name ? own->name->value : NULL);
    notes.estimate_us = own->estimate_us;
    if (own->tags.length)
        notes.tags = gf_arena_copy(&reader->file->arena, own->tags.data, own->tags.length);
    return (struct gf_task){.options = &known->options,
                            .notes = keep_notes(reader->file, notes),
                            .source = reader->source};
}

static void forget_settings(struct reader *reader)
{
    reader->settings.list.count = 0;
    gf_arena_reset(&reader->settings.texts);
}

static void expect_no_settings(struct reader *reader)
{
    if (reader->settings.list.count)
        gf_problem(&reader->problems, reader->settings.list.items[0].line,
                   "no command follows this 'task' directive: it belongs above its command");
    forget_settings(reader);
}

static void note_barrier(struct reader *reader, enum gf_directive barrier, uint32_t line)
{
    expect_no_settings(reader);
    if (reader->barrier != GF_DIRECTIVE_BARRIER) { /* of two in a row, the stricter holds */
        reader->barrier = barrier;
        reader->barrier_line = line;
    }
}

static void add_barrier(struct reader *reader)
{
    static const struct gf_task_options no_needs = {0};
    static const struct gf_task_notes no_notes = {0};
    struct gf_task barrier = {.options = &no_needs,
                              .notes = &no_notes,
                              .line = reader->barrier_line,
                              .source = reader->source};

    barrier.key = gf_identity_of(&reader->file->identity, &barrier, NULL, NULL);
    gf_graph_add_barrier(&reader->file->graph, &barrier,
                         reader->barrier == GF_DIRECTIVE_BARRIER_ANY);
    reader->barrier = GF_DIRECTIVE_NONE;
}

static void add_task(struct reader *reader, const struct gf_line *line)
{
    struct gf_taskfile *file = reader->file;
    bool has_own = reader->settings.list.count;
    const struct gf_choices *choices = has_own ? &reader->own : &reader->defaults;

    if (!has_own && !reader->usual.options)
        reader->usual = task_from_settings(reader, line->number);

    struct gf_task task = has_own ? task_from_settings(reader, line->number) : reader->usual;
    struct gf_task_notes notes = *task.notes;

    task.command = gf_arena_copy(&file->arena, line->text, line->length);
    task.line = line->number;
    task.key = gf_identity_of(&file->identity, &task, &reader->words, &notes.traits.variables);
    if (notes.traits.variables != task.notes->traits.variables)
        task.notes = keep_notes(file, notes);
    if (!has_own)
        reader->usual.notes = task.notes; /* the next line probably names the same variables */
    gf_graph_add_task(&file->graph, &task);
    if (choices->name)
        gf_graph_name(&file->graph, choices->name->line, &reader->problems);
    for (size_t i = 0; i < choices->waits.count; i++)
        gf_graph_wait(&file->graph, choices->waits.items[i]);
    forget_settings(reader);
}

static void read_command(struct reader *reader, struct gf_line *line)
{
    gf_words_split(&reader->words, line->text, line->length);

    enum gf_verdict verdict = gf_lint(line, &reader->words, &reader->defaults,
                                      reader->restoring ? &reader->ignored : &reader->problems);

    if (verdict == GF_LINE_WAITS) {
        note_barrier(reader, GF_DIRECTIVE_BARRIER_ANY, line->number);
        return;
    }
    if (reader->barrier != GF_DIRECTIVE_NONE)
        add_barrier(reader);
    add_task(reader, line); /* even a refused one, so that its name is not reported missing */

    uint32_t task = reader->file->graph.list.tasks.count - 1;

    if (verdict == GF_LINE_RUNS_IN_BACKGROUND)
        gf_syntax_note_ampersand(&reader->syntax, task);
    if (verdict != GF_LINE_NOT_BASH && !reader->words.plain)
        gf_syntax_note(&reader->syntax, task, &reader->words, line->text);
}

/* Takes the settings from 'first' on; any before them belong to the next command. */
static void set_defaults(struct reader *reader, size_t first)
{
    struct gf_choices *defaults = &reader->defaults;
    size_t count = reader->settings.list.count - first;

    if (count)
        gf_choices_apply(defaults, reader->settings.list.items + first, count, &reader->problems);
    if (defaults->name)
        gf_problem(&reader->problems, defaults->name->line,
                   "a name belongs to one task; write: #GPUFARM task name=%s",
                   defaults->name->value);
    defaults->name = NULL;
    reader->usual.options = NULL;
    reader->settings.list.count = first;
}

static void read_comment(struct reader *reader, const struct gf_line *line)
{
    if (!reader->restoring && gf_lint_comment(line, &reader->problems))
        return;

    size_t earlier = reader->settings.list.count;
    enum gf_directive directive = gf_directive_read(line, &reader->settings, &reader->problems);

    if (directive == GF_DIRECTIVE_NONE)
        gf_refuse_foreign_line(line, &reader->problems);
    else if (directive == GF_DIRECTIVE_DEFAULTS)
        set_defaults(reader, earlier);
    else if (directive != GF_DIRECTIVE_TASK)
        note_barrier(reader, directive, line->number);
}

/* Returns whether it came to the end. */
static bool read_lines(struct reader *reader)
{
    const struct gf_graph *graph = &reader->file->graph;
    struct gf_line line;

    while (gf_lines_next(&reader->lines, &line)) {
        if (line.text[0] == '#')
            read_comment(reader, &line);
        else
            read_command(reader, &line);
        if (graph->list.tasks.count > MAX_TASKS ||
            graph->list.edges.count + graph->waits.count > MAX_DEPENDENCIES) {
            gf_problem(&reader->problems, line.number,
                       "a run cannot have more than %d tasks or %d dependencies: split the file, "
                       "or put several short commands on each line",
                       MAX_TASKS, MAX_DEPENDENCIES);
            return false;
        }
    }
    return !reader->lines.gave_up;
}

static void free_reader(struct reader *reader)
{
    gf_lines_free(&reader->lines);
    gf_problems_free(&reader->ignored);
    gf_words_free(&reader->words);
    gf_syntax_free(&reader->syntax);
    gf_choices_free(&reader->defaults);
    gf_choices_free(&reader->own);
    free(reader->settings.list.items);
    gf_arena_free(&reader->settings.texts);
}

static int read_source(struct reader *reader, const char *name, struct gf_buffer *problems)
{
    struct gf_taskfile *file = reader->file;
    struct gf_graph *graph = &file->graph;

    reader->lines.problems = &reader->problems;
    reader->defaults = (struct gf_choices){
        .graph = graph, .texts = &file->texts, .options = file->settings.defaults};
    gf_graph_begin(graph);
    if (read_lines(reader)) {
        expect_no_settings(reader);
        if (!reader->source)
            gf_syntax_check(&reader->syntax, &graph->list, &reader->problems);
        gf_graph_link(graph, reader->restoring, &reader->problems);
    }
    free_reader(reader);
    if (reader->problems.shown.count) {
        gf_problems_flush(&reader->problems, name, problems);
        gf_graph_undo(graph);
        return -1;
    }
    if (graph->list.tasks.count > graph->first_task)
        gf_number_twins(graph->list.tasks.items + graph->first_task,
                        graph->list.tasks.count - graph->first_task, reader->past, &file->arena);
    return 0;
}

int gf_taskfile_read(struct gf_taskfile *file, const char *path, const struct gf_past_tasks *past,
                     struct gf_buffer *problems)
{
    bool from_stdin = strcmp(path, "-") == 0;
    GF_AUTO_CLOSE int opened = from_stdin ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    struct reader reader = {
        .file = file, .past = past, .lines.fd = from_stdin ? STDIN_FILENO : opened};

    if (reader.lines.fd < 0)
        gf_problem(&reader.problems, 0, "cannot open it: %s", strerror(errno));
    return read_source(&reader, from_stdin ? "stdin" : path, problems);
}

int gf_taskfile_add(struct gf_taskfile *file, uint32_t source, const char *name, const char *text,
                    size_t size, const struct gf_past_tasks *past, struct gf_buffer *problems)
{
    struct reader reader = {.file = file, .past = past, .source = source, .lines.fd = -1};

    if (size)
        gf_buffer_add(&reader.lines.bytes, text, size);
    return read_source(&reader, name, problems);
}

int gf_taskfile_restore(struct gf_taskfile *file, uint32_t source, const char *name,
                        const char *text, const struct gf_past_tasks *past,
                        struct gf_buffer *problems)
{
    struct reader reader = {
        .file = file, .past = past, .source = source, .restoring = true, .lines.fd = -1};

    gf_buffer_add_text(&reader.lines.bytes, text);
    return read_source(&reader, name, problems);
}

int gf_taskfile_check_syntax(const char *name, const char *text, size_t size,
                             struct gf_buffer *problems)
{
    struct gf_taskfile *file =
        gf_taskfile_create(&(struct gf_taskfile_settings){.defaults = GF_TASK_DEFAULTS});
    /* The farm finds the other mistakes, and knows the run's names. */
    struct reader reader = {.file = file, .restoring = true, .lines.fd = -1};

    if (size)
        gf_buffer_add(&reader.lines.bytes, text, size);

    int result = read_source(&reader, name, problems);

    gf_taskfile_destroy(file);
    return result;
}

bool gf_taskfile_add_edges(struct gf_taskfile *file, const struct gf_edge *edges, size_t count)
{
    struct gf_task_list *list = &file->graph.list;
    GF_AUTO_FREE uint32_t *order = gf_alloc(list->tasks.count, sizeof *order);

    for (size_t i = 0; i < count; i++)
        GF_PUSH(list->edges, edges[i]);
    if (gf_toposort(list, 0, 0, order, NULL, NULL) == list->tasks.count)
        return true;
    list->edges.count -= count;
    return false;
}

const struct gf_task_list *gf_taskfile_list(const struct gf_taskfile *file)
{
    return &file->graph.list;
}

int64_t gf_taskfile_find(struct gf_taskfile *file, const char *name)
{
    return gf_graph_find(&file->graph, name);
}

void gf_taskfile_forget_name(struct gf_taskfile *file, uint32_t task)
{
    gf_graph_forget_name(&file->graph, task);
}
