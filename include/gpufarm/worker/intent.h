/* intent.h - whether a line is there to do work or to launch it, judged by its text and that of the
 * shell scripts it runs. Any command that is not known to be a launch or a formality is work. */
#ifndef GPUFARM_INTENT_H
#define GPUFARM_INTENT_H

#include <stdbool.h>

struct gf_buffer;
struct gf_spawner;

struct gf_intent {
    int launches;        /* commands that it puts in the background, or hands to tmux or the like */
    bool works;          /* it also does work in the foreground */
    bool ends_in_launch; /* no work follows the last launch */
    bool uses_tmux;
    bool disowns;    /* a job, whose status bash then forgets */
    char script[64]; /* the name of the line's script in which the last launch is, or "" */
};

/* 'dir' may be NULL. Fills 'scripts' with what gf_scripts_named finds in the line. The spawner
 * keeps the line's structure for a start with this intent, and the scripts' texts for later lines.
 */
struct gf_intent gf_intent_read(struct gf_spawner *spawner, const char *command, const char *dir,
                                struct gf_buffer *scripts);

#endif
