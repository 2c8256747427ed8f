/* A template's own mappings, while it still holds its /proc directory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *start;
    size_t size;
    bool writable;
    bool executable;
    bool shared;
    const char *name; /* empty for plain memory */
} Mapping;

/* `visit` may change the mappings, since they have all been read by then. */
void maps_visit(void (*visit)(const Mapping *mapping));
