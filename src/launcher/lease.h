/*
 * A directory that is locked for as long as its launcher lives. One that nobody holds was left by a
 * launcher that was killed, and the next to start removes it.
 */
#pragma once

typedef struct {
    int fd; /* -1 if there is none */
    int parent_fd;
    char name[40];
    void (*remove)(int parent_fd, const char *name);
} Lease;

/* Leaves `fd` at -1, with errno set, on failure. */
Lease lease_take(int parent_fd, void (*remove)(int parent_fd, const char *name));
void lease_end(Lease *lease);
