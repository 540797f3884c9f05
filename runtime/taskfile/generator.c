/* Turns a line that starts commands in the background into one that prints them as tasks. */
#include <string.h>

#include "advice.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "lines.h"
#include "rewrite.h"

/* Each job is searched for each of the loop's variables. */
#define MAX_LINE_BYTES 4096

struct generator {
    struct gf_rewrite rewrite;
    const struct gf_token *end;
    struct gf_buffer options;    /* for the directive above each task */
    struct gf_strings variables; /* that the loop has set so far */
    int jobs;
    bool prepared; /* a job has commands before it, which later jobs may count on too */
};

/* Of the first name in a text such as "i", "i=1" or "((i = 0; ...))". */
static void note_variable(struct generator *generator, const char *text)
{
    text += strspn(text, "( ");

    GF_AUTO_FREE char *name = gf_format("%.*s", (int)gf_name_length(text), text);

    if (*name)
        gf_strings_add(&generator->variables, name);
}

static bool holds_name(const char *text, const char *name)
{
    for (size_t length; *text; text += GF_MAX(length, 1)) {
        length = gf_name_length(text);
        if (length == strlen(name) && gf_starts_with(text, name))
            return true;
    }
    return false;
}

/* Whether double quotes can fill in the job's variables, and change nothing else. */
static bool can_echo(const struct generator *generator, const char *job)
{
    const char *line = generator->rewrite.text;

    if (strpbrk(job, "!") || strpbrk(line, "'\"\\`*?") || holds_name(line, "read"))
        return false;
    for (const char *at = line; (at = strchr(at, '$'));) {
        bool known = *++at == '!';

        at += *at == '{';
        for (size_t i = 0; i < generator->variables.texts.count; i++) {
            const char *name = generator->variables.texts.items[i];

            known |= gf_name_length(at) == strlen(name) && gf_starts_with(at, name);
        }
        if (!known)
            return false;
    }
    return true;
}

/* Prints the job as it was written, after assignments that are safe for any value. */
static void add_printf(const struct generator *generator, const char *job, struct gf_buffer *out)
{
    GF_AUTO_BUFFER(values);

    gf_buffer_add_text(out, "printf '");
    for (size_t i = 0; i < generator->variables.texts.count; i++) {
        const char *name = generator->variables.texts.items[i];

        if (holds_name(job, name)) {
            gf_buffer_printf(out, "%s=%%q; ", name);
            gf_buffer_printf(&values, "\"$%s\" ", name);
        }
    }
    gf_buffer_printf(out, "%%s\\n' %s", gf_buffer_text(&values));
    gf_add_quoted(out, job);
}

static void print_job(struct generator *generator, const struct gf_token *first,
                      const struct gf_token *ampersand)
{
    GF_AUTO_FREE char *job = gf_format("%.*s", (int)(ampersand[-1].end - first->start),
                                       generator->rewrite.text + first->start);
    GF_AUTO_BUFFER(command);

    if (generator->options.length)
        gf_buffer_printf(&command, "echo '#GPUFARM task%s' && ", generator->options.data);
    if (can_echo(generator, job))
        gf_buffer_printf(&command, "echo \"%s\"", job);
    else
        add_printf(generator, job, &command);
    gf_buffer_add_char(&command, ';');
    gf_rewrite_replace(&generator->rewrite, first->start, ampersand->end, command.data);
    generator->jobs++;
}

/* Takes everything from 'first' to the next & as one job. Returns the token after it, or NULL. */
static const struct gf_token *take_job(struct generator *generator, const struct gf_token *first)
{
    int depth = 0;

    for (const struct gf_token *token = first; token < generator->end; token++) {
        if (!depth && gf_is_grammar(token, "do then else elif done fi esac ) }"))
            break;
        if (!depth && token > first && gf_is_grammar(token, "&")) {
            print_job(generator, first, token);
            return token + 1;
        }
        generator->prepared |= !depth && gf_is_grammar(token, ";");
        depth +=
            gf_is_grammar(token, "( { if for while until") - gf_is_grammar(token, ") } fi done");
    }
    return NULL;
}

/* Whether it only controls the loop, or makes a folder, and so can run while tasks are printed. */
static bool controls_loop(const struct generator *generator, const struct gf_command *command)
{
    if (strcmp(command->then, "|") == 0)
        return command->end + 1 < generator->end && gf_is_grammar(command->end + 1, "while");
    if (strcmp(command->then, "&") == 0)
        return false;
    if (command->program)
        return gf_listed("read test [ let true break continue mkdir", gf_program_name(command));
    for (const struct gf_token *token = command->first; token < command->end; token++) {
        if (strchr(token->op, '>') || strstr(token->text, "=("))
            return false;
    }
    return true;
}

/* What a script does between its jobs, and a farm needs none of: sleep, wait, echo or cd back. */
static bool is_housekeeping(const struct generator *generator, const struct gf_command *command)
{
    const char *name = gf_program_name(command);
    const struct gf_token *last = command->end - 1;

    if (gf_listed("& |", command->then))
        return false;
    if (!*name)
        return strstr(last->text, "$!") != NULL;
    if (gf_listed("wait sleep disown", name))
        return true;
    if (strcmp(name, "echo") == 0)
        return generator->jobs &&
               (last->kind != GF_TOKEN_REDIRECTION || strstr(last[-1].text, "$!"));
    return generator->jobs && generator->prepared && gf_listed("cd popd", name);
}

/* Returns the token after what it took, or NULL. */
static const struct gf_token *take_command(struct generator *generator,
                                           const struct gf_token *first)
{
    struct gf_command command = {.end = first};

    gf_next_command(generator->rewrite.words, &command);
    if (is_housekeeping(generator, &command)) {
        gf_rewrite_cut_command(&generator->rewrite, &command);
    } else if (!controls_loop(generator, &command)) {
        return take_job(generator, first);
    } else if (!command.program || strcmp(gf_program_name(&command), "read") == 0) {
        for (const struct gf_token *token = first; token < command.end; token++) {
            if (token != command.program && token->kind != GF_TOKEN_REDIRECTION)
                note_variable(generator, token->text);
        }
    }
    return command.end;
}

bool gf_advise_generator(const struct gf_rewrite *line, struct gf_advice *advice)
{
    const struct gf_token *token =
        line->length <= MAX_LINE_BYTES ? line->words->tokens.items : NULL;
    struct generator generator = {
        .rewrite = {.text = line->text, .length = line->length, .words = line->words},
        .end = line->words->tokens.items + line->words->tokens.count,
    };

    gf_advice_add_options(advice, &generator.options);
    while (token && token < generator.end) {
        if (gf_is_grammar(token, "for") && token + 1 < generator.end)
            note_variable(&generator, token[1].text);
        if (gf_is_grammar(token, "( { time &"))
            token = take_job(&generator, token);
        else if (gf_is_grammar(token, NULL))
            token++;
        else
            token = take_command(&generator, token);
    }

    bool made = token && generator.jobs && (generator.jobs == 1 || !generator.prepared);

    gf_rewrite_commit(&generator.rewrite);
    if (made && advice->last_line)
        gf_buffer_printf(&advice->remedy, "replace lines %u to %u with what this prints: %s",
                         advice->line->number, advice->last_line, generator.rewrite.text);
    else if (made)
        gf_buffer_printf(&advice->remedy, "replace the line with what this prints: %s",
                         generator.rewrite.text);
    gf_buffer_free(&generator.options);
    gf_rewrite_free(&generator.rewrite);
    gf_strings_free(&generator.variables);
    return made;
}
