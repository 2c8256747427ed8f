#include "local/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/beneath.h"
#include "base/embed.h"
#include "base/fd.h"
#include "base/procfs.h"
#include "core/error.h"
#include "core/log.h"
#include "core/loop.h"
#include "launcher_stamp.h"
#include "local/diagnostics.h"
#include "local/host.h"
#include "local/layout.h"

EMBED(launcher_image, "launcher/launcher");

enum {
    IMAGE_FD = SOCKET_FD + 1,
};

struct Launcher {
    Plan plan;
    Layout *layout;
    uid_t user; /* who started it first */
    pid_t pid;  /* 0 if it is adopted */
    int socket;
    Diagnostics *diagnostics;
    char *failure; /* the last thing that it complained of */
    gboolean has_warned;
    guint32 last_id;
};

gboolean packet_sockets(int *ours, int *theirs, GError **error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(error, errno, "cannot make a socket");
    *ours = pair[0];
    *theirs = pair[1];
    return TRUE;
}

/* In a session of its own, so that Ctrl-C reaches the supervisor alone. Returns an errno. */
static int spawn(Launcher *self, int image_fd, int socket, int stderr_fd)
{
    /* A copy, because placing the socket could overwrite it. */
    auto_fd int image = fcntl(image_fd, F_DUPFD_CLOEXEC, IMAGE_FD + 1);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all, none;

    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, stderr_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, stderr_fd, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, socket, SOCKET_FD);
    posix_spawn_file_actions_adddup2(&actions, image, IMAGE_FD);

    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", IMAGE_FD);
    int errnum = posix_spawn(&self->pid, path, &actions, &attributes, self->layout->arguments,
                             self->layout->environment);

    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return errnum;
}

static gboolean launcher_execute(Launcher *self, int stderr_fd, GError **error)
{
    auto_fd int image = memfd_create("cinderbox-launcher", MFD_CLOEXEC);
    auto_fd int ours = -1;
    auto_fd int theirs = -1;
    struct rlimit files;

    if (self->plan.memory_bytes < MIB)
        return error_set(error, ERROR_INVALID,
                         "no sandbox can start in %" G_GINT64_FORMAT
                         " bytes (--memory); give a size with its unit, such as 512M",
                         (gint64)self->plan.memory_bytes);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur <= SETNS_FD)
        return error_set(
            error, ERROR_FAILED,
            "cannot make sandboxes with fewer than %d open files allowed; raise ulimit -n",
            SETNS_FD + 1);
    /* Asked here, because a gVisor that old does not tell us when the launcher dies. */
    if (kernel_is_gvisor() && prctl(PR_GET_SECUREBITS) < 0)
        return error_set(error, ERROR_FAILED,
                         "cannot make sandboxes under this gVisor, which lacks securebits; use a "
                         "runsc of December 2026 or later");
    if (image < 0 || !fd_write_all(image, launcher_image, EMBEDDED_SIZE(launcher_image)))
        return error_from_errno(error, errno, "cannot load the launcher");
    if (!packet_sockets(&ours, &theirs, error))
        return FALSE;
    g_autofree char *temporary = realpath(g_get_tmp_dir(), NULL);
    message_send(ours, &(Message){ MESSAGE_PLAN, .plan = self->plan }, temporary, NULL, 0);

    int errnum = spawn(self, image, theirs, stderr_fd);
    if (errnum)
        return error_set(error, ERROR_FAILED, "cannot start the launcher: %s", g_strerror(errnum));
    fcntl(ours, F_SETFL, O_NONBLOCK);
    self->socket = fd_steal(&ours);
    return TRUE;
}

static gboolean launcher_start(Launcher *self, GError **error)
{
    auto_fd int stderr_fd = -1;
    g_autoptr(Diagnostics) diagnostics = diagnostics_new(&stderr_fd, error);

    if (!diagnostics || !launcher_execute(self, stderr_fd, error))
        return FALSE;
    diagnostics_free(self->diagnostics);
    self->diagnostics = g_steal_pointer(&diagnostics);
    return TRUE;
}

static Launcher *launcher_plan(const Settings *settings)
{
    const Limits *limits = &settings->limits;
    Launcher *self = g_new(Launcher, 1);

    *self = (Launcher){
        .plan = { limits->memory_bytes, limits->disk_bytes, limits->processes,
                  .idle_cpu_us = limits->timeout_ms * 1000,
                  .use_cgroup = settings->cgroup != CGROUP_OFF,
                  .need_cgroup = settings->cgroup == CGROUP_REQUIRED,
                  .may_use_namespaces = settings->isolation != ISOLATION_LANDLOCK,
                  .may_use_landlock = settings->isolation != ISOLATION_NAMESPACES },
        .user = geteuid(),
        .socket = -1,
    };
    return self;
}

