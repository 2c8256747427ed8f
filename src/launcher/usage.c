#include "launcher/usage.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "launcher/util.h"

typedef struct {
    int64_t private_kib;
    int64_t shared_kib;
} Memory;

static int process_read(const Cell *cell, const char *pid, const char *name, char *text,
                        size_t size)
{
    char path[320];

    snprintf(path, sizeof path, "%s/%s", pid, name);
    return file_read(cell->proc_fd, path, text, size);
}

static ino_t pid_namespace(const Cell *cell, const char *pid)
{
    char path[320];
    struct stat info;

    snprintf(path, sizeof path, "%s/ns/pid", pid);
    return fstatat(cell->proc_fd, path, &info, 0) == 0 ? info.st_ino : 0;
}

/* The name in /proc of the cell's next process. */
static const char *next_process(const Cell *cell, DIR *proc)
{
    for (struct dirent *entry; (entry = directory_next(proc));) {
        if (isdigit(entry->d_name[0]) && (cell->has_own_proc ? strcmp(entry->d_name, "1") != 0
                                                             : pid_namespace(cell, entry->d_name) ==
                                                                   pid_namespace(cell, "self")))
            return entry->d_name;
    }
    return NULL;
}

/* Counting a shared page once takes a walk of the page tables, so it is done only when it matters.
 */
static bool add_task(const Cell *cell, const char *task, bool exactly, Memory *memory)
{
    char status[4096], shares[2048] = "";

    if (process_read(cell, task, "status", status, sizeof status) < 0 ||
        !strstr(status, "\nVmRSS:"))
        return false;
    if (exactly)
        process_read(cell, task, "smaps_rollup", shares, sizeof shares);
    if (strstr(shares, "\nPss_Anon:")) {
        memory->private_kib +=
            labelled_number(shares, "\nPss_Anon:") + labelled_number(shares, "\nSwapPss:");
        memory->shared_kib += labelled_number(shares, "\nPss_Shmem:");
    } else {
        const char *label = strstr(status, "\nRssAnon:") ? "\nRssAnon:" : "\nVmRSS:";

        memory->private_kib +=
            labelled_number(status, label) + labelled_number(status, "\nVmSwap:");
        memory->shared_kib += labelled_number(status, "\nRssShmem:");
    }
    memory->private_kib += labelled_number(status, "\nVmPTE:");
    return true;
}

/* A process whose first thread has exited shows its memory only through the others. */
static void add_process(const Cell *cell, const char *pid, bool exactly, Memory *memory)
{
    char path[300];

    if (add_task(cell, pid, exactly, memory))
        return;
    snprintf(path, sizeof path, "%s/task", pid);
    auto_directory DIR *tasks = directory_open(cell->proc_fd, path);
    for (struct dirent *task; (task = directory_next(tasks));) {
        if (add_task(cell, task->d_name, exactly, memory))
            return;
    }
}

int64_t usage_file_bytes(const Cell *cell)
{
    struct statfs scratch;

    if (fstatfs(cell->scratch_fds[0], &scratch) < 0)
        return 0;
    return (scratch.f_blocks - scratch.f_bfree) * scratch.f_bsize;
}

static int64_t sum_memory(const Cell *cell, bool exactly)
{
    auto_directory DIR *proc = directory_open(cell->proc_fd, ".");
    int64_t file_bytes = usage_file_bytes(cell);
    Memory memory = { 0 };

    for (const char *pid; (pid = next_process(cell, proc));)
        add_process(cell, pid, exactly, &memory);
    /* Shared memory is mostly files in /dev/shm, which must not count twice. */
    int64_t shared_bytes = memory.shared_kib * 1024;
    return memory.private_kib * 1024 + (shared_bytes > file_bytes ? shared_bytes : file_bytes);
}

int64_t usage_memory_bytes(const Cell *cell)
{
    int64_t at_most = sum_memory(cell, false);

    return at_most > cell->plan.memory_bytes ? sum_memory(cell, true) : at_most;
}

/* The last of the numbers that a process has in the namespaces that enclose it. */
static pid_t innermost_pid(const char *status)
{
    char *next = strstr(status, "\nNSpid:");
    pid_t pid = 0;

    for (next = next ? next + strlen("\nNSpid:") : NULL; next && *next == '\t';)
        pid = strtol(next, &next, 10);
    return pid;
}

int64_t usage_delay_us(const Cell *cell, pid_t pid)
{
    auto_directory DIR *proc = directory_open(cell->proc_fd, ".");
    char text[4096];

    for (const char *name; (name = next_process(cell, proc));) {
        if (process_read(cell, name, "status", text, sizeof text) == 0 &&
            innermost_pid(text) == pid &&
            process_read(cell, name, "schedstat", text, sizeof text) == 0)
            return labelled_number(text, " ") / 1000;
    }
    return 0;
}
