#include "copy.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool string_moves_win;

/* glibc uses `rep movsb` for long copies on Intel, but on AMD leaves it at the size of L2, or
 * sooner. Its vector loop first fetches each line that it overwrites, from the peer's cache. */
__attribute__((constructor)) static void choose(void) {
    enum { ERMS = 1 << 9 };
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    string_moves_win =
        __builtin_cpu_is("amd") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & ERMS;
}
#endif

void copy_long(char *to, const char *from, size_t size) {
#if defined(__x86_64__)
    /* Some AMD cores move a byte at a time between buffers that are aligned differently. */
    if (string_moves_win && ((uintptr_t)to - (uintptr_t)from) % 32 == 0) {
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
        return;
    }
#endif
    memcpy(to, from, size);
}
