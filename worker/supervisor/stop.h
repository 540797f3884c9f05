/* stop.h - asks a task's processes to stop, in an order that lets them save their state.
 *
 * Usually the task's process group gets the signal, and its other processes get it once the first
 * has ended. Two kinds of process would spoil a checkpoint if they had it so early:
 *  - An MPI launcher kills its ranks within seconds. So ranks that handle the signal get it
 *    directly, and the launcher and the shells around it wait until they have gone.
 *  - A reader such as tee dies, and its writer then meets a broken pipe. So it is left to read. */
#ifndef GPUFARM_STOP_H
#define GPUFARM_STOP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct gf_stop;

/* Sends the first signals. 'group' is the task's process group, or 0 to ask every process at once.
 * With 'delivered', someone else has just sent this signal to them all. */
struct gf_stop *gf_stop_begin(int signal_number, pid_t group, bool delivered);

/* Accepts NULL. */
void gf_stop_destroy(struct gf_stop *stop);

/* Sends what has become due. With 'all_had_term', someone else has sent TERM to every process, the
 * launchers among them. Returns when to call again, or GF_NEVER. */
int64_t gf_stop_tend(struct gf_stop *stop, bool leader_ended, bool all_had_term, int64_t now_us);

#endif
