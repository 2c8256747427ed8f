/* The files that go to the driver and come back. driver/worker.py has the other end. */
#pragma once

#include "core/json.h"

/* A request under construction. It starts zeroed. */
typedef struct {
    GPtrArray *parts; /* of GBytes */
    gsize size;
} Parcel;

void parcel_clear(Parcel *parcel);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Parcel, parcel_clear)

/* The JSON that stands for `bytes` in the request; NULL for NULL. */
json_t *parcel_add(Parcel *parcel, GBytes *bytes);
/* On a fiber: the driver's sources, `request` and the bytes, as one file. */
GBytes *parcel_seal(Parcel *parcel, const json_t *request);

/* On a fiber: splits an answer into its JSON, which is returned, and its `payload`. */
json_t *parcel_open(GBytes *answer, GBytes **payload, GError **error);
/* The part of `payload` that `reference` stands for; NULL if it is not such a reference. */
GBytes *parcel_bytes(GBytes *payload, const json_t *reference);

/* The Python that starts the driver, with `calls` appended. */
char *parcel_launcher(const char *calls);
