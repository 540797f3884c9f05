#include "advice.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lines.h"
#include "problems.h"
#include "rewrite.h"

#define MAX_CAUSE_BYTES 512
#define MAX_CAUSES_BYTES 1024

void gf_advice_blame(struct gf_advice *advice, const char *format, ...)
{
    char cause[MAX_CAUSE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (advice->causes.length > MAX_CAUSES_BYTES || strstr(gf_buffer_text(&advice->causes), cause))
        return;
    gf_buffer_printf(&advice->causes, "%s%s", advice->kind ? "; " : "", cause);
    if (!advice->kind)
        advice->kind = format;
}

void gf_advice_add_options(const struct gf_advice *advice, struct gf_buffer *out)
{
    if (advice->gpus > 1)
        gf_buffer_printf(out, " gpus=%ld", advice->gpus);
    if (advice->cores > 1)
        gf_buffer_printf(out, " cores=%ld", advice->cores);
    if (advice->timeout)
        gf_buffer_printf(out, " timeout=%s", advice->timeout);
}

/* Appends "write: LINE", with the directive that belongs above it. */
static void add_line(const struct gf_advice *advice, const struct gf_rewrite *corrected,
                     struct gf_buffer *out)
{
    GF_AUTO_BUFFER(options);

    gf_advice_add_options(advice, &options);
    if (!corrected->length && options.length) {
        gf_buffer_printf(out, "write: #GPUFARM defaults%s", options.data);
    } else if (!corrected->length) {
        gf_buffer_add_text(out, "remove the line");
    } else {
        if (options.length)
            gf_buffer_printf(out, "under '#GPUFARM task%s' ", options.data);
        gf_buffer_add_text(out, "write");
        if (advice->last_line)
            gf_buffer_printf(out, " lines %u to %u as one", advice->line->number,
                             advice->last_line);
        gf_buffer_printf(out, ": %.*s", (int)corrected->length, corrected->text);
    }
}

void gf_advice_report(struct gf_advice *advice, const struct gf_rewrite *corrected,
                      struct gf_problems *problems)
{
    if (!advice->remedy.length)
        add_line(advice, corrected, &advice->remedy);
    gf_buffer_printf(&advice->causes, "; %s", advice->remedy.data);
    gf_problem_of_kind(problems, advice->kind, advice->line->number, advice->causes.data);
}

void gf_advice_free(struct gf_advice *advice)
{
    gf_buffer_free(&advice->causes);
    gf_buffer_free(&advice->remedy);
    free(advice->timeout);
}
