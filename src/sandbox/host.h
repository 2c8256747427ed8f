/* What this host, or the container that we are in, has to give. */
#pragma once

#include <glib.h>

/* The cores that we may use: by affinity, and by a cgroup's quota. */
int host_cores(void);
/* Whether a core has nothing to do at this moment. */
gboolean host_has_idle_core(void);
/* Whether that many more sandboxes could grow. The inits stop those that take too much after all.
 */
gboolean host_has_memory_for(guint sandboxes, gint64 limit_bytes);
/* The advice for a host on which a sandbox could not be built, given what went wrong. */
const char *host_remedy(const char *failure);
