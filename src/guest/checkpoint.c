#include "guest/python.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/message.h"
#include "guest/channel.h"
#include "guest/checkpoint.h"
#include "guest/lost_threads.h"
#include "guest/output.h"
#include "guest/parked_files.h"

enum {
    /* A client that sends nothing for this long is taken to be thinking. */
    IDLE_MS = 20,
    /* For checkpoints that a cell has to wait for. Being idle fills it, and so do slow cells. */
    ALLOWANCE_US = 30000,
    CELL_US_PER_ALLOWED_US = 30,
    /* Two forks and an exit, and then the pages that the next cell copies, for each fork timed. */
    COST_PER_FORK = 4,
    LEAST_COST_US = 2000,
    /* For the init to take charge of a new one. */
    PATIENCE_SECONDS = 10,
    NAP_US = 100,
    /* For a library's workers to finish with the last cell. After that, their work is lost. */
    THREADS_PATIENCE_MS = 10,
};

static struct {
    CheckpointPolicy policy; /* of the latest cell */
    pid_t pid;               /* of the latest, or 0 */
    bool is_behind;          /* the interpreter has changed since the last one */
    int64_t allowance_us;
    int64_t task_began_us;
} checkpoints = { .allowance_us = ALLOWANCE_US };

static int64_t clock_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static bool await_readable(int fd, int timeout_ms)
{
    PyThreadState *thread = PyEval_SaveThread();
    int count = TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN }, 1, timeout_ms));

    PyEval_RestoreThread(thread);
    return count != 0;
}

static bool await_signal(int signo, const struct timespec *timeout)
{
    sigset_t wanted;

    sigemptyset(&wanted);
    sigaddset(&wanted, signo);
    return TEMP_FAILURE_RETRY(sigtimedwait(&wanted, NULL, timeout)) == signo;
}

/*
 * In the interpreter's child, with all signals blocked. It forks again and exits, so the checkpoint
 * is no child of the program's. Returns only in the checkpoint, once that is resumed.
 */
static void park(CutDescriptors *cut, int pipe_fd)
{
    char name[16] = "";
    sigset_t all;

    prctl(PR_GET_NAME, name);
    prctl(PR_SET_NAME, CHECKPOINT_NAME);
    parked_files_close(cut, pipe_fd);
    pid_t pid = _Fork();

    if (pid != 0)
        _exit(pid < 0 || !fd_write_all(pipe_fd, &pid, sizeof pid));
    /* Out of the group that is killed with the interpreter. With Landlock there is none. */
    setsid();
    if (!await_signal(SIGNAL_KEPT, &(struct timespec){ 2L * PATIENCE_SECONDS }))
        _exit(0);
    close(pipe_fd);
    await_signal(SIGNAL_RESUME, NULL);
    prctl(PR_SET_NAME, name);
    sigfillset(&all);
    while (sigtimedwait(&all, NULL, &(struct timespec){ 0 }) > 0)
        continue;
}

/* confine() has left room for it between the two limits. */
static void allow_one_more_process(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur + 1 == limit.rlim_max)
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static void announce(pid_t pid, int64_t began_us, const char *obstacle)
{
    struct {
        FrameCheckpoint frame;
        char obstacle[256];
    } news = { { pid, clock_us(CLOCK_MONOTONIC) - began_us } };

    checkpoints.pid = pid;
    snprintf(news.obstacle, sizeof news.obstacle, "%s", obstacle);
    channel_send(FRAME_CHECKPOINT, &news, sizeof news.frame + strlen(news.obstacle));
    channel_flush();
}

/* The next cell may start only when the init has made room for the checkpoint, and ended the last.
 */
static void hand_over(int pipe_fd, int64_t began_us)
{
    pid_t pid;

    if (read(pipe_fd, &pid, sizeof pid) != sizeof pid)
        return;
    allow_one_more_process();
    announce(pid, began_us, "");
    await_readable(pipe_fd, PATIENCE_SECONDS * 1000);
}

/* The interpreter may have died before it had read all that was meant for it. */
static void drop_unread(void)
{
    char bytes[4096];
    Packet packet;

    while (poll(&(struct pollfd){ TASKS_FD, POLLIN }, 1, 0) > 0 &&
           read(TASKS_FD, bytes, sizeof bytes) > 0)
        continue;
    while (packet_receive(HANDOVER_FD, &packet, 0) == 0)
        packet_close_fds(&packet);
}

