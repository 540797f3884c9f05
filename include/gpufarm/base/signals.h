/* signals.h - the signals that stop a farm, turned into something to poll. */
#ifndef GPUFARM_SIGNALS_H
#define GPUFARM_SIGNALS_H

/* Returns a descriptor that is readable while one is waiting. Until gf_signals_defer, nothing has
 * run, so they end the process at once as unfinished. */
int gf_signals_install(void);
void gf_signals_defer(void);

/* The next one that is waiting, or 0. */
int gf_signals_next(void);

#endif
