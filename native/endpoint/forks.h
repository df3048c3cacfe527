/* Counts of forks. An object remembers them, and so learns of a fork by one comparison.
 *
 * `forks` rises in both processes at a fork, and `births` only in the child. Neither ever falls. */
#ifndef LB_ENDPOINT_FORKS_H
#define LB_ENDPOINT_FORKS_H

#include "endpoint/results.h"

#include <stdatomic.h>

extern _Atomic uint64_t forks, births;

void count_forks(void);

#endif
