/* Devices, streams and events. docs/toolkit.md is the guide to this header and those beside it.
 *
 * Handles may be released in any order, and while work that uses them is in flight. A release
 * takes NULL too. */
#ifndef REPRISE_DEVICE_H
#define REPRISE_DEVICE_H

#include "reprise/reprise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Devices ---- */

/* A device lasts as long as the process, so it has no release. */
typedef struct rp_device rp_device;

/* 0 where there is no GPU, no driver, or no CUDA in this build. */
RP_API int rp_gpu_count(void);
/* `label` is cpu, cuda or cuda:N. */
RP_API rp_status rp_device_get(const char* label, rp_device** device);

/* "cpu" or "cuda:N", and the card's or processor's own name. */
RP_API const char* rp_device_label(const rp_device* device);
RP_API const char* rp_device_name(const rp_device* device);
/* The N of cuda:N, or -1 for the CPU. */
RP_API int rp_device_ordinal(const rp_device* device);

typedef enum rp_property {
  RP_PROPERTY_ARCHITECTURE = 0,    /* 90 for sm_90 */
  RP_PROPERTY_MULTIPROCESSORS = 1, /* or the CPU's cores */
  RP_PROPERTY_TOTAL_BYTES = 2,
  RP_PROPERTY_USED_BYTES = 3, /* now, by all processes */
  RP_PROPERTY_L2_BYTES = 4,
  RP_PROPERTY_SHARED_BYTES_PER_BLOCK = 5, /* the most that a kernel may ask for */
  RP_PROPERTY_THREADS_PER_BLOCK = 6,
  RP_PROPERTY_NUMA_NODE = 7 /* the host's nearest, or -1 */
} rp_property;

/* What only a GPU has is 0 for the CPU. */
RP_API rp_status rp_device_property(const rp_device* device, rp_property property, int64_t* value);
/* Every device with its properties, and the versions of the driver and the libraries, as JSON. */
RP_API rp_status rp_devices_report(char** json);

/* ---- Streams ---- */

/* The CPU device's streams do their work during the call that gives it. A call that takes a stream
 * for its work blocks until that is done if the stream is NULL. */
typedef struct rp_stream rp_stream;

/* A lower `priority` goes first; 0 is the usual one. */
RP_API rp_status rp_stream_create(rp_device* device, int priority, rp_stream** stream);
/* `native` is a cudaStream_t, which must live until this handle is released. */
RP_API rp_status rp_stream_wrap(rp_device* device, void* native, rp_stream** stream);
RP_API void rp_stream_release(rp_stream* stream);

RP_API rp_device* rp_stream_device(const rp_stream* stream);
/* The cudaStream_t, or NULL on the CPU device. */
RP_API void* rp_stream_native(const rp_stream* stream);

/* RP_PENDING while it has work. */
RP_API rp_status rp_stream_poll(rp_stream* stream);
RP_API rp_status rp_stream_synchronize(rp_stream* stream);
/* Later work on `stream` follows what `other` has now. */
RP_API rp_status rp_stream_wait_stream(rp_stream* stream, rp_stream* other);
/* Copies bytes between any memory that the stream's device or the host has. Unlike rp_array_copy,
 * it checks nothing and keeps nothing alive. */
RP_API rp_status rp_stream_copy(rp_stream* stream, void* to, const void* from, size_t bytes);

typedef void (*rp_callback)(void* user);
/* `function` runs in stream order on a thread of the driver, where it must call neither CUDA nor
 * Reprise. `release` may be NULL. It is called once, from any thread, when `function` cannot run
 * again; that includes a failure of this call. */
RP_API rp_status rp_stream_add_callback(rp_stream* stream, rp_callback function, void* user,
                                        rp_callback release);

/* ---- Events ---- */

typedef struct rp_event rp_event;

/* Only `timed` events give an elapsed time, and they cost a little more. */
RP_API rp_status rp_event_create(rp_device* device, int timed, rp_event** event);
RP_API void rp_event_release(rp_event* event);
/* The cudaEvent_t, or NULL on the CPU device. */
RP_API void* rp_event_native(const rp_event* event);

RP_API rp_status rp_event_record(rp_event* event, rp_stream* stream);
/* Later work on `stream` follows the event's latest record. */
RP_API rp_status rp_stream_wait_event(rp_stream* stream, rp_event* event);
/* RP_PENDING until the stream has reached its latest record. */
RP_API rp_status rp_event_poll(rp_event* event);
RP_API rp_status rp_event_synchronize(rp_event* event);
/* Waits for both. */
RP_API rp_status rp_event_elapsed(rp_event* start, rp_event* end, double* seconds);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_DEVICE_H */
