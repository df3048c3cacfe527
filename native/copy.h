/* Payload copies. The two buffers never overlap. */
#ifndef LB_COPY_H
#define LB_COPY_H

#include "base.h"

#define STRING_MOVE_BYTES 32768

void copy_long(char *to, const char *from, size_t size);

/* Up to a cache line is copied inline, as two overlapping moves: a call would cost more. */
LB_INLINE void copy_bytes(char *to, const char *from, size_t size) {
    if (size > 64 || size < 8) {
        if (size >= STRING_MOVE_BYTES)
            copy_long(to, from, size);
        else
            memcpy(to, from, size);
    } else if (size <= 16) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size <= 32) {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    } else {
        memcpy(to, from, 32);
        memcpy(to + size - 32, from + size - 32, 32);
    }
}

#endif
