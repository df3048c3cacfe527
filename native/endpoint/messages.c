#include "endpoint/messages.h"

#include "endpoint/receiving.h"
#include "endpoint/sending.h"

static int send_list(Endpoint *self, struct call *call, PyObject *given) {
    PyObject *items = PySequence_Tuple(given);
    if (!items)
        return RAISED;
    Py_ssize_t count = PyTuple_GET_SIZE(items), held = 0;
    Py_buffer *parts = PyMem_Calloc((size_t)count + 1, sizeof *parts);
    int result = parts || PyErr_NoMemory() ? LB_OK : RAISED;
    while (!result && held < count)
        held += !(result = get_bytes(PyTuple_GET_ITEM(items, held), &parts[held], PyBUF_SIMPLE));
    if (!result)
        result = send_parts(self, call, parts, count);
    while (held)
        PyBuffer_Release(&parts[--held]);
    PyMem_Free(parts);
    Py_DECREF(items);
    return result;
}

METHOD(endpoint_send) {
    struct call call = {.direction = SENDING};
    if (!parse(self, args, count, names, 1, &call))
        return NULL;
    Py_buffer buffer;
    int result;
    if (unlikely(PyList_Check(args[0]) || PyTuple_Check(args[0]))) {
        result = send_list(self, &call, args[0]);
    } else if (unlikely(Py_IS_TYPE(args[0], &memory_type))) {
        result = send_block(self, &call, ((Memory *)args[0])->block);
    } else if (!(result = get_bytes(args[0], &buffer, PyBUF_SIMPLE))) {
        result = send_parts(self, &call, &buffer, 1);
        PyBuffer_Release(&buffer);
    }
    return outcome_of_send(self, result, &call);
}

METHOD(endpoint_recv) {
    struct call call = {.direction = RECEIVING};
    if (!parse(self, args, count, names, 0, &call))
        return NULL;
    int result = begin(self, try_peek, &call);
    if (result)
        return fail(self, result, &call);
    PyObject *message = NULL;
    result = admit_copy(&call);
    if (!result && !(message = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)call.size)))
        result = RAISED;
    char *to = message ? PyBytes_AS_STRING(message) : NULL;
    if (!result)
        result = copy_out(self, &call, to, call.size);
    if (!(result = end_copy(self, &call, result, (struct copy){.rest = to})))
        return message;
    Py_XDECREF(message);
    return fail(self, result, &call);
}

METHOD(endpoint_recv_into) {
    struct call call = {.direction = RECEIVING};
    if (!parse(self, args, count, names, 1, &call))
        return NULL;
    Py_buffer buffer;
    int result = get_bytes(args[0], &buffer, PyBUF_WRITABLE);
    if (result)
        return fail(self, result, &call);
    if (!(result = begin(self, try_peek, &call))) {
        result = call.size > (size_t)buffer.len  ? BUFFER_TOO_SMALL
                 : is_too_long(&call, call.size) ? TOO_LONG
                                                 : copy_out(self, &call, buffer.buf, call.size);
        result = end_copy(self, &call, result, (struct copy){.rest = buffer.buf});
    }
    PyBuffer_Release(&buffer);
    return result ? fail(self, result, &call) : PyLong_FromSize_t(call.size);
}

static PyObject *await_step(Endpoint *self, step *what, struct call *call) {
    int result = begin(self, what, call);
    if (result)
        return fail(self, result, call);
    if (call->direction == SENDING)
        give_turn(self, call);
    else
        end_receive(self, call);
    Py_RETURN_NONE;
}

METHOD(endpoint_flush) {
    struct call call = {.direction = SENDING};
    return parse(self, args, count, names, 0, &call) ? await_step(self, try_flush, &call) : NULL;
}

METHOD(endpoint_await_room) {
    struct call call = {.direction = SENDING};
    return parse(self, args, count, names, 0, &call) ? await_step(self, try_room, &call) : NULL;
}

METHOD(endpoint_skip) {
    struct call call = {.direction = RECEIVING};
    return parse(self, args, count, names, 0, &call) ? await_step(self, try_poll, &call) : NULL;
}
