/* The C library's socket calls, each passed on unchanged and then logged. No payload is read. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "log.h"

/* Defines the symbol `name`, whose body follows and may call NEXT(name). Its name in C is another,
 * since C libraries differ in their prototypes. dlsym is not safe in a signal handler, so it runs
 * at load time, unless another library's constructor makes the call before that. */
#define WRAP(type, name, ...)                                                                      \
    __attribute__((visibility("default"))) type wrap_##name(__VA_ARGS__) __asm__(#name);           \
    static type (*next_##name)(__VA_ARGS__);                                                       \
    __attribute__((constructor)) static void find_##name(void) {                                   \
        next_##name = dlsym(RTLD_NEXT, #name);                                                     \
    }                                                                                              \
    type wrap_##name(__VA_ARGS__)
#define NEXT(name) (next_##name ? next_##name : (find_##name(), next_##name))

#define NOBODY ((struct address){NULL, 0})

static ssize_t sent(int fd, ssize_t done, bool more, struct start start, struct address to) {
    if (done > 0)
        log_transfer(fd, more ? SENT_PART : SENT, (uint64_t)done, start, to);
    return done;
}

static ssize_t received(int fd, ssize_t done, int flags, struct address from) {
    if (done > 0 && !(flags & (MSG_PEEK | MSG_ERRQUEUE)))
        log_transfer(fd, RECEIVED, (uint64_t)done, (struct start){0}, from);
    return done;
}

static bool has_more(ssize_t done, size_t bytes, int flags) {
    return (size_t)done < bytes || flags & MSG_MORE;
}

static ssize_t sent_message(int fd, ssize_t done, const struct msghdr *message, int flags,
                            struct start start) {
    if (done <= 0)
        return done;
    size_t bytes = 0;
    for (size_t i = 0; i < (size_t)message->msg_iovlen; i++)
        bytes += message->msg_iov[i].iov_len;
    struct address to = {message->msg_name, message->msg_namelen};
    return sent(fd, done, has_more(done, bytes, flags), start, to);
}

/* The kernel gives an address's whole length, even where it had room for only a part. */
static struct address sender(const void *at, const socklen_t *bytes, socklen_t room) {
    return at && bytes && *bytes <= room ? (struct address){at, *bytes} : NOBODY;
}

WRAP(ssize_t, write, int fd, const void *data, size_t bytes) {
    struct start start = log_start(fd);
    ssize_t done = NEXT(write)(fd, data, bytes);
    return sent(fd, done, has_more(done, bytes, 0), start, NOBODY);
}

WRAP(ssize_t, send, int fd, const void *data, size_t bytes, int flags) {
    struct start start = log_start(fd);
    ssize_t done = NEXT(send)(fd, data, bytes, flags);
    return sent(fd, done, has_more(done, bytes, flags), start, NOBODY);
}

WRAP(ssize_t, sendto, int fd, const void *data, size_t bytes, int flags, const void *to,
     socklen_t to_bytes) {
    struct start start = log_start(fd);
    ssize_t done = NEXT(sendto)(fd, data, bytes, flags, to, to_bytes);
    return sent(fd, done, has_more(done, bytes, flags), start, (struct address){to, to_bytes});
}

WRAP(ssize_t, writev, int fd, struct iovec *pieces, int count) {
    struct start start = log_start(fd);
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = (size_t)count};
    return sent_message(fd, NEXT(writev)(fd, pieces, count), &message, 0, start);
}

WRAP(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags) {
    struct start start = log_start(fd);
    return sent_message(fd, NEXT(sendmsg)(fd, message, flags), message, flags, start);
}

WRAP(int, sendmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags) {
    struct start start = log_start(fd);
    int done = NEXT(sendmmsg)(fd, messages, count, flags);
    for (int i = 0; i < done; i++)
        sent_message(fd, messages[i].msg_len, &messages[i].msg_hdr, flags, start);
    return done;
}

/* Callers often ask these for more than there is, so a short count does not mean a part. */
#define WRAP_SENDFILE(name)                                                                        \
    WRAP(ssize_t, name, int fd, int file, void *offset, size_t bytes) {                            \
        struct start start = log_start(fd);                                                        \
        return sent(fd, NEXT(name)(fd, file, offset, bytes), false, start, NOBODY);                \
    }
WRAP_SENDFILE(sendfile)
WRAP_SENDFILE(sendfile64)

WRAP(ssize_t, splice, int from, void *from_at, int to, void *to_at, size_t bytes, unsigned flags) {
    struct start start = log_start(to);
    ssize_t done = NEXT(splice)(from, from_at, to, to_at, bytes, flags);
    return sent(to, received(from, done, 0, NOBODY), false, start, NOBODY);
}

WRAP(ssize_t, read, int fd, void *data, size_t bytes) {
    return received(fd, NEXT(read)(fd, data, bytes), 0, NOBODY);
}

