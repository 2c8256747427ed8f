/*
 * The realm is the set of namespaces that encloses every template and cell of one supervisor. The
 * launcher is its first process, so everything in it ends when the launcher does.
 */
#pragma once

#include "core/message.h"
#include "launcher/cgroup.h"

enum {
    /* Templates and cells alive at once. A cell's place in the table is its user id. */
    REALM_MAX_CHILDREN = 4096,
};

typedef struct {
    Plan plan;
    const char *python;
    Cgroup cgroup;
    bool has_own_ids; /* every cell gets a host user id of its own; else all share the caller's */
    bool has_proc;    /* a new /proc can be mounted */
    int host_proc_fd;
} Realm;

/* Starts templates and cells as the supervisor asks, until it hangs up. */
__attribute__((noreturn)) void realm_serve(const Realm *realm);
