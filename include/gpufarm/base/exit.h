/* exit.h - exit statuses, on which users' scripts rely. */
#ifndef GPUFARM_EXIT_H
#define GPUFARM_EXIT_H

enum gf_exit {
    GF_EXIT_DONE = 0,
    GF_EXIT_TASKS_FAILED = 1, /* nothing left to run, but not everything succeeded */
    GF_EXIT_USAGE = 2,        /* bad usage or input; nothing ran */
    GF_EXIT_UNFINISHED = 3,
    GF_EXIT_BROKEN = 4, /* the farm itself failed, and can be resumed */
};

#endif
