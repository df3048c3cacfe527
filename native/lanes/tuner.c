#include "lanes/tuner.h"

#include <stdlib.h>

/* What the next survey measures: the incumbent, a challenger, or the incumbent once more. */
enum phase { HOLDING, TRYING, CONFIRMING };

/* The kinds of challenger, in the order of what they may gain. */
enum move { STREAM, HALVES, WHOLE, LONGER, SHORTER, READER, NARROWEST, FOOTPRINT, STRING, MOVES };

static uint32_t largest_size(const struct tuner *tuner, const struct size_class *class) {
    return 2u * SHORT_BYTES << (class - tuner->classes);
}

static uint32_t piece_or_whole(uint64_t piece, uint32_t size) {
    return piece < size ? (uint32_t)piece : WHOLE_MESSAGE;
}

static struct method usual_method(uint32_t size, bool stream) {
    uint64_t piece = stream ? PIECE_LONG_BYTES
                            : min_u64(size / 2, size < LONG_BYTES ? PIECE_USUAL_BYTES
                                                                  : PIECE_LONG_BYTES);
    return (struct method){piece_or_whole(piece, size), ROTATION_BYTES,
                           stream ? COPY_STREAM : COPY_VECTOR, COPY_VECTOR, false};
}

static uint8_t other_plain(uint8_t routine) {
    return routine == COPY_VECTOR && copy_has(COPY_STRING) ? COPY_STRING : COPY_VECTOR;
}

/* The incumbent changed by the class's move; or unchanged, if that move does not apply. */
static struct method vary(const struct tuner *tuner, const struct size_class *class) {
    struct method method = class->best;
    uint32_t size = largest_size(tuner, class), piece = (uint32_t)min_u64(method.piece_bytes, size);
    uint32_t footprint = method.footprint_bytes;
    bool streams = method.writer == COPY_STREAM;
    bool rotates = (uint64_t)size * tuner->slots < ROTATION_BYTES;
    if (class->move == HALVES && tuner->may_halve && size > HALVES_LEAST_BYTES)
        method.halves = !method.halves;
    else if (method.halves && tuner->may_halve)
        return method;
    else if (class->move == STREAM && tuner->mode == MODE_AUTO && copy_has(COPY_STREAM))
        method = usual_method(size, !streams);
    else if (class->move == WHOLE && size <= LONG_BYTES) /* a longer trial costs too much */
        method.piece_bytes = piece < size ? WHOLE_MESSAGE : usual_method(size, streams).piece_bytes;
    else if (class->move == LONGER)
        method.piece_bytes = piece_or_whole(2 * piece, size);
    else if (class->move == SHORTER && piece > PIECE_MIN_BYTES)
        method.piece_bytes = piece / 2;
    else if (class->move == READER)
        method.reader = other_plain(method.reader);
    else if (class->move == NARROWEST && rotates)
        method.footprint_bytes = footprint ? 0 : ROTATION_BYTES;
    else if (class->move == FOOTPRINT && rotates)
        method.footprint_bytes =
            footprint == MIDDLE_FOOTPRINT_BYTES ? ROTATION_BYTES : MIDDLE_FOOTPRINT_BYTES;
    else if (class->move == STRING && !streams)
        method.writer = other_plain(method.writer);
    return method;
}

static bool leave_caches_alike(struct method a, struct method b) {
    return a.writer == b.writer && a.footprint_bytes == b.footprint_bytes && a.halves == b.halves;
}

static bool are_same(struct method a, struct method b) {
    return leave_caches_alike(a, b) && a.piece_bytes == b.piece_bytes && a.reader == b.reader;
}

/* What a write costs depends on where the last lap left the line. */
static uint64_t lap_bytes(const struct tuner *tuner, const struct size_class *class) {
    uint64_t size = largest_size(tuner, class);
    uint64_t in_slots = min_u64(size * tuner->slots, max_u64(ROTATION_BYTES, 2 * size));
    return max_u64(class->current.footprint_bytes, in_slots);
}

static void enter(const struct tuner *tuner, struct size_class *class, int phase) {
    struct method before = class->current;
    class->phase = phase;
    class->current = phase == TRYING ? class->challenger : class->best;
    bool alike = leave_caches_alike(before, class->current);
    class->survey_at = class->bytes + (alike ? SETTLE_BYTES : lap_bytes(tuner, class));
    bool refills = before.writer == COPY_STREAM && class->current.writer != COPY_STREAM;
    class->refilled_at = refills ? class->survey_at + REFILL_BYTES : 0;
}

static void next_move(struct size_class *class) {
    class->move = (class->move + 1) % MOVES;
    class->hurried -= class->hurried > 0;
}

