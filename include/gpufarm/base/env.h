/* env.h - environments for child processes. */
#ifndef GPUFARM_ENV_H
#define GPUFARM_ENV_H

#include <stdbool.h>

#include "gpufarm/base/alloc.h"

struct gf_buffer;

/* Owns its "NAME=value" strings. Once initialised, 'entries.items' ends in NULL, for exec. */
struct gf_env {
    GF_ARRAY(char *) entries;
};

/* Copies 'entries', which may be NULL. */
void gf_env_init(struct gf_env *env, char *const *entries);
void gf_env_free(struct gf_env *env);

/* Declares a local copy of 'entries', which is freed when its scope ends. */
#define GF_AUTO_ENV(name, entries)                                                                 \
    __attribute__((cleanup(gf_env_free))) struct gf_env name;                                      \
    gf_env_init(&(name), entries)

/* To and from "NAME=value" strings, each terminated, as they travel in a message. */
void gf_env_pack(const struct gf_env *env, struct gf_buffer *out);
void gf_env_unpack(struct gf_env *env, const char *bytes, size_t size);

/* Sets every variable that 'other' has. */
void gf_env_merge(struct gf_env *env, const struct gf_env *other);

const char *gf_env_get(const struct gf_env *env, const char *name);
void gf_env_set(struct gf_env *env, const char *name, const char *value);
void gf_env_unset(struct gf_env *env, const char *name);

/* For every variable that matches an extended shell pattern. One that holds "=" is for
 * "NAME=value", and any other for the name. A NULL 'value' unsets. */
void gf_env_set_matching(struct gf_env *env, const char *pattern, const char *value);
void gf_env_unset_matching(struct gf_env *env, const char *pattern);

/* Sets a variable, or unsets it when 'value' is NULL, also for the inside of Apptainer and
 * Singularity containers, where it survives --cleanenv and overrides the image. */
void gf_env_export(struct gf_env *env, const char *name, const char *value);
void gf_env_export_int(struct gf_env *env, const char *name, long long value);

/* This process's own variable as a number, or 'fallback' when it is unset or not one. */
long long gf_getenv_int(const char *name, long long fallback);

#endif
