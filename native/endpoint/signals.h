/* Python runs a signal's handler between any two steps of the main thread, and one that raises, as
 * Ctrl-C's does, would leave a Link or a handshake half done. So for as long as such code runs, the
 * handlers give way to one that only takes note. A signal mask would not do: another thread would
 * take the signal, and the main one would still run its handler. */
#ifndef LB_ENDPOINT_SIGNALS_H
#define LB_ENDPOINT_SIGNALS_H

#include "endpoint/forks.h"

bool signals_init(void);
/* Gives 1 if resume_signals must follow, 0 if this is not the main thread, and -1 for an exception. */
int hold_signals(void);
void resume_signals(void);
int answer_signals(void);

#endif
