/* Every figure of the ring and its tuner that is a matter of speed, and not of correctness.
 * Both ends must agree on those under "Layout": change PROTOCOL in transports/shm/ring.py too. */
#ifndef LB_RING_TUNING_H
#define LB_RING_TUNING_H

/* Layout. */

/* A channel with a limit up to this keeps every message in its cell. No longer message does, and
 * no shorter one is tuned. A power of two. */
#define SHORT_BYTES 1024
/* What a cell holds on a channel with a higher limit. */
#define CELL_PAYLOAD_BYTES 64
/* More than an L2, so that a line has left the peer's cache before it is written again. */
#define ROTATION_BYTES (3u << 20)
/* From this many slots a ring is taken to carry streams, whose two ends work far apart. */
#define DEEP_SLOTS 256
/* A deep ring with a limit up to this packs its cells, so that fewer lines travel. */
#define PACKED_BYTES 128

/* Streams. */

/* Credits return this many times a lap, and a deep ring shows its messages at least as often. */
#define BATCHES_PER_LAP 4
/* The cells that a deep ring fills before it shows them, unless it is flushed first. */
#define BATCH_BYTES 4096
/* A message up to this joins such a batch, and so does not move in pieces. */
#define BATCHED_BYTES 4096
/* How far ahead of itself each end of a deep ring fetches cells. 0 turns it off. */
#define READ_AHEAD_BYTES 512
#define WRITE_AHEAD_BYTES 1024
#define WRITE_AHEAD_CELLS 8 /* if they are more */
/* A receiver that runs dry stays away for this long, if it has taken LINGER_RUN messages without
 * a wait, and LINGER_ONE_WAY without sending one. */
#define LINGER_NS 1000
#define LINGER_RUN 2
#define LINGER_ONE_WAY 32

/* Pieces. */

/* Pieces are powers of two, from this up. */
#define PIECE_MIN_BYTES 1024
/* The tuner starts from half a message, but at most these: the second from LONG_BYTES up, and
 * for non-temporal stores, which pay for a fence with each piece. */
#define PIECE_USUAL_BYTES 8192
#define PIECE_LONG_BYTES 16384
#define LONG_BYTES (512u << 10)
/* Above some such size memcpy turns to non-temporal stores by itself. */
#define COPY_STEP_BYTES (256u << 10)
/* How long a receiver spins for the next piece, before it waits for the whole in the usual way. */
#define PATIENCE_NS 50000

/* A sender that waits takes its next message's lines, if the last had at most this many bytes.
 * For a longer one, that would delay the reply that it waits for. */
#define CLAIM_BYTES 4096

/* Halves. */

/* The tuner tries them above the first size, and starts with them above the second. Below that, the
 * copy that they save may be worth less than their system calls, which must pin every page. */
#define HALVES_LEAST_BYTES (128u << 10)
#define HALVES_USUAL_BYTES (1u << 20)
/* Above this, two copies no longer fit in a cache, and to try them would cost whole passes. */
#define HALVES_ALWAYS_BYTES (8u << 20)
/* A peer that has been at a copy for longer than this rate allows has lost its CPU. */
#define SLOWEST_BYTES_PER_NS 1

/* The tuner. */

/* The footprint that it tries between none and ROTATION_BYTES. */
#define MIDDLE_FOOTPRINT_BYTES (1u << 20)
/* A survey times messages of this many bytes in all, within the two bounds. */
#define SURVEY_BYTES (1u << 20)
#define SURVEY_MIN_SAMPLES 3
#define SURVEY_MAX_SAMPLES 12
/* What passes untimed after a change that leaves the caches as they were. Others take a lap. */
#define SETTLE_BYTES 32768
/* What a cache may need, beyond that lap, to hold a ring again after non-temporal stores. */
#define REFILL_BYTES (2 * ROTATION_BYTES)
/* A survey is given up after this many messages of other sizes in a row. */
#define SURVEY_PATIENCE 256
/* A wait between the two ends' copies that is longer than this says nothing about the method. */
#define GAP_MAX_NS 50000
/* A challenger must cost less than this share of the incumbent. */
#define WIN_PERCENT 95
/* A narrower footprint gains little where it suits, and costs threefold where it does not. */
#define NARROWER_WIN_PERCENT 80
/* All are tried again once it costs this many times what it did, in so many surveys in a row. */
#define SOURED_FACTOR 2
#define SOURED_SURVEYS 4
/* After the first round, the incumbent carries this many times what a challenger carried before
 * the next is tried, and more in proportion if that challenger was slower. */
#define REST_FACTOR 200
#define REST_MAX_SCALE 4
/* Non-temporal stores cost the same in a slow spell and after it, so nothing shows that they won in
 * one. They are challenged again this many times, after rests that double up to half the usual. */
#define DOUBTS 4
/* Between surveys of the incumbent, which also show whether the CPUs have moved. */
#define WATCH_BYTES (1u << 20)
/* They have moved if a line's travel time is off by this share and this much, so many times; or
 * fewer, if it is back where it was. */
#define MOVED_PERCENT 160
#define MOVED_NS 45
#define MOVED_SURVEYS 3
#define RETURNED_SURVEYS 2
/* Remembered beside the present place. One core, one cache and far apart are three in all. */
#define FORMER_PLACES 2

#endif
