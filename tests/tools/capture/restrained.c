/* Makes three requests of itself. The first argument says how it restricts itself before that. */
#include <arpa/inet.h>
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RULE(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, action)
#define ALLOW(call) RULE(call, SECCOMP_RET_ALLOW)
#define KILL(call) RULE(call, SECCOMP_RET_KILL_PROCESS)
#define NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define FILTER(rules) (&(struct sock_fprog){sizeof rules / sizeof *rules, rules})

static struct sock_filter only_ours[] = {NUMBER, ALLOW(SYS_read), ALLOW(SYS_write),
                                         ALLOW(SYS_accept), ALLOW(SYS_exit),
                                         BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
static struct sock_filter no_questions[] = {NUMBER, KILL(SYS_getsockopt), KILL(SYS_flock),
                                            BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};

int main(int count, char **words) {
    const char *how = count > 1 ? words[1] : "";
    assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (!strcmp(how, "inherited"))
        assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, FILTER(no_questions)));
    if (!strcmp(how, "user"))
        assert(!setgid(65534) && !setuid(65534));
    if (!strcmp(how, "inherited") || !strcmp(how, "user"))
        return execl("./program", "./program", (char *)NULL);
    void *volatile room = strcmp(how, "memory") ? words : malloc(100 << 20);
    assert(room);

    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof at;
    int door = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    assert(!bind(door, (void *)&at, size) && !listen(door, 1));
    assert(!getsockname(door, (void *)&at, &size) && !connect(client, (void *)&at, size));
    int server = accept(door, NULL, NULL);
    if (!strcmp(how, "prctl"))
        assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, FILTER(only_ours)));
    if (!strcmp(how, "syscall"))
        assert(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, FILTER(only_ours)));
    if (!strcmp(how, "strict"))
        assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
#ifdef OWN_CALL
    long failed = SYS_seccomp;
    __asm__ volatile("syscall"
                     : "+a"(failed)
                     : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(FILTER(only_ours))
                     : "rcx", "r11", "memory");
#endif

    char data[64] = {0};
    for (int i = 0; i < 3; i++) {
        assert(write(client, data, 64) == 64 && read(server, data, 64) == 64);
        assert(write(server, data, 32) == 32 && read(client, data, 32) == 32);
    }
    assert(write(1, "finished\n", 9) == 9);
    return (int)syscall(SYS_exit, 0);
}
