#include "endpoint/forks.h"

#include <pthread.h>

_Atomic uint64_t forks, births = 1;

static void count_fork(void) { forks++; }
static void count_birth(void) { births++; }
void count_forks(void) { pthread_atfork(count_fork, NULL, count_birth); }
