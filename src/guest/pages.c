#include "guest/python.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>

#include "guest/pages.h"

enum {
    /* Python's allocator keeps blocks of each size, up to the largest, in pools of their own. */
    BLOCK_STEP = 16,
    LARGEST_BLOCK = 512,
    /* Free space in stretches this long is as good as new. */
    STRETCH_BYTES = 8192,
    MAX_PLUGS = 1 << 20,
    /* malloc keeps this many freed chunks of each size aside. */
    CACHED_CHUNKS = 7,
    LARGEST_CACHED_CHUNK = 1032,
};

/* Allocates, for good, until the allocator hands out neighbours. */
static void plug_holes(void *(*allocate)(size_t), size_t size, size_t stride)
{
    char *last = NULL;

    for (size_t plugs = 0, stretch = 0; plugs < MAX_PLUGS && stretch < STRETCH_BYTES; plugs++) {
        char *block = allocate(size);

        stretch = block == last + stride ? stretch + stride : 0;
        last = block;
    }
}

/* Left alone, a program's objects would fill the holes that imports left, each on another page. */
static void plug_heaps(void)
{
    void *(*volatile allocate)(size_t) = malloc;

    for (size_t size = BLOCK_STEP; size <= LARGEST_BLOCK; size += BLOCK_STEP)
        plug_holes(PyObject_Malloc, size, size);
    for (size_t size = 24; size <= LARGEST_CACHED_CHUNK; size += BLOCK_STEP) {
        for (int i = 0; i < CACHED_CHUNKS; i++)
            allocate(size);
    }
    plug_holes(allocate, 24, 32);
}

static bool segment_holds(const struct dl_phdr_info *object, const ElfW(Phdr) * segment,
                          const void *address)
{
    return (uintptr_t)address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz;
}

static bool is_used_by_every_run(const struct dl_phdr_info *object)
{
    const void *landmarks[] = { PyEval_EvalCode, malloc, pages_arrange };

    for (int i = 0; i < object->dlpi_phnum; i++) {
        for (size_t j = 0; j < sizeof landmarks / sizeof *landmarks; j++) {
            if (segment_holds(object, &object->dlpi_phdr[i], landmarks[j]))
                return true;
        }
    }
    return false;
}

/* A fork inherits the page tables of a file's mapping only if one of its pages is a private copy.
 */
static int keep_code_mapped(struct dl_phdr_info *object, size_t size, void *unused)
{
    for (int i = 0; is_used_by_every_run(object) && i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t address = object->dlpi_addr + segment->p_vaddr, offset = address % getpagesize();
        volatile char *start = (char *)(address - offset);
        int access = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);

        if (segment->p_type != PT_LOAD || segment->p_flags & PF_W ||
            mprotect((void *)start, offset + segment->p_memsz, access | PROT_WRITE) < 0)
            continue;
        *start = *start;
        mprotect((void *)start, offset + segment->p_memsz, access);
    }
    return 0;
}

void pages_arrange(void)
{
    dl_iterate_phdr(keep_code_mapped, NULL);
    plug_heaps();
}
