/* A client for any protocol whose requests and replies are always the same. One thread keeps one
 * request in flight on each connection, as an event loop does.
 *
 *   ask PORT|PATH CONNECTIONS REQUESTS [FILE REPLY_BYTES]...
 *
 * Each connection sends the files in turn, and then repeats the last. The program prints its own
 * counts of requests, bytes sent and bytes received, and the median latency in nanoseconds. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static struct step { char data[4096]; long size, reply_bytes; } steps[4];
static struct connection { int fd, step; long left, began_ns; } connections[256];
static long asked, sent_bytes, received_bytes;

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int dial(const char *where) {
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    struct sockaddr_in port = {AF_INET, htons(atoi(where)), {htonl(INADDR_LOOPBACK)}, {0}};
    strncpy(path.sun_path, where, sizeof path.sun_path - 1);
    int local = *where == '/', fd = socket(local ? AF_UNIX : AF_INET, SOCK_STREAM, 0);
    if (connect(fd, local ? (void *)&path : (void *)&port, local ? sizeof path : sizeof port))
        err(1, "connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

static void ask(struct connection *own) {
    const struct step *step = &steps[own->step];
    own->left = step->reply_bytes;
    own->began_ns = now_ns();
    if (write(own->fd, step->data, step->size) != step->size)
        err(1, "write");
    asked++;
    sent_bytes += step->size;
}

static int compare(const void *one, const void *other) {
    return (*(const long *)one > *(const long *)other) - (*(const long *)one < *(const long *)other);
}

int main(int count, char **words) {
    int last = (count - 4) / 2 - 1, epoll = epoll_create1(0);
    long wanted = atol(words[3]), done = 0, *latencies_ns = calloc(wanted, sizeof(long));
    for (int i = 0; i <= last; i++) {
        steps[i].size = fread(steps[i].data, 1, sizeof steps->data, fopen(words[4 + 2 * i], "rb"));
        steps[i].reply_bytes = atol(words[5 + 2 * i]);
    }
    for (struct connection *own = connections; own < connections + atoi(words[2]); own++) {
        own->fd = dial(words[1]);
        epoll_ctl(epoll, EPOLL_CTL_ADD, own->fd, &(struct epoll_event){EPOLLIN, {own}});
        ask(own);
    }
    while (done < wanted) {
        static char reply[65536];
        struct epoll_event events[256];
        int ready = epoll_wait(epoll, events, 256, 30000);
        if (ready <= 0)
            errx(1, "no reply came within 30 s");
        for (int i = 0; i < ready; i++) {
            struct connection *own = events[i].data.ptr;
            long got = read(own->fd, reply, sizeof reply);
            if (got <= 0 || (own->left -= got) < 0)
                errx(1, "a reply was not of the expected length");
            received_bytes += got;
            if (own->left)
                continue;
            latencies_ns[done++] = now_ns() - own->began_ns;
            own->step += own->step < last;
            if (asked < wanted)
                ask(own);
        }
    }
    qsort(latencies_ns, wanted, sizeof(long), compare);
    printf("%ld %ld %ld %ld\n", asked, sent_bytes, received_bytes, latencies_ns[wanted / 2]);
}