Launcher *launcher_new(const Settings *settings, GError **error)
{
    Launcher *self = launcher_plan(settings);

    self->layout = layout_new(settings, NULL, error);
    if (self->layout && launcher_start(self, error))
        return self;
    launcher_free(self, FALSE);
    return NULL;
}

pid_t launcher_spawn(const Settings *settings, const char *site, int stderr_fd, int *socket,
                     GError **error)
{
    Launcher *self = launcher_plan(settings);

    self->layout = layout_new(settings, site, error);
    pid_t pid = self->layout && launcher_execute(self, stderr_fd, error) ? self->pid : -1;

    *socket = fd_steal(&self->socket);
    launcher_free(self, FALSE);
    return pid;
}

Launcher *launcher_new_awaited(const Settings *settings, int *stderr_fd, GError **error)
{
    Launcher *self = launcher_plan(settings);

    self->diagnostics = diagnostics_new(stderr_fd, error);
    if (self->diagnostics)
        return self;
    launcher_free(self, FALSE);
    return NULL;
}

void launcher_adopt(Launcher *self, int socket)
{
    self->socket = socket;
}

Launcher *launcher_new_adopted(const Settings *settings, int socket, int stderr_read_fd)
{
    Launcher *self = launcher_plan(settings);

    self->diagnostics = diagnostics_adopt(stderr_read_fd);
    launcher_adopt(self, socket);
    return self;
}

static void reap(void *pid)
{
    TEMP_FAILURE_RETRY(waitpid(GPOINTER_TO_INT(pid), NULL, 0));
}

void launcher_free(Launcher *self, gboolean wait)
{
    gboolean started = self->socket >= 0 && self->pid;

    fd_close(&self->socket);
    if (started && wait)
        reap(GINT_TO_POINTER(self->pid));
    diagnostics_free(self->diagnostics);
    layout_free(self->layout);
    g_free(self->failure);
    g_free(self);
}

static gboolean has_hung_up(int socket)
{
    return poll(&(struct pollfd){ socket }, 1, 0) > 0;
}

gboolean launcher_is_lost(const Launcher *self)
{
    return !self->layout && self->socket >= 0 && has_hung_up(self->socket);
}

gboolean launcher_request(Launcher *self, Message *message, const char *text, const int fds[2],
                          GError **error)
{
    if (self->pid && self->socket >= 0 && has_hung_up(self->socket)) {
        g_free(launcher_explain(self, ""));
        fd_close(&self->socket);
        loop_offload_blocking(reap, NULL, GINT_TO_POINTER(self->pid));
    }
    /* A new one would run every program as our own user. */
    if (self->socket < 0 && geteuid() != self->user)
        return self->failure ? error_set(error, ERROR_FAILED, "%s", self->failure)
                             : error_set(error, ERROR_FAILED, "the launcher has died (%s)",
                                         host_remedy(CAUSE_LAUNCHER_GONE));
    if (self->socket < 0 && !launcher_start(self, error))
        return FALSE;
    message->id = ++self->last_id;
    /* If it has just died, the child's socket closes, and that is reported as any other failure. */
    if (message_send(self->socket, message, text, fds, 2) < 0 && !has_hung_up(self->socket))
        return error_from_errno(error, errno, "cannot reach the launcher");
    return TRUE;
}

void launcher_kill(Launcher *self, guint32 id)
{
    message_send(self->socket, &(Message){ MESSAGE_KILL, id }, NULL, NULL, 0);
}

void launcher_kill_process(Launcher *self, int process_fd)
{
    message_send(self->socket, &(Message){ MESSAGE_KILL }, NULL, &process_fd, 1);
}

char *launcher_explain(Launcher *self, const char *fallback)
{
    Cause cause;
    g_autofree char *said = diagnostics_take(self->diagnostics, &cause);

    /* A launcher that replaces one that failed may be only partway through the same complaint. */
    if (said && !(self->failure && g_str_has_prefix(self->failure, said))) {
        g_free(self->failure);
        self->failure = host_advise(said, cause);
    }
    return g_strdup(self->failure ?: fallback);
}

void launcher_note_fallback(Launcher *self)
{
    if (self->has_warned || !self->plan.may_use_namespaces)
        return;
    g_autofree char *why = diagnostics_take(self->diagnostics, NULL);

    self->has_warned = TRUE;
    log_event(LOG_WARNING, NULL, "isolation_reduced",
              "using landlock, with which programs have no sockets (%s); see 'cinderbox doctor'",
              why ?: "namespaces are forbidden");
}
