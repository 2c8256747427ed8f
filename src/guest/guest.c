#include "guest/python.h"

#include <sys/prctl.h>

#include "base/must.h"
#include "base/rusage.h"
#include "guest/checkpoint.h"
#include "guest/confine.h"
#include "guest/environment.h"
#include "guest/guest.h"
#include "guest/helpers.h"
#include "guest/input.h"
#include "guest/numerics.h"
#include "guest/output.h"
#include "guest/program.h"
#include "guest/seeds.h"
#include "guest/session.h"
#include "guest/shutdown.h"
#include "guest/snapshot.h"
#include "guest/tool_link.h"

static void call_or_die(const char *helper, const char *function)
{
    auto_object done = helper_call(helper, function, "()");

    if (!done) {
        PyErr_Print();
        die("cannot prepare the sandbox\n");
    }
}

static void announce_ready(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    channel_send(FRAME_READY, &(FrameReady){ getpid(), rusage_cpu_us(&usage) }, sizeof(FrameReady));
    channel_flush();
}

/* NULL-terminated; the strings stay in the task. */
static char **part_to_list(const Task *task, Part part)
{
    const char *next = task->parts[part], *end = next + task->header.sizes[part];
    char **list = calloc(task->header.sizes[part] + 1, sizeof *list);

    for (char **item = list; next < end; next += strlen(next) + 1)
        *item++ = (char *)next;
    return list;
}

/* The kernel reads the limit whenever the stack grows, so this needs no new process. */
static void raise_stack_limit(rlim_t bytes)
{
    struct rlimit stack;

    if (!bytes || getrlimit(RLIMIT_STACK, &stack) < 0)
        return;
    stack.rlim_cur = bytes < stack.rlim_max ? bytes : stack.rlim_max;
    setrlimit(RLIMIT_STACK, &stack);
}

/* For launcher/shim.c, and for Go, which goes past libc. A Job's own environment comes later. */
static void publish_memory_limit(rlim_t bytes)
{
    struct rlimit limit;
    char entry[48];

    if (!bytes || getrlimit(RLIMIT_RSS, &limit) < 0)
        return;
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    setrlimit(RLIMIT_RSS, &limit);
    snprintf(entry, sizeof entry, "GOMEMLIMIT=%llu", (unsigned long long)bytes / 10 * 9);
    environment_set(entry);
}

/* confine() has left room for a checkpoint, which only a session may go on to use. */
static void settle_process_limit(const TaskHeader *task)
{
    struct rlimit limit;

    if (task->kind == TASK_CELL || getrlimit(RLIMIT_NPROC, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max = task->beside_checkpoint ? limit.rlim_max : limit.rlim_cur;
    setrlimit(RLIMIT_NPROC, &limit);
}

__attribute__((noreturn)) static void execute_command(const Task *task)
{
    char **argv = part_to_list(task, PART_COMMAND);

    /* Python ignores these two, and an exec would pass that on. */
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    environment_add_installed();
    execvp(argv[0] ?: "", argv);
    int why = errno;

    dprintf(STDERR_FILENO, "%s: %s\n", argv[0] ?: "", strerror(why));
    _exit(why == ENOENT ? 127 : 126);
}

/* Only a cell returns. */
static void perform(const Task *task)
{
    input_begin(&task->header);
    raise_stack_limit(task->header.stack_bytes);
    if (task->header.has_tools)
        tool_link_begin(task);
    if (task->header.kind == TASK_CELL)
        seeds_watch();
    if (task->header.has_seed) {
        seeds_apply(task->header.seed);
        /* A sum that is split among threads is rounded differently. */
        numerics_keep_one_thread();
    }
    numerics_allow_threads(task->header.cores);
    if (task->header.kind == TASK_CELL) {
        session_run_cell(task);
        if (task->header.static_only)
            shutdown_interpreter(0, false);
        return;
    }
    environment_apply(task);
    if (task->header.kind == TASK_PROGRAM)
        program_run(task);
    if (task->header.kind == TASK_COMMAND)
        execute_command(task);
    call_or_die("packages", "describe");
    shutdown_interpreter(0, false);
}

__attribute__((noreturn)) static void serve_tasks(const char *sandbox_path, bool had_prelude)
{
    for (bool is_first = true;;) {
        checkpoint_if_idle();
        /* Between cells, a session's threads go on. */
        PyThreadState *thread = PyEval_SaveThread();
        Task task = channel_receive();

        PyEval_RestoreThread(thread);
        if (task.header.kind == TASK_REHEARSE) {
            call_or_die("warmup", "rehearse");
            shutdown_rehearse();
            announce_ready();
        } else if (task.header.kind == TASK_SNAPSHOT) {
            checkpoint_give_up();
            if (snapshot_take(&task.header)) {
                checkpoint_begin_branch();
                publish_memory_limit(task.header.memory_bytes);
            }
        } else if (task.header.kind == TASK_RESTORE) {
            snapshot_restore_files(sandbox_path);
        } else if (task.header.is_prelude) {
            /* First, because a new interpreter can run a program's code as it starts. */
            input_take(&task.header);
            environment_restart_if_needed(&task, sandbox_path);
            had_prelude = true;
        } else if (!checkpoint_before(&task.header)) {
            if (!had_prelude)
                input_take(&task.header);
            if (is_first) {
                must("close descriptors", close_range(KEPT_MODULE_FD, RING_FD, 0));
                publish_memory_limit(task.header.memory_bytes);
                settle_process_limit(&task.header);
            }
            is_first = had_prelude = false;
            perform(&task);
            checkpoint_note_task();
        }
        free(task.storage);
    }
}

void guest_main(const Packet *request, bool has_preloads)
{
    confine(request);
    input_open();
    if (request->message.is_branch) {
        announce_ready();
        snapshot_become_branch();
    }
    output_open();
    PyOS_AfterFork_Child();
    if (has_preloads)
        call_or_die("warmup", "refresh_after_fork");
    if (*request->text)
        program_move(request->text);
    program_prepare_guest();
    announce_ready();
    serve_tasks(request->text, false);
}

void guest_resume_if_restarted(void)
{
    Restart restart;

    if (!environment_was_restarted(&restart))
        return;
    /* An exec has undone this step of confine(). */
    must("forbid tracing and core dumps", prctl(PR_SET_DUMPABLE, !!*restart.sandbox_path, 0, 0, 0));
    channel_set_inheritable(false);
    input_resume(restart.in_session);
    program_prepare_template();
    output_prepare_template();
    output_open();
    if (*restart.sandbox_path)
        program_move(restart.sandbox_path);
    shutdown_freeze();
    program_prepare_guest();
    serve_tasks(restart.sandbox_path, true);
}
