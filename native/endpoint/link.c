#include "endpoint/link.h"

enum { RESERVE, PUBLISH, FLUSH, POLL, RELEASE, ARM, CHECK, METHODS };
static PyObject *method_names[METHODS];

/* Calls a method of the Link. It takes over the reference to `argument`, if there is one. */
static PyObject *ask(struct link *link, int method, PyObject *argument) {
    PyObject *args[] = {link->object, argument}, *answer = NULL;
    if (!PyErr_Occurred())
        answer = PyObject_VectorcallMethod(method_names[method], args, argument ? 2 : 1, NULL);
    Py_XDECREF(argument);
    return answer;
}

static int outcome(PyObject *answer) {
    Py_XDECREF(answer);
    return answer ? LB_OK : RAISED;
}

static int borrow(struct link *link, int direction, size_t size) {
    if (link->error) {
        raise_error(link->error);
        link->error = NULL;
        return RAISED;
    }
    bool sending = direction == SENDING;
    PyBuffer_Release(&link->lent[direction]);
    PyObject *view = sending ? ask(link, RESERVE, PyLong_FromSize_t(size)) : ask(link, POLL, NULL);
    int result = view == Py_None ? LB_AGAIN : LB_OK, flags = sending ? PyBUF_WRITABLE : 0;
    if (!view || (!result && PyObject_GetBuffer(view, &link->lent[direction], flags)))
        result = RAISED;
    Py_XDECREF(view);
    return result;
}

static int link_reserve(struct lane *lane, size_t size, char **data) {
    struct link *link = (struct link *)lane;
    int result = size > lane->max_size ? LB_TOO_BIG : borrow(link, SENDING, size);
    if (!result && (size_t)link->lent[SENDING].len != size) {
        PyErr_Format(PyExc_ValueError, "Link.reserve(%zu) gave a view of %zd bytes", size,
                     link->lent[SENDING].len);
        return RAISED;
    }
    *data = link->lent[SENDING].buf;
    return result;
}

static int link_publish(struct lane *lane, size_t size) {
    struct link *link = (struct link *)lane;
    PyBuffer_Release(&link->lent[SENDING]);
    return outcome(ask(link, PUBLISH, PyLong_FromSize_t(size)));
}

static int link_flush(struct lane *lane) {
    PyObject *answer = ask((struct link *)lane, FLUSH, NULL);
    int flushed = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return flushed < 0 ? RAISED : flushed ? LB_OK : LB_AGAIN;
}

static int link_poll(struct lane *lane, char **data, size_t *size) {
    struct link *link = (struct link *)lane;
    int result = borrow(link, RECEIVING, 0);
    *data = link->lent[RECEIVING].buf;
    *size = (size_t)link->lent[RECEIVING].len;
    return result;
}

static int link_release(struct lane *lane) {
    struct link *link = (struct link *)lane;
    PyBuffer_Release(&link->lent[RECEIVING]);
    return outcome(ask(link, RELEASE, NULL));
}

static void link_check(struct lane *lane) { outcome(ask((struct link *)lane, CHECK, NULL)); }

/* It has no `arm`, since a Link may sleep on any number of descriptors. */
static const struct lane_ops link_ops = {
    .reserve = link_reserve,
    .publish = link_publish,
    .flush = link_flush,
    .poll = link_poll,
    .release = link_release,
    .check = link_check,
};

static int arm_for(struct link *link, bool sending, Waitable *item, struct watchlist *list) {
    PyObject *answer = ask(link, ARM, PyBool_FromLong(sending));
    if (!answer || answer == Py_None)
        return outcome(answer);
    PyObject *pairs = PySequence_Tuple(answer);
    Py_DECREF(answer);
    for (Py_ssize_t i = 0; pairs && i < PyTuple_GET_SIZE(pairs); i++) {
        PyObject *pair = PySequence_Tuple(PyTuple_GET_ITEM(pairs, i)), *file;
        short events;
        int fd;
        if (!pair || !PyArg_ParseTuple(pair, "Oh", &file, &events) ||
            (fd = PyObject_AsFileDescriptor(file)) < 0 || !watch(list, item, fd, events))
            Py_CLEAR(pairs);
        Py_XDECREF(pair);
    }
    return outcome(pairs) ? RAISED : LB_AGAIN;
}

int link_arm(struct link *link, int want, Waitable *item, struct watchlist *list) {
    int result = want & WANT_SLOT ? arm_for(link, true, item, list) : LB_AGAIN;
    return result == LB_AGAIN && want & WANT_MESSAGE ? arm_for(link, false, item, list) : result;
}

bool link_keep_error(struct link *link) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    Py_XSETREF(link->error, take_error());
    return true;
}

bool link_init(struct link *link, PyObject *object, size_t max_size) {
    const char *names[] = {"reserve", "publish", "flush", "poll", "release", "arm", "check"};
    for (int i = 0; i < METHODS; i++)
        if (!method_names[i] && !(method_names[i] = PyUnicode_InternFromString(names[i])))
            return false;
    link->lane = (struct lane){.ops = &link_ops, .max_size = max_size};
    link->object = Py_NewRef(object);
    return true;
}
