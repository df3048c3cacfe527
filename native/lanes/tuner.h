/* Chooses how a sender moves long messages, by timing its own traffic. It reads no clock and
 * touches no shared memory: the ring brings it the times.
 *
 * Each power of two of sizes has an incumbent method. A challenger differs from it in one respect,
 * and replaces it by winning a survey of each. Every kind of challenger is tried at once at the
 * start and when the CPUs have moved somewhere new, and otherwise one now and then. */
#ifndef LB_TUNER_H
#define LB_TUNER_H

#include "core/copy.h"
#include "lanes/ring_tuning.h"

#define SIZE_CLASSES 13
#define WHOLE_MESSAGE (1u << 30)
#define NO_SAMPLE 255

enum copy_mode { MODE_AUTO, MODE_PLAIN, MODE_STREAM };

struct method {
    uint32_t piece_bytes;     /* or WHOLE_MESSAGE */
    uint32_t footprint_bytes; /* what a lap touches at least; it has `slots` messages anyway */
    uint8_t writer, reader;   /* enum copy_routine */
    bool halves; /* in place of all those, whenever the receiver allows it */
};

/* When one end began and finished with a message, in ns that wrap. */
struct interval {
    uint32_t began_ns, ended_ns;
};

struct size_class {
    struct method best, current; /* `current` is the challenger during its trial, or else `best` */
    struct method challenger;
    uint64_t best_cost, challenger_cost;
    uint64_t chosen_cost; /* the incumbent's, after the latest trial */
    int phase, move, costly_surveys;
    int hurried;    /* kinds of challenger still to try without a rest */
    int doubts;     /* early challenges that non-temporal stores have yet to withstand */
    uint64_t bytes; /* copied so far: the clock of the next five */
    uint64_t survey_at, refilled_at, trial_began_at, rest_until, doubt_at;
};

struct survey {
    struct size_class *owner; /* null if none is under way */
    unsigned count, wanted, passed_by;
    struct interval sent[SURVEY_MAX_SAMPLES];
    uint32_t sizes[SURVEY_MAX_SAMPLES];
};

/* What was known when the CPUs left a place. A host often moves them back. */
struct place {
    uint64_t line_ns; /* 0 if it is unused */
    uint32_t left_at; /* in moves */
    struct size_class classes[SIZE_CLASSES];
};

struct tuner {
    int mode; /* enum copy_mode */
    uint32_t slots;
    bool may_halve;    /* whether the receiver allowed that for the latest message */
    uint64_t line_ns;  /* how long a line takes to come from the peer */
    int drift;         /* surveys in a row in which it took longer; negative for shorter */
    uint64_t drift_ns; /* the least that it took in those */
    uint32_t moves;    /* of the CPUs */
    struct survey survey;
    struct size_class classes[SIZE_CLASSES];
    struct place former[FORMER_PLACES];
};

void tuner_init(struct tuner *tuner, int mode, uint32_t slots);

/* For a size above SHORT_BYTES. */
LB_INLINE struct size_class *tuner_class(struct tuner *tuner, size_t size) {
    unsigned doublings = 63 - (unsigned)__builtin_clzll((size - 1) / SHORT_BYTES);
    return &tuner->classes[min_u64(doublings, SIZE_CLASSES - 1)];
}

/* Counts a message that is about to be copied by its class's current method. Unless the result
 * is NO_SAMPLE, both ends are to time it, and the sender's times go in `survey.sent[result]`. */
unsigned tuner_count(struct tuner *tuner, size_t size);

LB_INLINE bool tuner_awaits_reports(const struct tuner *tuner) {
    return tuner->survey.owner && tuner->survey.count == tuner->survey.wanted;
}

/* Ends the survey, given the receiver's interval for each sample. Any values are safe. */
void tuner_conclude(struct tuner *tuner, const struct interval *received, uint64_t line_ns);

#endif
