/* Finds lines that start several commands in the background, as a script does to fill its cards.
 * Here they would all be one task, on one card. */
#include <string.h>

#include "advice.h"
#include "rewrite.h"

static const char cause[] = "the commands in the background would be one task, on one card";
static const char remedy[] = "give each a line of its own, with the commands that it needs";

/* What a line leaves to the background, outside any group. */
struct jobs {
    int count;    /* at the line's own level */
    bool in_loop; /* a loop starts some */
    bool awaited; /* a wait follows the last of them */
};

static struct jobs find_jobs(const struct gf_words *words)
{
    struct jobs jobs = {.awaited = true};
    int groups = 0, loops = 0;

    for (size_t i = 0; i < words->tokens.count; i++) {
        const struct gf_token *token = &words->tokens.items[i];

        if (!gf_is_grammar(token, NULL)) {
            jobs.awaited = jobs.awaited || strcmp(token->text, "wait") == 0;
            continue;
        }
        groups += gf_listed("( {", token->text) - gf_listed(") }", token->text);
        loops += gf_listed("do", token->text) - gf_listed("done", token->text);
        if (groups <= 0 && strcmp(token->text, "&") == 0) {
            jobs.count += !loops;
            jobs.in_loop |= loops > 0;
            jobs.awaited = false;
        }
    }
    return jobs;
}

/* A script keeps the pid in order to wait for it. */
static void correct_kept_pid(struct gf_rewrite *rewrite, struct gf_advice *advice)
{
    const struct gf_words *words = rewrite->words;
    const struct gf_token *last = gf_last_token(words);

    if (words->tokens.count < 3 || last->kind != GF_TOKEN_ASSIGNMENT || !strstr(last->text, "$!") ||
        !gf_is_grammar(last - 1, "&"))
        return;
    gf_advice_blame(advice, "gpufarm runs each line in the background and waits for it");
    gf_rewrite_cut(rewrite, last - 1, last + 1);
    gf_rewrite_commit(rewrite);
}

void gf_advise_background(struct gf_rewrite *rewrite, bool ampersand, struct gf_advice *advice)
{
    if (!memchr(rewrite->text, '&', rewrite->length))
        return;
    correct_kept_pid(rewrite, advice);

    struct jobs jobs = find_jobs(rewrite->words);
    bool ends_loop = gf_is_grammar(gf_last_token(rewrite->words), "done");
    bool several = jobs.in_loop || jobs.count + ampersand > 1;

    /* A line that waits for its own commands may mean them to share a card. That is not so if it
     * gave them cards or job steps, or was a script's loop. */
    if (!several || (!advice->kind && (jobs.awaited || !(ampersand || ends_loop))))
        return;
    gf_advice_blame(advice, "%s", cause);
    if (ampersand && jobs.count) {
        gf_rewrite_replace(rewrite, rewrite->length, rewrite->length, " &");
        gf_rewrite_commit(rewrite);
    }
    if (!gf_advise_generator(rewrite, advice))
        gf_buffer_add_text(&advice->remedy, remedy);
}

void gf_advise_inner_background(const struct gf_rewrite *script, struct gf_advice *advice)
{
    struct jobs jobs = find_jobs(script->words);

    if (advice->remedy.length || !(jobs.in_loop || jobs.count > 1))
        return;
    gf_advice_blame(advice, "%s", cause);
    gf_buffer_add_text(&advice->remedy, remedy);
}
