/* The course of every call: it takes its direction's turn, waits, copies, and gives the turn back.
 *
 * One thread at a time has each direction's turn. After `begin` has succeeded, exactly one of
 * give_turn, end_send, end_copy and end_receive must follow. Waits run in slices, between which
 * signals are handled and a close is noticed. */
#ifndef LB_ENDPOINT_TURNS_H
#define LB_ENDPOINT_TURNS_H

#include "endpoint/steps.h"

int begin(Endpoint *self, step *what, struct call *call);
int hold_signals_for(Endpoint *self, struct call *call);
void resume_signals_after(struct call *call);
void give_turn(Endpoint *self, struct call *call);
int send_parts(Endpoint *self, struct call *call, const Py_buffer *parts, Py_ssize_t count);
int end_send(Endpoint *self, struct call *call);
int copy_out(Endpoint *self, struct call *call, char *to, size_t until);
int end_copy(Endpoint *self, struct call *call, int result);
void end_receive(Endpoint *self, struct call *call);

#endif