WRAP(ssize_t, readv, int fd, const struct iovec *pieces, int count) {
    return received(fd, NEXT(readv)(fd, pieces, count), 0, NOBODY);
}

WRAP(ssize_t, recv, int fd, void *data, size_t bytes, int flags) {
    return received(fd, NEXT(recv)(fd, data, bytes, flags), flags, NOBODY);
}

WRAP(ssize_t, recvfrom, int fd, void *data, size_t bytes, int flags, void *from,
     socklen_t *from_bytes) {
    socklen_t room = from && from_bytes ? *from_bytes : 0;
    ssize_t done = NEXT(recvfrom)(fd, data, bytes, flags, from, from_bytes);
    return received(fd, done, flags, sender(from, from_bytes, room));
}

WRAP(ssize_t, recvmsg, int fd, struct msghdr *message, int flags) {
    socklen_t room = message ? message->msg_namelen : 0;
    ssize_t done = NEXT(recvmsg)(fd, message, flags);
    if (done <= 0)
        return done;
    return received(fd, done, flags, sender(message->msg_name, &message->msg_namelen, room));
}

WRAP(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags, void *timeout) {
    socklen_t room = ~0u;
    for (unsigned i = 0; messages && i < count; i++)
        if (messages[i].msg_hdr.msg_namelen < room)
            room = messages[i].msg_hdr.msg_namelen;
    int done = NEXT(recvmmsg)(fd, messages, count, flags, timeout);
    for (int i = 0; i < done; i++) {
        struct msghdr *message = &messages[i].msg_hdr;
        struct address from = sender(message->msg_name, &message->msg_namelen, room);
        received(fd, messages[i].msg_len, flags, from);
    }
    return done;
}

/* What _FORTIFY_SOURCE makes of read, recv and recvfrom. */
WRAP(ssize_t, __read_chk, int fd, void *data, size_t bytes, size_t capacity) {
    return received(fd, NEXT(__read_chk)(fd, data, bytes, capacity), 0, NOBODY);
}

WRAP(ssize_t, __recv_chk, int fd, void *data, size_t bytes, size_t capacity, int flags) {
    return received(fd, NEXT(__recv_chk)(fd, data, bytes, capacity, flags), flags, NOBODY);
}

WRAP(ssize_t, __recvfrom_chk, int fd, void *data, size_t bytes, size_t capacity, int flags,
     void *from, socklen_t *from_bytes) {
    socklen_t room = from && from_bytes ? *from_bytes : 0;
    ssize_t done = NEXT(__recvfrom_chk)(fd, data, bytes, capacity, flags, from, from_bytes);
    return received(fd, done, flags, sender(from, from_bytes, room));
}

WRAP(int, connect, int fd, const void *to, socklen_t to_bytes) {
    int failed = NEXT(connect)(fd, to, to_bytes);
    if (!failed || errno == EINPROGRESS || errno == EINTR)
        log_connected(fd);
    return failed;
}

static int accepted(int listener, int fd) {
    if (fd >= 0)
        log_accepted(fd, listener);
    return fd;
}

WRAP(int, accept, int fd, void *from, socklen_t *from_bytes) {
    return accepted(fd, NEXT(accept)(fd, from, from_bytes));
}

WRAP(int, accept4, int fd, void *from, socklen_t *from_bytes, int flags) {
    return accepted(fd, NEXT(accept4)(fd, from, from_bytes, flags));
}

WRAP(int, socketpair, int family, int type, int protocol, int *ends) {
    int failed = NEXT(socketpair)(family, type, protocol, ends);
    if (!failed)
        log_paired(ends);
    return failed;
}

WRAP(int, close, int fd) {
    log_closed(fd);
    return NEXT(close)(fd);
}

/* Strict mode also takes away the time-stamp counter, so that reading the clock would be fatal. */
static void before_prctl(long option, long mode) {
    if (option == PR_SET_SECCOMP)
        log_restrain(mode == SECCOMP_MODE_STRICT);
    if (option == PR_SET_TSC && mode == PR_TSC_SIGSEGV)
        log_restrain(true);
}

/* These two are variadic. On x86-64 and AArch64 such arguments are passed as fixed ones are. */
WRAP(int, prctl, int option, long a, long b, long c, long d) {
    before_prctl(option, a);
    return NEXT(prctl)(option, a, b, c, d);
}

WRAP(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_prctl)
        before_prctl((int)a, (int)b);
    if (number == SYS_seccomp && (unsigned)a <= SECCOMP_SET_MODE_FILTER)
        log_restrain((unsigned)a == SECCOMP_SET_MODE_STRICT);
    if (number == SYS_close)
        log_closed((int)a);
    return NEXT(syscall)(number, a, b, c, d, e, f);
}

/* AddressSanitizer stops a program in which it is not the first library, in case that one replaces
 * malloc. This one does not. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
