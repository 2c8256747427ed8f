/* Starts programs. They get this library too, even if they are given an environment of their own.
 */
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/aliases/aliases.h"

enum {
    N_VARIABLES = 3,
};

typedef struct {
    char path[PATH_MAX], preload[2 * PATH_MAX];
} Room;

static size_t count_with_ours(char *const *environment)
{
    size_t count = 0;

    while (environment && environment[count])
        count++;
    return count + N_VARIABLES + 1;
}

static bool has_name_of(const char *entry, const char *other)
{
    return *other && strncmp(entry, other, strcspn(other, "=") + 1) == 0;
}

/* The program's own libraries come first, as they would without ours. */
static char *join_preloads(const char *entry, Room *room)
{
    const char *ours = alias_variables.preload + strlen("LD_PRELOAD=");

    if (strstr(entry, ours) || snprintf(room->preload, sizeof room->preload, "%s:%s", entry,
                                        ours) >= (int)sizeof room->preload)
        return (char *)entry;
    return room->preload;
}

/* Nothing is allocated, because this may be the child of a vfork(). */
static char **add_ours(char *const *given, char **entries, Room *room)
{
    AliasVariables *own = &alias_variables;
    char *preload = own->preload, **end = entries;

    for (; given && *given; given++) {
        if (has_name_of(*given, own->preload))
            preload = join_preloads(*given, room);
        else if (!has_name_of(*given, own->directory) && !has_name_of(*given, own->host_entries))
            *end++ = *given;
    }
    if (*preload) {
        *end++ = preload;
        *end++ = own->directory;
        *end++ = own->host_entries;
    }
    *end = NULL;
    return entries;
}

/* libc would search $PATH without coming through this library. */
static const char *resolve_command(const char *file, Room *room)
{
    const char *entry = strchr(file, '/') || !*file ? NULL : getenv("PATH");
    char path[PATH_MAX];
    struct stat info;

    for (int size; entry; entry = entry[size] ? entry + size + 1 : NULL) {
        size = (int)strcspn(entry, ":");
        snprintf(path, sizeof path, "%.*s%s%s", size, entry, size ? "/" : "", file);
        if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0)
            return alias_resolve(path, room->path) == path ? file : room->path;
    }
    return alias_resolve(file, room->path);
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
    char *entries[count_with_ours(envp)];
    Room room;

    return NEXT(execve)(alias_resolve(path, room.path), argv, add_ours(envp, entries, &room));
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const envp[])
{
    char *entries[count_with_ours(envp)];
    Room room;

    return NEXT(execvpe)(resolve_command(file, &room), argv, add_ours(envp, entries, &room));
}

EXPORTED int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
    return execvpe(file, argv, environ);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path,
                         const posix_spawn_file_actions_t *file_actions,
                         const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    char *entries[count_with_ours(envp)];
    Room room;

    return NEXT(posix_spawn)(pid, alias_resolve(path, room.path), file_actions, attrp, argv,
                             add_ours(envp, entries, &room));
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file,
                          const posix_spawn_file_actions_t *file_actions,
                          const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    char *entries[count_with_ours(envp)];
    Room room;

    return NEXT(posix_spawnp)(pid, resolve_command(file, &room), file_actions, attrp, argv,
                              add_ours(envp, entries, &room));
}
