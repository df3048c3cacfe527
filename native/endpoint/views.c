#include "endpoint/views.h"

#include "endpoint/arrays.h"
#include "endpoint/receiving.h"
#include "endpoint/sending.h"

/* Makes what the `with` block is given, from a view of the message. */
typedef int presenter(Endpoint *, struct call *, PyObject *view, PyObject **lent);

/* The context manager. */
typedef struct {
    PyObject_HEAD
    Endpoint *endpoint;
    struct call call;
    presenter *present;
    PyObject *view; /* set while the loan has the turn */
    Memory *memory; /* what the view is of, unless that is a slot */
} Loan;

static PyObject *new_loan(Endpoint *self, const struct call *call, presenter *present) {
    Loan *loan = PyObject_New(Loan, &loan_type);
    if (loan) {
        loan->endpoint = (Endpoint *)Py_NewRef(self);
        loan->call = *call;
        loan->present = present;
        loan->view = NULL;
        loan->memory = NULL;
    }
    return (PyObject *)loan;
}

static int view_itself(Endpoint *self, struct call *call, PyObject *view, PyObject **lent) {
    (void)self, (void)call;
    *lent = Py_NewRef(view);
    return LB_OK;
}

PyObject *endpoint_reserve(Endpoint *self, PyObject *args, PyObject *names) {
    static char *keywords[] = {"size", "timeout", NULL};
    struct call call = {.direction = SENDING};
    PyObject *given, *timeout = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, names, "O|O:reserve", keywords, &given, &timeout) ||
        !set_timeout(self, timeout, &call))
        return NULL;
    Py_ssize_t size = PyNumber_AsSsize_t(given, NULL);
    call.size = (size_t)size;
    if (size < 0)
        return PyErr_Occurred() ? NULL : fail(self, LB_TOO_BIG, &call);
    return new_loan(self, &call, view_itself);
}

METHOD(endpoint_receive) {
    struct call call = {.direction = RECEIVING};
    return parse(self, args, count, names, 0, &call) ? new_loan(self, &call, view_itself) : NULL;
}

METHOD(endpoint_receive_array) {
    struct call call = {.direction = RECEIVING};
    return parse(self, args, count, names, 0, &call) ? new_loan(self, &call, array_in) : NULL;
}

METHOD(endpoint_receive_arrays) {
    struct call call = {.direction = RECEIVING};
    return parse(self, args, count, names, 0, &call) ? new_loan(self, &call, arrays_in) : NULL;
}

/* The view keeps the slot's memory mapped, even after the channel has closed. */
static PyObject *view_of_slot(Endpoint *self, const struct call *call) {
    if (self->link.object) {
        PyObject *view = PyMemoryView_FromObject(self->link.lent[call->direction].obj);
        if (view && call->direction == RECEIVING)
            Py_SETREF(view, PyObject_CallMethod(view, "toreadonly", NULL));
        return view;
    }
    PyObject *memory = Py_NewRef(self->memory[call->direction]);
    Py_ssize_t start = call->data - (char *)PyMemoryView_GET_BUFFER(memory)->buf;
    Py_SETREF(memory, PySequence_GetSlice(memory, start, start + (Py_ssize_t)call->size));
    return memory;
}

/* Sets `memory` to the block that is to be lent, or leaves it null if a slot is. */
static int find_memory(Endpoint *self, struct call *call, Memory **memory) {
    struct carrier *carrier = &self->carrier;
    if (carrier->lends_slots && (call->direction == SENDING || carrier->in_slot))
        return LB_OK;
    if (call->direction == RECEIVING) {
        int result = hold_message(self, call, memory);
        if (!result)
            block_mark_viewed(call->block);
        return result;
    }
    struct block *block = carrier_new_block(carrier, call->size);
    if (!block)
        return CARRIER_NO_MEMORY;
    block_clear(block);
    return (*memory = memory_new(block, false)) ? LB_OK : RAISED;
}

