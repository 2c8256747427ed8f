/*
 * No process may leave its sandbox's process group. Some, such as `timeout`, overlook the refusal
 * and go on to signal "their own group", which would end the program that has started them.
 */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "launcher/aliases/aliases.h"

/* The process that takes itself for the leader of a new group. A fork of it does not. */
static pid_t would_be_leader;

EXPORTED int setpgid(pid_t pid, pid_t pgid)
{
    int result = NEXT(setpgid)(pid, pgid);
    pid_t own = getpid();

    if (result < 0 && (!pid || pid == own) && (!pgid || pgid == own))
        would_be_leader = own;
    return result;
}

EXPORTED int setpgrp(void)
{
    return setpgid(0, 0);
}

EXPORTED int kill(pid_t pid, int sig)
{
    int result;

    if (!pid && would_be_leader == getpid())
        pid = would_be_leader;
    /* See REFEREED in calls.c. */
    do
        result = NEXT(kill)(pid, sig);
    while (result < 0 && errno == EINTR);
    return result;
}

EXPORTED int killpg(pid_t pgrp, int sig)
{
    if (pgrp >= 0)
        return kill(-pgrp, sig);
    errno = EINVAL;
    return -1;
}
