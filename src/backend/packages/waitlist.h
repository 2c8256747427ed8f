/* Runs and sessions whose back end is not there yet. Their callers cannot tell. */
#pragma once

#include "backend/backend.h"

/* Starts zeroed. */
typedef struct {
    GQueue runs;
    GQueue sessions;
} Waitlist;

Run *waitlist_add_run(Waitlist *list, Job *job, const Observer *observer);
/* At most `max_calls` runs wait in the session; more are refused as busy. */
Session *waitlist_add_session(Waitlist *list, const SessionSpec *spec, guint max_calls);

/* Each of these empties the list, in order, and calls nobody back before it returns. */
void waitlist_release(Waitlist *list, Backend *backend);
void waitlist_refuse(Waitlist *list, const GError *error);

/* A run that ends as `error` implies: rejected if the caller is to blame, else unavailable. */
Run *run_new_failed(const GError *error, const Observer *observer);
