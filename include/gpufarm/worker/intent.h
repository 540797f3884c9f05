/* intent.h - whether a line is there to do work or to launch it, judged by its text and that of the
 * shell scripts it runs. Any command that is not known to be a launch or a formality is work. */
#ifndef GPUFARM_INTENT_H
#define GPUFARM_INTENT_H

#include <stdbool.h>

struct gf_intent {
    int launches;        /* commands that it puts in the background, or hands to tmux or the like */
    bool works;          /* it also does work in the foreground */
    bool ends_in_launch; /* no work follows the last launch */
    bool uses_tmux;
    bool disowns;    /* a job, whose status bash then forgets */
    char script[64]; /* the name of the line's script in which the last launch is, or "" */
};

/* 'dir' may be NULL. 'scripts' is what gf_scripts_named finds in the line. */
struct gf_intent gf_intent_read(const char *command, const char *dir, const char *scripts);

#endif
