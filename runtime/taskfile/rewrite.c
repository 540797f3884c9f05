#include "rewrite.h"

#include <string.h>

void gf_rewrite_replace(struct gf_rewrite *rewrite, size_t start, size_t end, const char *with)
{
    if (start > rewrite->copied)
        gf_buffer_add(&rewrite->draft, rewrite->text + rewrite->copied, start - rewrite->copied);
    gf_buffer_add_text(&rewrite->draft, with);
    rewrite->copied = GF_MAX(rewrite->copied, end);
    rewrite->editing = true;
}

void gf_rewrite_cut(struct gf_rewrite *rewrite, const struct gf_token *first,
                    const struct gf_token *end)
{
    size_t blanks = strspn(rewrite->text + end[-1].end, " \t");

    gf_rewrite_replace(rewrite, first->start, end[-1].end + blanks, "");
}

void gf_rewrite_cut_command(struct gf_rewrite *rewrite, const struct gf_command *command)
{
    const struct gf_token *tokens = rewrite->words->tokens.items;
    const struct gf_token *end = tokens + rewrite->words->tokens.count;
    const struct gf_token *next = command->end + gf_listed("; &&", command->then);
    size_t index = command->first - tokens;
    const char *before = index ? tokens[index - 1].text : ";";
    bool another_follows = next > command->end && next < end && next->kind != GF_TOKEN_KEYWORD;

    if (next == end && gf_listed("; && &", before))
        gf_rewrite_replace(rewrite, index > 1 ? tokens[index - 2].end : 0, rewrite->length, "");
    else if (another_follows ? !gf_listed("&& || |", before)
                             : next > command->end && gf_listed("; &", before))
        gf_rewrite_cut(rewrite, command->first, next);
    else
        gf_rewrite_replace(rewrite, command->first->start, command->end[-1].end, "true");
}

bool gf_rewrite_commit(struct gf_rewrite *rewrite)
{
    if (!rewrite->editing)
        return false;
    gf_rewrite_replace(rewrite, rewrite->length, rewrite->length, "");
    gf_buffer_free(&rewrite->result);
    rewrite->result = rewrite->draft;
    rewrite->draft = (struct gf_buffer){0};
    rewrite->copied = 0;
    rewrite->editing = false;

    const struct gf_words *words = &rewrite->result_words;
    char *text = rewrite->result.data + strspn(rewrite->result.data, " \t");

    gf_words_split(&rewrite->result_words, text, strlen(text));
    rewrite->words = words;
    rewrite->text = text;
    rewrite->length = words->tokens.count ? gf_last_token(words)->end : 0;
    text[rewrite->length] = '\0';
    return true;
}

void gf_rewrite_free(struct gf_rewrite *rewrite)
{
    gf_buffer_free(&rewrite->draft);
    gf_buffer_free(&rewrite->result);
    gf_words_free(&rewrite->result_words);
}
