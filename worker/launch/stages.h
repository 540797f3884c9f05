/* stages.h - how the commands of a line or a script are joined: which feed each other through
 * pipes, which run in the background, and which are only tested. */
#ifndef GPUFARM_LAUNCH_STAGES_H
#define GPUFARM_LAUNCH_STAGES_H

#include "gpufarm/tasks/words.h"

/* One member of a pipeline, which may have no other. */
struct gf_stage {
    struct gf_command command; /* has no program when it is compound */
    bool compound;             /* a group, a loop or the like; its own stages come before it */
    bool opaque;               /* compound, and its own stages are not listed */
    bool background;
    bool tested; /* by if, while, until or ! */
    bool piped;  /* into a later stage */
    int writer;  /* the index of the stage that is piped into it, or -1 */
};

/* Zero is empty. */
struct gf_stages {
    struct gf_words words;
    GF_ARRAY(struct gf_stage) all;
};

/* Returns false, with no stages, for text whose structure is not certain. */
bool gf_stages_read(struct gf_stages *stages, const char *text);
void gf_stages_free(struct gf_stages *stages);

/* Whether a word after the program matches one of bash's extended patterns. */
bool gf_has_argument(const struct gf_command *command, const char *pattern);

#endif