static PyObject *loan_enter(Loan *loan, PyObject *unused) {
    (void)unused;
    Endpoint *self = loan->endpoint;
    struct call call = loan->call;
    call.deadline_ns = call.done = 0;
    call.block = NULL;
    bool sending = call.direction == SENDING, lends_slots = self->carrier.lends_slots;
    step *first = sending ? (lends_slots ? try_reserve : try_room)
                          : (lends_slots ? try_poll : try_peek);
    int result = sending ? admit(self, &call) : LB_OK;
    if (result || (result = begin(self, first, &call)))
        return fail(self, result, &call);
    Memory *memory = NULL;
    PyObject *view = NULL, *lent = NULL;
    if (!(result = find_memory(self, &call, &memory))) {
        view = memory ? view_of_block(memory->block, !sending) : view_of_slot(self, &call);
        result = view ? loan->present(self, &call, view, &lent) : RAISED;
    }
    /* A signal that has come by now must not cost the message; see end_copy. */
    if (result || (result = answer_signals_after(&call))) {
        Py_XDECREF(lent);
        Py_XDECREF(view);
        Py_XDECREF(memory);
        give_turn(self, &call);
        return fail(self, result, &call);
    }
    if (!sending)
        self->viewed = call.block;
    loan->call = call;
    loan->view = view;
    loan->memory = memory;
    return lent;
}

static void withdraw_view(Loan *loan) {
    static PyObject *release;
    if (release || (release = PyUnicode_InternFromString("release")))
        Py_XDECREF(PyObject_CallMethodNoArgs(loan->view, release));
    /* That fails if something made from the view lives on, which then keeps the memory. */
    PyErr_Clear();
    Py_CLEAR(loan->view);
    if (loan->call.direction == RECEIVING)
        loan->endpoint->viewed = NULL;
}

/* The program could still write through something that it has kept, and then a copy is sent. */
static int send_what_was_written(Endpoint *self, struct call *call, Memory *memory) {
    int result = standing(self);
    if (!result && memory) {
        struct pool *pool = self->carrier.written[IN_SENDERS_POOL];
        PyThreadState *saved = begin_copy(self, block_is_kept(memory->block) ? call->size : 0);
        result = block_settle(&memory->block, pool) ? LB_OK : CARRIER_NO_MEMORY;
        finish_copy(self, saved);
        call->block = memory->block;
    }
    if (!result)
        return end_send(self, call);
    give_turn(self, call);
    return result;
}

static PyObject *loan_exit(Loan *loan, PyObject *const *args, Py_ssize_t count) {
    Endpoint *self = loan->endpoint;
    struct call call = loan->call;
    if (!loan->view)
        Py_RETURN_NONE;
    withdraw_view(loan);
    Memory *memory = loan->memory;
    loan->memory = NULL;
    call.deadline_ns = 0;
    int result = hold_signals_for(self, &call);
    if (result || (call.direction == SENDING && count && args[0] != Py_None)) {
        if (memory) /* the program may have kept an array over the message that it abandons */
            block_mark_viewed(memory->block);
        give_turn(self, &call);
    } else if (call.direction == SENDING) {
        result = send_what_was_written(self, &call, memory);
    } else {
        end_receive(self, &call);
    }
    Py_XDECREF(memory);
    return result ? fail(self, result, &call) : Py_NewRef(Py_None);
}

/* One that was entered by hand, as ExitStack does, may never be left. */
static void loan_dealloc(Loan *loan) {
    if (loan->view) {
        if (loan->call.direction == RECEIVING)
            loan->endpoint->viewed = NULL;
        give_turn(loan->endpoint, &loan->call);
    }
    Py_XDECREF(loan->view);
    Py_XDECREF(loan->memory);
    Py_DECREF(loan->endpoint);
    PyObject_Free(loan);
}

static PyMethodDef methods[] = {
    {"__enter__", (PyCFunction)loan_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))loan_exit, METH_FASTCALL, NULL},
    {0},
};

PyTypeObject loan_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lanebench.native._endpoint.Loan",
    .tp_basicsize = sizeof(Loan),
    .tp_dealloc = (destructor)loan_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = methods,
};
