#include "problems.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"

#define MAX_WIDTH 2000
#define MAX_BYTES (4 * MAX_WIDTH + 8) /* enough for a cut to be made, and marked, in print */
#define MAX_SPELLING 64

struct gf_problem {
    uint32_t line;
    char *text;
};

struct gf_problem_kind {
    const char *format;
    size_t count;
    uint32_t first_hidden_line;
};

static struct gf_problem_kind *find_kind(struct gf_problems *problems, const char *format)
{
    for (size_t i = 0; i < problems->kinds.count; i++)
        if (problems->kinds.items[i].format == format)
            return &problems->kinds.items[i];
    GF_PUSH(problems->kinds, (struct gf_problem_kind){.format = format});
    return &problems->kinds.items[problems->kinds.count - 1];
}

/* Keeps 'shown' in file order, and those of one line in the order in which they were found. */
static void show(struct gf_problems *problems, uint32_t line, char *text)
{
    size_t at = problems->shown.count;

    GF_PUSH(problems->shown, (struct gf_problem){0});
    for (; at && problems->shown.items[at - 1].line > line; at--)
        problems->shown.items[at] = problems->shown.items[at - 1];
    problems->shown.items[at] = (struct gf_problem){line, text};
}

void gf_problem_of_kind(struct gf_problems *problems, const char *format, uint32_t line,
                        const char *text)
{
    struct gf_problem_kind *kind = find_kind(problems, format);

    if (kind->count == GF_PROBLEMS_SHOWN)
        kind->first_hidden_line = line;
    if (kind->count++ < GF_PROBLEMS_SHOWN)
        show(problems, line, gf_format("%.*s", MAX_BYTES, text));
}

void gf_problem(struct gf_problems *problems, uint32_t line, const char *format, ...)
{
    char text[MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    gf_problem_of_kind(problems, format, line, text);
}

void gf_problems_withdraw(struct gf_problems *problems, uint32_t first_line, uint32_t last_line)
{
    size_t kept = 0;

    for (size_t i = 0; i < problems->shown.count; i++) {
        struct gf_problem problem = problems->shown.items[i];

        if (problem.line >= first_line && problem.line <= last_line)
            free(problem.text);
        else
            problems->shown.items[kept++] = problem;
    }
    problems->shown.count = kept;
}

void gf_problems_flush(struct gf_problems *problems, const char *name, struct gf_buffer *out)
{
    for (size_t i = 0; i < problems->kinds.count; i++) {
        const struct gf_problem_kind *kind = &problems->kinds.items[i];

        if (kind->count > GF_PROBLEMS_SHOWN)
            show(problems, kind->first_hidden_line,
                 gf_format("%zu more like the above, from this line on",
                           kind->count - GF_PROBLEMS_SHOWN));
    }
    for (size_t i = 0; i < problems->shown.count; i++) {
        struct gf_problem *problem = &problems->shown.items[i];

        gf_add_excerpt(out, name, MAX_WIDTH);
        if (problem->line)
            gf_buffer_printf(out, ":%u", problem->line);
        gf_buffer_add_text(out, ": ");
        gf_add_excerpt(out, problem->text, MAX_WIDTH);
        gf_buffer_add_char(out, '\n');
    }
    gf_problems_free(problems);
}

void gf_problems_free(struct gf_problems *problems)
{
    gf_problems_withdraw(problems, 0, UINT32_MAX);
    free(problems->shown.items);
    free(problems->kinds.items);
    *problems = (struct gf_problems){0};
}

/* Levenshtein's distance, ignoring case. 'b' is shorter than MAX_SPELLING. */
static size_t distance(const char *a, const char *b)
{
    size_t row[MAX_SPELLING], length = strlen(b);

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= length; j++) {
            size_t replaced =
                diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));

            diagonal = row[j];
            row[j] = GF_MIN(replaced, GF_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const char *gf_likely_meant(const char *word, const char *const *choices, size_t count)
{
    size_t length = strlen(word), best = length < 4 ? 2 : 3;
    const char *meant = NULL;

    for (size_t i = 0; i < count && length < MAX_SPELLING; i++) {
        size_t edits = distance(choices[i], word);

        if (edits < best) {
            best = edits;
            meant = choices[i];
        }
    }
    return meant;
}