/* Starts the next trial if one is due, or else leaves the incumbent alone for a while. */
static void carry_on(const struct tuner *tuner, struct size_class *class) {
    if (class->doubts && !class->hurried && class->bytes >= class->doubt_at) {
        class->move = STREAM;
        class->rest_until = 0;
    }
    for (; class->hurried || class->bytes >= class->rest_until; next_move(class)) {
        class->challenger = vary(tuner, class);
        if (!are_same(class->challenger, class->best)) { /* some move always applies */
            class->trial_began_at = class->bytes;
            enter(tuner, class, TRYING);
            return;
        }
    }
    enter(tuner, class, HOLDING);
    class->survey_at += WATCH_BYTES;
}

static void start_over(const struct tuner *tuner, struct size_class *class) {
    class->move = 0;
    class->hurried = MOVES + 1; /* STREAM matters most, so it gets a second chance */
    enter(tuner, class, HOLDING);
}

void tuner_init(struct tuner *tuner, int mode, uint32_t slots) {
    *tuner = (struct tuner){.mode = mode, .slots = slots};
    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        struct size_class *class = &tuner->classes[i];
        class->best = usual_method(largest_size(tuner, class), mode == MODE_STREAM);
        class->best.halves = largest_size(tuner, class) > HALVES_USUAL_BYTES;
        start_over(tuner, class);
    }
}

unsigned tuner_count(struct tuner *tuner, size_t size) {
    struct size_class *class = tuner_class(tuner, size);
    struct survey *survey = &tuner->survey;
    class->bytes += size;
    if (survey->owner != class) {
        if (survey->owner && ++survey->passed_by < SURVEY_PATIENCE)
            return NO_SAMPLE;
        survey->owner = NULL;
        if (class->bytes <= class->survey_at)
            return NO_SAMPLE;
        survey->owner = class;
        survey->count = 0;
        uint64_t wanted = tuner->drift ? 0 : SURVEY_BYTES / size;
        survey->wanted = (unsigned)min_u64(max_u64(wanted, SURVEY_MIN_SAMPLES), SURVEY_MAX_SAMPLES);
    }
    survey->passed_by = 0;
    if (survey->count == survey->wanted)
        return NO_SAMPLE;
    survey->sizes[survey->count] = (uint32_t)size;
    return survey->count++;
}

/* Where messages overlap, the slower end sets the pace. Otherwise the whole journey counts. */
static uint64_t sample_ns(const struct survey *survey, const struct interval *received,
                          unsigned i) {
    struct interval out = survey->sent[i], in = received[i];
    uint64_t sending_ns = out.ended_ns - out.began_ns, receiving_ns = in.ended_ns - in.began_ns;
    unsigned later = i ? i : 1;
    if ((int32_t)(received[later - 1].ended_ns - survey->sent[later].began_ns) > 0)
        return max_u64(sending_ns, receiving_ns);
    /* Clocks in different time namespaces disagree, and fail this test too. */
    uint64_t journey_ns = in.ended_ns - out.began_ns, busy_ns = sending_ns + receiving_ns;
    return journey_ns <= busy_ns + GAP_MAX_NS ? journey_ns : busy_ns;
}

static int rising(const void *one, const void *other) {
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

/* In ns for each MiB. Interruptions only ever add time, so the lower quartile stands for all. */
static uint64_t cost_of(const struct survey *survey, const struct interval *received) {
    uint64_t costs[SURVEY_MAX_SAMPLES];
    for (unsigned i = 0; i < survey->count; i++)
        costs[i] = (sample_ns(survey, received, i) << 20) / survey->sizes[i];
    qsort(costs, survey->count, sizeof *costs, rising);
    return max_u64(costs[survey->count / 4], 1);
}

static bool is_far_above(uint64_t a_ns, uint64_t b_ns) {
    return a_ns * 100 > b_ns * MOVED_PERCENT && a_ns > b_ns + MOVED_NS;
}

static int way_from(uint64_t from_ns, uint64_t to_ns) {
    return is_far_above(to_ns, from_ns) - is_far_above(from_ns, to_ns);
}

/* The former place that is nearest to this travel time, if any is near. */
static struct place *recall(struct tuner *tuner, uint64_t line_ns) {
    struct place *found = NULL;
    for (struct place *place = tuner->former; place < tuner->former + FORMER_PLACES; place++)
        if (place->line_ns && !way_from(place->line_ns, line_ns) &&
            (!found || llabs((int64_t)(place->line_ns - line_ns)) <
                           llabs((int64_t)(found->line_ns - line_ns))))
            found = place;
    return found;
}

static struct place *longest_left(struct tuner *tuner) {
    struct place *found = tuner->former;
    for (struct place *place = found; place < tuner->former + FORMER_PLACES; place++)
        if (place->left_at < found->left_at)
            found = place;
    return found;
}

static void move_to(struct tuner *tuner, uint64_t line_ns, struct place *known) {
    struct place *kept = known ? known : longest_left(tuner);
    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        struct size_class *class = &tuner->classes[i], left = *class;
        if (known) {
            *class = known->classes[i];
            class->current = left.current; /* which says how the caches are now */
            enter(tuner, class, HOLDING);
        } else {
            start_over(tuner, class);
        }
        kept->classes[i] = left;
    }
    uint64_t left_ns = tuner->line_ns;
    tuner->line_ns = known ? known->line_ns : line_ns;
    kept->line_ns = left_ns;
    kept->left_at = ++tuner->moves;
    tuner->drift = 0;
}

