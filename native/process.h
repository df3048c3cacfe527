/* What a worker process asks of the kernel, which Python has no call for. */
#ifndef LB_PROCESS_H
#define LB_PROCESS_H

#include <signal.h>
#include <sys/prctl.h>

static inline void become_worker(void) {
    /* Even a stopped worker then ends with the driver. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* By default a sleep may run 50 microseconds over, which --rate would count as latency. */
    prctl(PR_SET_TIMERSLACK, 1);
}

#endif
