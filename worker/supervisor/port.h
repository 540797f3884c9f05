/* port.h - a TCP port for a worker's tasks, so that neighbouring trainings do not meet. */
#ifndef GPUFARM_PORT_H
#define GPUFARM_PORT_H

/* A free port that no other worker on this host gets while this process lives, whichever farm or
 * user it belongs to; or -1. */
int gf_claim_port(void);

#endif