/* The incumbent's own cost cannot tell: that of non-temporal stores is the same from anywhere. */
static bool follow_move(struct tuner *tuner, uint64_t line_ns) {
    if (!tuner->line_ns)
        tuner->line_ns = line_ns;
    int way = way_from(tuner->line_ns, line_ns);
    tuner->drift = way * tuner->drift > 0 ? tuner->drift + way : way;
    if (abs(tuner->drift) > 1) /* an interruption must not pass for a place of its own */
        line_ns = min_u64(line_ns, tuner->drift_ns);
    tuner->drift_ns = line_ns;
    struct place *known = recall(tuner, line_ns);
    if (abs(tuner->drift) < (known ? RETURNED_SURVEYS : MOVED_SURVEYS))
        return false;
    move_to(tuner, line_ns, known);
    return true;
}

static bool challenger_leads(const struct size_class *class) {
    bool narrower = class->challenger.footprint_bytes < class->best.footprint_bytes;
    return class->challenger_cost * 100 <
           class->best_cost * (narrower ? NARROWER_WIN_PERCENT : WIN_PERCENT);
}

static void end_trial(struct size_class *class) {
    uint64_t slowdown =
        min_u64(max_u64(class->challenger_cost / class->best_cost, 1), REST_MAX_SCALE);
    uint64_t rest = (class->bytes - class->trial_began_at) * REST_FACTOR * slowdown;
    class->rest_until = class->bytes + rest;
    bool won = challenger_leads(class);
    if (won) {
        bool beyond_doubt = class->best_cost > SOURED_FACTOR * class->challenger_cost;
        class->hurried -= class->move == STREAM && class->hurried > MOVES && beyond_doubt;
        class->best = class->challenger;
        class->best_cost = class->challenger_cost;
    }
    if (class->move == STREAM) {
        int left = won ? DOUBTS : class->doubts - (class->doubts && !class->hurried);
        class->doubts = class->best.writer == COPY_STREAM ? left : 0;
        class->doubt_at = class->bytes + (rest >> class->doubts);
    }
    if (class->move == HALVES && class->best.halves)
        class->doubts = 0;
    class->chosen_cost = class->best_cost;
    if (!won || (class->move != LONGER && class->move != SHORTER))
        next_move(class);
}

/* Threads of one core and cores under one cache pass a line in nearly the same time. Only the
 * incumbent's cost shows a move between them. */
static bool has_soured(struct size_class *class) {
    bool costly = !class->hurried && class->best_cost > SOURED_FACTOR * class->chosen_cost;
    class->costly_surveys = costly ? class->costly_surveys + 1 : 0;
    return class->costly_surveys >= SOURED_SURVEYS;
}

void tuner_conclude(struct tuner *tuner, const struct interval *received, uint64_t line_ns) {
    struct size_class *class = tuner->survey.owner;
    uint64_t cost = cost_of(&tuner->survey, received);
    tuner->survey.owner = NULL;
    if (follow_move(tuner, line_ns))
        return;
    if (tuner->drift) { /* the cost may be that of another place: look again at once */
        class->survey_at = class->bytes;
        return;
    }
    *(class->phase == TRYING ? &class->challenger_cost : &class->best_cost) = cost;
    bool losing = class->phase != HOLDING && (class->phase == TRYING) != challenger_leads(class);
    if (losing && class->bytes < class->refilled_at) /* it may yet speed up: survey it again */
        return;
    if (class->phase == TRYING && challenger_leads(class)) {
        enter(tuner, class, CONFIRMING); /* the incumbent's cost may date from a worse moment */
        return;
    }
    if (class->phase != HOLDING)
        end_trial(class);
    else if (has_soured(class))
        start_over(tuner, class);
    carry_on(tuner, class);
}