static void resume(const CutDescriptors *cut)
{
    char *text = NULL;
    size_t size = 0;
    FILE *losses = open_memstream(&text, &size);

    if (!losses)
        _exit(1);
    fwrite(&(FrameResumed){ copies_lack_native_threads() }, sizeof(FrameResumed), 1, losses);
    channel_take_over();
    output_take_over();
    drop_unread();
    parked_files_reopen(losses);
    copies_wake();
    parked_files_mend_objects();
    char *others = copies_describe(cut);

    fputs(others, losses);
    fclose(losses);
    copies_mend(cut, true);
    allow_one_more_process();
    channel_send(FRAME_RESUMED, text, size < FRAME_MAX_TEXT ? size : FRAME_MAX_TEXT);
    channel_flush();
    free(others);
    free(text);
    checkpoints.pid = 0;
    checkpoints.is_behind = true;
    checkpoints.allowance_us = ALLOWANCE_US;
}

/* Returns true in the checkpoint, once it is resumed. If none can be made, the last one stays. */
static bool take(void)
{
    int64_t began_us = clock_us(CLOCK_MONOTONIC);
    char *obstacle = copies_begin();
    CutDescriptors cut = { .count = 0 };
    sigset_t all, programs;
    int ends[2];

    checkpoints.is_behind = false;
    if (obstacle) {
        announce(0, began_us, obstacle);
        free(obstacle);
        return false;
    }
    if (copies_lack_native_threads())
        lost_threads_await_rest(THREADS_PATIENCE_MS);
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        copies_end();
        return false;
    }
    /* Or else the next cell would copy, page by page, the freed memory that its arrays reuse. */
    malloc_trim(0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &programs);
    bool is_checkpoint = copies_fork() == 0;

    close(ends[!is_checkpoint]);
    if (is_checkpoint)
        park(&cut, ends[1]);
    pthread_sigmask(SIG_SETMASK, &programs, NULL);
    if (is_checkpoint) {
        resume(&cut);
        return true;
    }
    copies_end();
    hand_over(ends[0], began_us);
    close(ends[0]);
    return false;
}

void checkpoint_give_up(void)
{
    int64_t began_us = clock_us(CLOCK_MONOTONIC);
    pid_t pid = checkpoints.pid;

    checkpoints.is_behind = true;
    checkpoints.allowance_us = ALLOWANCE_US;
    if (!pid)
        return;
    announce(0, began_us, "it was given up for a snapshot");
    while (kill(pid, 0) == 0 && clock_us(CLOCK_MONOTONIC) - began_us < PATIENCE_SECONDS * 1000000L)
        usleep(NAP_US);
}

void checkpoint_begin_branch(void)
{
    checkpoints.policy = CHECKPOINTS_NEVER;
}

void checkpoint_note_task(void)
{
    checkpoints.is_behind = true;
    checkpoints.allowance_us +=
        (clock_us(CLOCK_MONOTONIC) - checkpoints.task_began_us) / CELL_US_PER_ALLOWED_US;
    if (checkpoints.allowance_us > ALLOWANCE_US)
        checkpoints.allowance_us = ALLOWANCE_US;
}

void checkpoint_if_idle(void)
{
    while (checkpoints.is_behind && checkpoints.policy == CHECKPOINTS_UNNOTICED &&
           !await_readable(TASKS_FD, IDLE_MS)) {
        checkpoints.allowance_us = ALLOWANCE_US;
        take();
    }
}

/* The cost is reckoned in CPU time, so that a busy host does not make for older checkpoints. */
bool checkpoint_before(const TaskHeader *task)
{
    bool is_due = task->checkpoints == CHECKPOINTS_BEFORE_EACH_CELL ||
                  (task->checkpoints == CHECKPOINTS_UNNOTICED && checkpoints.allowance_us > 0);

    checkpoints.policy = task->checkpoints;
    if (checkpoints.is_behind && is_due) {
        int64_t earlier_us = clock_us(CLOCK_THREAD_CPUTIME_ID);

        if (take())
            return true;
        int64_t cost_us = COST_PER_FORK * (clock_us(CLOCK_THREAD_CPUTIME_ID) - earlier_us);

        checkpoints.allowance_us -= cost_us > LEAST_COST_US ? cost_us : LEAST_COST_US;
    }
    checkpoints.task_began_us = clock_us(CLOCK_MONOTONIC);
    return false;
}
