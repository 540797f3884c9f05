#include "gpufarm/base/env.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"

static void terminate(struct gf_env *env)
{
    GF_RESERVE(env->entries, env->entries.count + 1);
    env->entries.items[env->entries.count] = NULL;
}

void gf_env_init(struct gf_env *env, char *const *entries)
{
    *env = (struct gf_env){0};
    for (; entries && *entries; entries++)
        GF_PUSH(env->entries, gf_strdup(*entries));
    terminate(env);
}

void gf_env_free(struct gf_env *env)
{
    for (size_t i = 0; i < env->entries.count; i++)
        gf_free_variable(&env->entries.items[i]);
    gf_free_variable(&env->entries);
    *env = (struct gf_env){0};
}

void gf_env_pack(const struct gf_env *env, struct gf_buffer *out)
{
    for (char **entry = env->entries.items; *entry; entry++)
        gf_buffer_add(out, *entry, strlen(*entry) + 1);
}

void gf_env_unpack(struct gf_env *env, const char *bytes, size_t size)
{
    *env = (struct gf_env){0};
    for (size_t at = 0; at < size; at += strlen(bytes + at) + 1)
        GF_PUSH(env->entries, gf_strdup(bytes + at));
    terminate(env);
}

/* Searches from the end, where the variables that change with every task are. */
static char **find(const struct gf_env *env, const char *prefix, const char *name)
{
    size_t prefix_length = strlen(prefix), length = strlen(name);

    for (size_t i = env->entries.count; i-- > 0;) {
        const char *entry = env->entries.items[i];

        if (strncmp(entry, prefix, prefix_length) == 0 &&
            strncmp(entry + prefix_length, name, length) == 0 &&
            entry[prefix_length + length] == '=')
            return &env->entries.items[i];
    }
    return NULL;
}

/* A NULL 'value' removes the entry. */
static void replace(struct gf_env *env, char **entry, const char *prefix, const char *name,
                    const char *value)
{
    char *old = *entry; /* 'value' may be a part of it */

    if (value) {
        *entry = gf_realloc(NULL, strlen(prefix) + strlen(name) + strlen(value) + 2);
        stpcpy(stpcpy(stpcpy(stpcpy(*entry, prefix), name), "="), value);
    } else {
        *entry = env->entries.items[--env->entries.count];
    }
    free(old);
    terminate(env);
}

static void assign(struct gf_env *env, const char *prefix, const char *name, const char *value)
{
    char **entry = find(env, prefix, name);

    if (!entry && value) {
        GF_PUSH(env->entries, NULL);
        entry = &env->entries.items[env->entries.count - 1];
    }
    if (entry)
        replace(env, entry, prefix, name, value);
}

const char *gf_env_get(const struct gf_env *env, const char *name)
{
    char **entry = find(env, "", name);

    return entry ? *entry + strlen(name) + 1 : NULL;
}

void gf_env_set(struct gf_env *env, const char *name, const char *value)
{
    assign(env, "", name, value);
}

void gf_env_merge(struct gf_env *env, const struct gf_env *other)
{
    for (char **entry = other->entries.items; *entry; entry++) {
        GF_AUTO_FREE char *name = gf_strdup(*entry);
        char *value = name;

        strsep(&value, "=");
        gf_env_set(env, name, value);
    }
}

void gf_env_unset(struct gf_env *env, const char *name)
{
    assign(env, "", name, NULL);
}

void gf_env_set_matching(struct gf_env *env, const char *pattern, const char *value)
{
    for (size_t i = env->entries.count; i-- > 0;) {
        char **entry = &env->entries.items[i];
        GF_AUTO_FREE char *name = gf_strdup(*entry);

        *strchrnul(name, '=') = '\0';
        if (fnmatch(pattern, strchr(pattern, '=') ? *entry : name, FNM_EXTMATCH) == 0)
            replace(env, entry, "", name, value);
    }
}

void gf_env_unset_matching(struct gf_env *env, const char *pattern)
{
    gf_env_set_matching(env, pattern, NULL);
}

void gf_env_export(struct gf_env *env, const char *name, const char *value)
{
    assign(env, "APPTAINERENV_", name, value);
    assign(env, "SINGULARITYENV_", name, value);
    assign(env, "", name, value);
}

void gf_env_export_int(struct gf_env *env, const char *name, long long value)
{
    char text[24];

    snprintf(text, sizeof text, "%lld", value);
    gf_env_export(env, name, text);
}

long long gf_getenv_int(const char *name, long long fallback)
{
    const char *text = getenv(name);
    char *end;

    if (!text)
        return fallback;

    long long value = strtoll(text, &end, 10);

    return end == text || *end ? fallback : value;
}
