/* Keeping signal handlers out of Python code that must not be left half done.
 *
 * Python runs a signal's handler between any two steps of the main thread, and one that raises, as
 * Ctrl-C's does, would break a Link or a handshake. So for as long as such code runs, the handlers
 * give way to one that only takes note. A signal mask would not do: another thread would take the
 * signal, and the main one would still run its handler. Only Python's own table changes: what the
 * kernel calls for each signal, and with which flags, is put back at once. */
#ifndef LB_ENDPOINT_SIGNALS_H
#define LB_ENDPOINT_SIGNALS_H

#include "endpoint/forks.h"

bool signals_init(void);
/* Gives 1 if the hold must be ended, 0 if this is not the main thread, and -1 for an exception. */
int hold_signals(void);
/* Ends a hold. If a handler that was held back raises, that takes the place of an exception that is
 * set. Otherwise Python raises it as soon as the present call has returned. */
void resume_signals(void);
/* Ends a hold. If a handler that was held back raises, this gives -1 with that exception. */
int resume_signals_now(void);
/* PyErr_CheckSignals, for a place where even signals that are held back can be answered. */
int answer_signals(void);

#endif
